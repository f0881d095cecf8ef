//go:build linux

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/report"
)

func newStatusCommand() *cobra.Command {
	var client onhost.Client
	format := statusTable
	cmd := &cobra.Command{
		Use:   "status [MOUNTPOINT]",
		Short: "Show kept mounts, or a cluster's volumes",
		Long: `Show this user's kept mounts, or one of them with the files whose writes are not
stored yet. It answers while a daemon is dead or hung.

On a node, or in its pod of belay-holder, it also shows the volumes of wrapped
drivers. MOUNTPOINT may then be a PersistentVolume's name. With --cluster it
shows each claim that Belay serves or keeps, from wherever kubectl works.

The exit status is 1 while a file is lost or a store seems damaged.`,
		Example: `  belay status
  belay status /mnt/s3 -o json
  belay status --cluster`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeMountpoint(&client),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return listMounts(cmd, client, format)
			}
			found, _ := wrappedStatuses(client, args[0]) // A holder that does not answer must not hide the others.
			if len(found) == 0 || args[0] == "" {
				status, err := client.Status(args[0])
				if found = []onhost.Status{status}; err != nil {
					return err
				}
			}
			switch {
			case format != statusJSON:
				return cmp.Or(writeStatusTable(cmd.OutOrStdout(), found, true), lossesIn(found...))
			case len(found) > 1:
				return fmt.Errorf("the volume %s has %d mounts here: name one by its path, such as %s", args[0], len(found), found[0].Mountpoint)
			}
			return cmp.Or(report.JSON(cmd.OutOrStdout(), found[0]), lossesIn(found...))
		},
	}
	cmd.Flags().VarP(&format, "output", "o", "table or json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{string(statusTable), string(statusJSON)}, cobra.ShellCompDirectiveNoFileComp)))
	addStateDirFlag(cmd, &client.StateDir)
	addClusterStatus(cmd, &format)
	return cmd
}

func listMounts(cmd *cobra.Command, client onhost.Client, format statusFormat) error {
	mounts, problems, err := client.List()
	if err != nil {
		return err
	}
	wrapped, err := wrappedStatuses(client, "")
	if mounts = append(mounts, wrapped...); err != nil {
		problems = append(problems, err)
	}
	for _, problem := range problems {
		fmt.Fprintf(cmd.ErrOrStderr(), "belay: %s\n", report.Lines(problem.Error()))
	}
	switch {
	case format == statusJSON:
		return cmp.Or(report.JSON(cmd.OutOrStdout(), mounts), lossesIn(mounts...))
	case len(mounts) == 0:
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "No mount is kept on this machine. For a cluster's volumes, add --cluster.")
		return err
	}
	return cmp.Or(writeStatusTable(cmd.OutOrStdout(), mounts, false), lossesIn(mounts...))
}

// lossesIn returns the error that fails the command, after its output.
func lossesIn(mounts ...onhost.Status) (err error) {
	for _, mount := range mounts {
		if losses := mount.Losses(); losses.Any() {
			err = errors.Join(err, fmt.Errorf("in %s, %s; `belay acknowledge` accepts that", cmp.Or(mount.Volume, mount.Mountpoint), losses))
		}
	}
	return err
}

// writeStatusTable always lists the files that are in danger, and the others if asked.
func writeStatusTable(out io.Writer, mounts []onhost.Status, allFiles bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MOUNTPOINT\tSTATE\tDAEMON\tPID\tRESTARTS\tNOT DURABLE\tUPLOADS\tOLDEST CALL\tLAST PAUSE\tLAST EXIT")
	for _, mount := range mounts {
		pid, pause := "-", "-"
		if mount.DaemonPID != 0 {
			pid = strconv.Itoa(mount.DaemonPID)
		}
		if mount.LastPauseMs != 0 {
			pause = fmt.Sprintf("%.0f ms", mount.LastPauseMs)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\n",
			report.Printable(cmp.Or(mount.Volume, mount.Mountpoint)), report.Printable(string(mount.State)), report.Printable(mount.Daemon), pid, mount.Restarts,
			undurableCell(mount), uploadsCell(mount), oldestCallCell(mount), pause, report.Printable(cmp.Or(mount.LastExit, "-")))
	}
	heading := "\nFILE\tNOT DURABLE\tPROTECTION\n"
	for _, mount := range mounts {
		for _, file := range mount.Files {
			if file.Protection == relay.Unprotected || allFiles && file.Protection != relay.Lost {
				fmt.Fprintf(table, "%s%s\t%s\t%s\n", heading, report.Printable(mount.Mountpoint+"/"+file.Path),
					(*byteSize)(&file.Bytes).approximate(), report.Printable(string(file.Protection)))
				heading = ""
			}
		}
		rows := func(paths []string, count int, protection string) {
			for _, path := range paths {
				fmt.Fprintf(table, "%s%s\t-\t%s\n", heading, report.Printable(mount.Mountpoint+"/"+path), protection)
				heading = ""
			}
			if count > len(paths) {
				fmt.Fprintf(table, "(%d more)\t-\t%s\n", count-len(paths), protection)
			}
		}
		if allFiles {
			rows(mount.Uploads, mount.UploadsCount, "waits for upload")
		}
		rows(mount.Lost, mount.LostCount, string(relay.Lost))
	}
	for _, mount := range mounts {
		if mount.CrashLoop != "" {
			fmt.Fprintf(table, "\n%s is in a crash loop: %s.\n", report.Printable(mount.Mountpoint), report.Printable(mount.CrashLoop))
		}
		if mount.Log != "" && allFiles {
			fmt.Fprintf(table, "\nIts log is %s.\n", report.Printable(mount.Log))
		}
	}
	return table.Flush()
}

func undurableCell(mount onhost.Status) string {
	size := (*byteSize)(&mount.UndurableBytes).approximate()
	if mount.UndurableChanges > 0 {
		return size + " in " + report.Counted(mount.UndurableChanges, "change")
	}
	return size
}

func uploadsCell(mount onhost.Status) string {
	switch {
	case mount.UploadsError != "":
		return "unknown"
	case mount.UploadsCount > 0:
		return strconv.Itoa(mount.UploadsCount) + " waiting"
	}
	return "-"
}

func oldestCallCell(mount onhost.Status) string {
	switch {
	case mount.RelayError != "":
		return "relay silent"
	case mount.OldestRequest != "":
		age := time.Duration(mount.OldestRequestMs * float64(time.Millisecond))
		return report.Printable(mount.OldestRequest) + " for " + age.Round(time.Millisecond).String()
	}
	return "-"
}

// completeMountpoint offers the kept mounts as a command's first argument.
func completeMountpoint(client *onhost.Client) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		mounts, _, _ := client.List()
		var mountpoints []cobra.Completion
		for _, mount := range mounts {
			mountpoints = append(mountpoints, report.Printable(mount.Mountpoint))
		}
		return mountpoints, cobra.ShellCompDirectiveNoFileComp
	}
}
