package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version of this binary",
		Example:           "  belay version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), currentBuild())
			return err
		},
	}
}

// buildVersion is the module version that the Go toolchain stamped into the
// binary. In a clone it is derived from the commit and says whether the tree was dirty.
type buildVersion string

func currentBuild() buildVersion {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "devel"
	}
	return buildVersion(info.Main.Version)
}

func (v buildVersion) String() string {
	return fmt.Sprintf("belay %s (%s, %s/%s)", string(v), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
