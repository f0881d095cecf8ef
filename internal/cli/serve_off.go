//go:build nodriver

package cli

import "github.com/spf13/cobra"

// addDriver adds nothing to a build without Kubernetes. The tests of kept mounts use one: they
// start Belay thousands of times, and under the race detector its libraries are slow to start.
func addDriver(*cobra.Command) {}
