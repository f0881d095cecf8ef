//go:build linux && !nodriver

package cli

import "github.com/spf13/cobra"

func addKubeconfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "kubeconfig", "", "reach the cluster by this `FILE` (default the pod's service account)")
}

func addHTTPFlag(cmd *cobra.Command, address *string) {
	cmd.Flags().StringVar(address, "http", ":9808", "serve /healthz, /readyz and /metrics at `ADDRESS`, or nowhere if it is empty")
}
