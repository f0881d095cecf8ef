//go:build nodriver

package cli

import "github.com/spf13/cobra"

// addClusterStatus adds nothing to a build without Kubernetes.
func addClusterStatus(*cobra.Command, *statusFormat) {}
