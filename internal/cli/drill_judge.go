//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/drill/show"
)

func newDrillJudgeCommand() *cobra.Command {
	var r drillReport
	cmd := &cobra.Command{
		Use:     "judge FILE|DIR...",
		Short:   "Judge saved histories again, with no cluster",
		Example: "  belay drill run --storage-class standard --history histories\n  belay drill judge histories --report drills.html",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var results []show.Result
			var unread error
			for _, path := range paths {
				files := []string{path}
				if entries, err := os.ReadDir(path); err == nil {
					files = nil
					for _, entry := range entries {
						if strings.HasSuffix(entry.Name(), ".json") {
							files = append(files, filepath.Join(path, entry.Name()))
						}
					}
					if len(files) == 0 {
						unread = errors.Join(unread, fmt.Errorf("%s has no history", path))
					}
				}
				for _, file := range files {
					history, err := loadHistory(file)
					if unread = errors.Join(unread, err); err == nil {
						results = append(results, show.Result{History: history, Judgement: oracle.Judge(history)})
					}
				}
			}
			if len(results) == 0 {
				return unjudged(unread)
			}
			slices.SortStableFunc(results, func(a, b show.Result) int { return a.History.Started.Compare(b.History.Started) })
			return r.finish(cmd, results, unread)
		},
	}
	r.addFlags(cmd.Flags())
	return cmd
}

func loadHistory(path string) (oracle.History, error) {
	file, err := os.Open(path)
	if err != nil {
		return oracle.History{}, err
	}
	defer file.Close()
	history, err := oracle.Load(file)
	if err != nil {
		return history, fmt.Errorf("%s: %w", path, err)
	}
	return history, nil
}
