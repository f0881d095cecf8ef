package cli

import "github.com/spf13/cobra"

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a part of the CSI driver",
		Long:  "Run a part of the CSI driver. The Helm chart does this for you.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	return cmd
}
