//go:build linux

package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/try"
)

const tryWarning = `This kills the daemon dozens of times. It works only in a new folder of the store, but a kill
can damage a disk image or an archive as a whole. Use a store that you can spare, and that
is not mounted anywhere else.`

func newTryCommand() *cobra.Command {
	var yes bool
	var traits *daemons.Traits
	format := statusTable
	cmd := &cobra.Command{
		Use:   "try [flags] -- DAEMON ARG...",
		Short: "Kill your own daemon with and without Belay, and say what was lost",
		Long: `Mount a daemon on a temporary mount point, kill it at many kinds of instant, and say
whether it restarts, what it forgets, whether everything held under Belay, and what
Belay costs. Write {} where the daemon expects its mount point. It takes up to a minute
or so, and fails if anything was lost under Belay or the store was damaged. It ends with
the traits that Belay assumes, in the form that --traits reads.

` + tryWarning,
		Example: `  belay try -- rclone mount remote:spare {}
  belay try --yes -o json -- fuse-zip spare.zip {}`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 0 || len(args) == 0 {
				return errors.New("want --, then the daemon's command line")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			executable, err := os.Executable()
			if err != nil {
				return fmt.Errorf("find belay's own executable: %w", err)
			}
			config := try.Config{Daemon: args, Belay: executable, Traits: traits}
			if err := config.Check(); err != nil {
				return err
			}
			if err := consent(cmd, yes, tryWarning+"\nGo ahead?"); err != nil {
				return err
			}
			return runTrial(cmd, config, format)
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask whether the store can be spared")
	addTraitsFlag(cmd, &traits)
	cmd.Flags().VarP(&format, "output", "o", "table or json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{string(statusTable), string(statusJSON)}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func runTrial(cmd *cobra.Command, config try.Config, format statusFormat) error {
	// Every signal is caught, a repeated one too: each wait has a deadline, and dying
	// early would leave a mount and the trial's folder behind.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	began := time.Now()
	config.Progress = func(step string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "%3.0f s  %s\n", time.Since(began).Seconds(), step)
	}
	result, err := try.Run(ctx, config)
	switch {
	case err != nil:
		return err
	case format == statusJSON:
		err = report.JSON(cmd.OutOrStdout(), result)
	default:
		fmt.Fprintln(cmd.ErrOrStderr())
		err = result.Render(cmd.OutOrStdout())
	}
	return errors.Join(err, result.Err())
}
