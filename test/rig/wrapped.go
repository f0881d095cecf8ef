package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/plaindriver"
)

// Wrapped is a node with another driver's plugin in a container, and Belay's holder.
type Wrapped struct {
	*Node
	// Container has the plugin. Layer is a folder that each run of it finds empty.
	Container, Holder *harness.Process
	Layer             string
	// Flags are further ones for the wrapper.
	Flags []string

	plugin []string
}

// PlainDriver is the plugin's program. Pass it to harness.Isolate.
func PlainDriver() harness.Helper { return harness.Helper{Name: "plaindriver", Run: plaindriver.Main} }

// NewWrapped returns such a node with nothing running. flags are the plugin's.
func NewWrapped(tb testing.TB, flags ...string) *Wrapped {
	tb.Helper()
	w := &Wrapped{Node: newMachine(tb, nil), Flags: []string{"--give-up", harness.Patience.String()}}
	w.driver, w.Layer = plaindriver.DefaultName, filepath.Join(w.home, "layer")
	sockets := filepath.Join(w.Kubelet, "plugins", w.driver)
	w.plugin = PlainDriver().Argv(append([]string{"--endpoint", "unix://" + sockets + "/csi.sock", "--private-dir", w.Layer + "/private"}, flags...)...)
	harness.Check(tb, errors.Join(os.MkdirAll(sockets, 0o755), os.Mkdir(w.Layer, 0o755),
		unix.Mount(w.Kubelet, w.Kubelet, "", unix.MS_BIND, ""), unix.Mount("", w.Kubelet, "", unix.MS_SHARED, "")))
	tb.Cleanup(func() {
		for _, process := range []*harness.Process{w.Holder, w.Container} {
			if process != nil {
				process.Signal(syscall.SIGKILL)
			}
		}
		harness.Check(tb, unix.Unmount(w.Kubelet, unix.MNT_DETACH))
	})
	return w
}

// StartHolder returns once the holder is ready.
func (w *Wrapped) StartHolder() {
	w.tb.Helper()
	w.Holder = w.launch(nil, w.binary, "serve", "holder", "--node-name", w.Name, "--state-dir", string(w.State), "--http", w.http,
		"--kubeconfig", filepath.Join(w.home, "kubeconfig"))
	w.AwaitReady()
}

// StartContainer starts the plugin under the wrapper, and does not wait for it.
func (w *Wrapped) StartContainer() {
	w.tb.Helper()
	w.contain(slices.Concat([]string{w.binary, "serve", "wrapper", "--driver", w.driver, "--state-dir", string(w.State)}, w.Flags, []string{"--"}, w.plugin))
}

// StartUnwrapped starts it as its makers would.
func (w *Wrapped) StartUnwrapped() {
	w.tb.Helper()
	w.contain(w.plugin)
}

func (w *Wrapped) contain(command []string) {
	w.tb.Helper()
	w.Container = w.launch([]string{"HOME=" + w.Layer}, append([]string{
		"unshare", "--mount", "--propagation", "unchanged", "--pid", "--fork", "--kill-child", "--mount-proc",
		"sh", "-ec", `mount -t tmpfs layer "$0"; exec "$@"`, w.Layer,
	}, command...)...)
}

// Hook runs a command as a lifecycle hook of the container.
func (w *Wrapped) Hook(command ...string) error {
	code, err := w.launch(nil, append([]string{w.binary, "serve", "hook", "--"}, command...)...).Wait(harness.Patience)
	if err == nil && code != 0 {
		err = fmt.Errorf("the hook exited with status %d", code)
	}
	return err
}

// Belay runs a command that takes the holder's state folder.
func (w *Wrapped) Belay(args ...string) (harness.Result, error) {
	return harness.Run(harness.Command{Argv: slices.Concat([]string{w.binary}, args, []string{"--state-dir", string(w.State)})})
}

// Processes returns those of the container whose command line has a text.
func (w *Wrapped) Processes(text string) []proc.Process {
	return slices.DeleteFunc(proc.Below(w.Container.PID), func(p proc.Process) bool { return p.Exiting || !proc.Names(p.PID, text) })
}

// Signal sends a signal to the container's first process.
func (w *Wrapped) Signal(signal syscall.Signal) {
	w.tb.Helper()
	all := proc.Below(w.Container.PID)
	if len(all) == 0 {
		w.tb.Fatal("the container does not run")
	}
	harness.Check(w.tb, all[0].Signal(signal))
}

// End signals the container, and returns once all of it is gone.
func (w *Wrapped) End(signal syscall.Signal) {
	w.tb.Helper()
	w.Signal(signal)
	_, err := w.Container.Wait(2 * harness.Patience)
	harness.Check(w.tb, err)
}

// AwaitPlugin waits until it answers.
func (w *Wrapped) AwaitPlugin() {
	w.tb.Helper()
	harness.Eventually(w.tb, func() error {
		_, err := Call(w.Node, csi.NodeClient.NodeGetInfo, &csi.NodeGetInfoRequest{})
		return err
	})
}

// Mounts returns the node's mount points in kubelet's folder.
func (w *Wrapped) Mounts() []string { return mountsBelow(w.Kubelet) }

// Foreign is a volume of that driver. Its ID is its PersistentVolume's name too.
type Foreign struct {
	*Wrapped
	ID               string
	Context, Secrets map[string]string
}

// Volume describes one whose daemon is that of a store. habits are further keys of its context, each before its value.
func (w *Wrapped) Volume(id string, store *harness.Store, habits ...string) *Foreign {
	v := &Foreign{Wrapped: w, ID: id, Context: map[string]string{}}
	if store != nil {
		command := "exec"
		for _, arg := range store.Argv {
			// A cache that the recipe has beside the store goes with the container.
			arg = strings.ReplaceAll(arg, store.Home+"/cache", w.Layer+"/cache{}")
			command += " '" + strings.ReplaceAll(strings.ReplaceAll(arg, "'", `'\''`), "{}", `'"$MOUNTPOINT"'`) + "'"
		}
		v.Context[plaindriver.KeyCommand], v.Context[plaindriver.KeyForeground] = command, strconv.FormatBool(!slices.Contains(store.Argv, "--daemon"))
	}
	for pair := range slices.Chunk(habits, 2) {
		v.Context[pair[0]] = pair[1]
	}
	w.api.set("/api/v1/persistentvolumes/"+id, true, `{"apiVersion": "v1", "kind": "PersistentVolume", "spec": {"claimRef": {"namespace": "tenant", "name": "claim"}}}`)
	return v
}

// StagingPath is where kubelet stages the volume.
func (v *Foreign) StagingPath() string {
	return filepath.Join(v.Kubelet, "plugins/kubernetes.io/csi", v.ID, "globalmount")
}

// Path is the volume's folder in a pod.
func (v *Foreign) Path(pod string) string {
	return filepath.Join(v.Kubelet, "pods", pod, "volumes/kubernetes.io~csi", v.ID, "mount")
}

func mountCapability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
	}
}

// Stage makes kubelet's call, as the next three do.
func (v *Foreign) Stage() error {
	_ = os.MkdirAll(v.StagingPath(), 0o750) // It may be a mount that does not answer.
	_, err := Call(v.Node, csi.NodeClient.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: v.ID, StagingTargetPath: v.StagingPath(), VolumeCapability: mountCapability(), VolumeContext: v.Context, Secrets: v.Secrets,
	})
	return err
}

// Publish is for one pod.
func (v *Foreign) Publish(pod string) error {
	if err := os.MkdirAll(filepath.Dir(v.Path(pod)), 0o750); err != nil {
		return err
	}
	_, err := Call(v.Node, csi.NodeClient.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: v.ID, StagingTargetPath: v.StagingPath(), TargetPath: v.Path(pod), VolumeCapability: mountCapability(), VolumeContext: v.Context, Secrets: v.Secrets,
	})
	return err
}

// Unpublish undoes Publish.
func (v *Foreign) Unpublish(pod string) error {
	_, err := Call(v.Node, csi.NodeClient.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID, TargetPath: v.Path(pod)})
	return err
}

// Unstage undoes Stage.
func (v *Foreign) Unstage() error {
	_, err := Call(v.Node, csi.NodeClient.NodeUnstageVolume, &csi.NodeUnstageVolumeRequest{VolumeId: v.ID, StagingTargetPath: v.StagingPath()})
	return err
}
