package volume

import "slices"

// How another driver's node plugin is put under Belay's wrapper. Wrapped manifests outlive releases,
// so none of it changes.
const (
	// WrapLabel, with the value "true" on a DaemonSet or a pod, has admission wrap it.
	WrapLabel = "belay.dev/wrap"
	// DefaultWrapDir is the folder on a node in which wrappers meet the holder, unless the chart names another.
	DefaultWrapDir = "/var/lib/belay/wrap"

	// WrapperBinary is where the plugin's container has Belay, and WrapperStateDir where it has that folder.
	WrapperBinary   = "/.belay/bin/belay"
	WrapperStateDir = "/.belay/state"
	// WrapperRunDir is where it has the node's folder with the container runtime's socket, if it names no command.
	WrapperRunDir = "/.belay/run"
	// WrapperPodVariable has the pod's UID, by which the runtime finds the container's image.
	WrapperPodVariable = "BELAY_POD_UID"
)

// WrapperCommand begins the command of a wrapped container.
func WrapperCommand() []string { return []string{WrapperBinary, "serve", "wrapper"} }

// IsWrapped says whether a container's command is that of a wrapped plugin.
func IsWrapped(command []string) bool {
	prefix := WrapperCommand()
	return len(command) >= len(prefix) && slices.Equal(command[:len(prefix)], prefix)
}
