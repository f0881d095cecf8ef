//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// watchFlag makes `belay drill clean` the watchdog of a run.
const watchFlag = "watch-run"

// dismissal is the last that a watchdog hears from a run that has ended in good order.
const dismissal = "done\n"

// watchdog is a second process, in a session of its own, that cleans up after a run unless it is dismissed.
type watchdog struct {
	process *exec.Cmd
	// line is the other end of its input.
	line *os.File
}

func startWatchdog(cmd *cobra.Command, run string) (*watchdog, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := []string{"drill", "clean", "--yes", "--" + watchFlag + "=" + run}
	known := newDrillCleanCommand().Flags()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if known.Lookup(flag.Name) != nil && flag.Name != "yes" {
				args = append(args, "--"+flag.Name+"="+value)
			}
		}
	})
	input, line, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	w := &watchdog{process: exec.Command(self, args...), line: line}
	w.process.Stdin, w.process.Stdout, w.process.Stderr, w.process.SysProcAttr = input, os.Stderr, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if err := w.process.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start the watchdog: %w", err), line.Close())
	}
	return w, nil
}

func (w *watchdog) dismiss() {
	// If it has died, there is nobody to dismiss.
	_, _ = w.line.WriteString(dismissal)
	_ = w.line.Close()
	_ = w.process.Wait()
}
