// Package cli is Belay's command line: a file per command, holding its flags,
// wiring and output. The work itself is done in the packages below.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/report"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// exitError ends a command with a status of its choice. Without a cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }

// Main runs the command line in args, which starts with the program's name, and
// returns the exit status: 0, 1 if the command failed, or 2 if it was not understood.
func Main(args []string) int {
	if exit, handled := runRole(args); handled {
		return exit
	}
	return execute(args[min(1, len(args)):], os.Stdout, os.Stderr)
}

func execute(args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Cobra returns a bad command line and a failed run alike. Only the first
	// comes before this hook has passed.
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateRequiredFlags()
		understood = err == nil
		return err
	}

	cmd, err := root.ExecuteC()
	chosen, hasStatus := errors.AsType[*exitError](err)
	switch {
	case err == nil:
		return 0
	case hasStatus:
		if chosen.cause != nil {
			fmt.Fprintf(stderr, "belay: %s\n", report.Lines(err.Error()))
		}
		return chosen.status
	case understood:
		fmt.Fprintf(stderr, "belay: %s\n", report.Lines(err.Error()))
		return exitFailure
	default:
		message := strings.Join(strings.Fields(err.Error()), " ")
		fmt.Fprintf(stderr, "belay: %s (see '%s --help')\n", report.Printable(message), cmd.CommandPath())
		return exitUsage
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "belay",
		Short: "Keep volumes mounted and their data intact through crashes and mistakes",
		Long: `Belay keeps a FUSE mount alive when its daemon dies. Applications see a pause
instead of "transport endpoint is not connected", and their open files stay open.
The daemon needs no change.

In Kubernetes it also serves volumes, guards those of any driver against deletion
and dead nodes, and predicts losses from manifests.`,
		Example: `  # See a plain mount and a kept one lose their daemons
  belay demo

  # Keep an rclone mount
  belay mount --background /mnt/s3 -- rclone mount remote: /mnt/s3

  # Look at it, and end it
  belay status
  belay unmount /mnt/s3

  # Find what would lose data in a folder of manifests
  belay check manifests/`,
		Version:       currentBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if len(os.Args) > 0 && filepath.Base(os.Args[0]) == "kubectl-belay" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl belay"}
	}
	root.SetVersionTemplate("{{.Version}}\n")
	addGroup(root, "keep", "Keep a mount:",
		newMountCommand(), newStatusCommand(), newUpgradeCommand(), newUnmountCommand(), newAcknowledgeCommand())
	addDriver(root)
	addGroup(root, "testbed", "Try it out:", newDemoCommand(), newTryCommand(), newDummyfsCommand(), newWorkloadCommand())
	root.AddCommand(newDoctorCommand(), newVersionCommand())
	return root
}

func addGroup(root *cobra.Command, id, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: id, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = id
		root.AddCommand(cmd)
	}
}

// untilInterrupted returns a context that ends at the first SIGINT or SIGTERM. A
// second one kills the process, which may be waiting on a mount that never answers.
func untilInterrupted(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
