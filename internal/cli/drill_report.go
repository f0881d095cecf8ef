//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/drill/show"
)

// drillFormat is the value of --output.
type drillFormat string

func drillFormats() map[drillFormat]func(io.Writer, []show.Result) error {
	return map[drillFormat]func(io.Writer, []show.Result) error{"text": show.Text, "json": show.JSON, "junit": show.JUnit}
}

func (f *drillFormat) Type() string   { return "format" }
func (f *drillFormat) String() string { return string(*f) }

func (f *drillFormat) Set(text string) error {
	if *f = drillFormat(text); drillFormats()[*f] == nil {
		return errors.New("want text, json or junit")
	}
	return nil
}

// drillReport says where verdicts go.
type drillReport struct {
	format drillFormat
	page   string
}

func (r *drillReport) addFlags(flags *pflag.FlagSet) {
	r.format = "text"
	flags.VarP(&r.format, "output", "o", "text, json or junit")
	flags.StringVar(&r.page, "report", "", "also write one HTML page, with a timeline for each drill, to `FILE`")
}

// writable fails now for a page that could not be written after an hour of drills.
func (r *drillReport) writable() error {
	if r.page == "" {
		return nil
	}
	if info, err := os.Stat(r.page); err == nil && info.IsDir() {
		return fmt.Errorf("--report names the folder %s: name a file", r.page)
	}
	probe, err := os.CreateTemp(filepath.Dir(r.page), ".belay-")
	if err != nil {
		return fmt.Errorf("the report cannot be written: %w", err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// finish writes the verdicts, and returns the command's status. trouble is whatever else went wrong.
func (r *drillReport) finish(cmd *cobra.Command, results []show.Result, trouble error) error {
	trouble = errors.Join(trouble, drillFormats()[r.format](cmd.OutOrStdout(), results))
	if r.page != "" {
		trouble = errors.Join(trouble, writeFile(r.page, func(w io.Writer) error { return show.HTML(w, results) }))
	}
	has := func(verdict oracle.Verdict) bool {
		return slices.ContainsFunc(results, func(r show.Result) bool { return r.Judgement.Verdict == verdict })
	}
	switch {
	case has(oracle.Failed):
		return &exitError{status: exitFailure, cause: trouble}
	case has(oracle.Error), trouble != nil:
		return &exitError{status: exitUnjudged, cause: trouble}
	}
	return nil
}
