//go:build linux

package cli

import (
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/daemons"
)

// traitsFile is a flag that reads its file at once, so that a wrong one starts nothing.
type traitsFile struct {
	path   string
	traits **daemons.Traits
}

func (f *traitsFile) Type() string { return "file" }

func (f *traitsFile) String() string { return f.path }

func (f *traitsFile) Set(path string) (err error) {
	if f.path != "" {
		return errors.New("it is given twice: put all the traits in one file")
	}
	f.path = path
	*f.traits, err = daemons.ReadTraits(path)
	return err
}

// addTraitsFlag leaves traits nil unless the flag is given. It extends the command's Args, which
// must be set, and takes an argument before -- for the mount point.
func addTraitsFlag(cmd *cobra.Command, traits **daemons.Traits) {
	cmd.Flags().Var(&traitsFile{traits: traits}, "traits", "a YAML or JSON `FILE` that declares the daemon's traits, such as when its writes are durable")
	cobra.CheckErr(cmd.MarkFlagFilename("traits", "yaml", "yml", "json"))
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := checkArgs(cmd, args)
		if err == nil && len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			err = checkApart(*traits, "the mount point", args[0])
		}
		if stateDir := cmd.Flags().Lookup("state-dir"); err == nil && stateDir != nil {
			err = checkApart(*traits, "the state folder", stateDir.Value.String())
		}
		return err
	}
}

func checkApart(traits *daemons.Traits, what, path string) error {
	if traits == nil || path == "" {
		return nil
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return traits.CheckApart(what, path)
}
