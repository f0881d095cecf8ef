package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

// Volume is a volume on a Node. Its fields may be changed before it is staged.
type Volume struct {
	*Node
	ID volume.ID
	// Staging is where the volume is mounted: at globalmount, which is kubelet's path for it, or just below.
	Staging, globalmount string
	Mode                 csi.VolumeCapability_AccessMode_Mode
	// Secret is sent at stage, if it is not nil.
	Secret map[string]string

	// PodBinary runs the next mount pods, if it is not empty.
	PodBinary string

	// Attachment names the volume's present stay on the node.
	Attachment string

	// Stored is nil unless the volume is on a pool.
	Stored *pool.Volume
	// Attributes and Published are the volume's context, and additions to the publish context.
	Attributes, Published map[string]string
	Raw                   bool

	generation int64
}

// NewVolume returns a volume whose mounts are aborted when the test ends, or has hung.
func (n *Node) NewVolume(id volume.ID, watchdog time.Duration) *Volume {
	n.tb.Helper()
	path := filepath.Join(n.Kubelet, "plugins", string(id.Key()), "globalmount")
	v := &Volume{Node: n, ID: id, Staging: path, globalmount: path, Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER}
	harness.Check(n.tb, os.MkdirAll(v.Staging, 0o750))
	abort := sync.OnceFunc(func() {
		for _, path := range v.Mounts() {
			_ = unix.Unmount(path, unix.MNT_FORCE|unix.MNT_DETACH) // The plugin may have been quicker.
		}
	})
	timer := time.AfterFunc(watchdog, abort)
	n.tb.Cleanup(func() {
		if !timer.Stop() {
			n.tb.Error("the watchdog aborted the volume")
		}
		abort()
	})
	return v
}

// Folder is the volume's part of the state folder.
func (v *Volume) Folder() volume.Folder { return v.State.Folder(v.ID.Key()) }

// Mounts lists the paths at which something is mounted for the volume.
func (v *Volume) Mounts() []string {
	table, _ := mount.Read() // Tests compare the result with what they expect.
	var paths []string
	for _, m := range table {
		if m.Source == v.ID.Key().Source() || strings.HasPrefix(m.Path, v.Kubelet+"/") && strings.Contains(m.Path, string(v.ID.Key())) {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

// Target returns a pod's path for the volume, and makes its parent.
func (v *Volume) Target(pod string) string {
	v.tb.Helper()
	parent := filepath.Join(v.Kubelet, "pods", pod, "volumes", string(v.ID.Key()))
	harness.Check(v.tb, os.MkdirAll(parent, 0o755))
	return filepath.Join(parent, "mount")
}

func (v *Volume) capability(group uint32) *csi.VolumeCapability {
	mounted := &csi.VolumeCapability_MountVolume{}
	if group != 0 {
		mounted.VolumeMountGroup = strconv.Itoa(int(group))
	}
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: v.Mode}, AccessType: &csi.VolumeCapability_Mount{Mount: mounted},
	}
	if v.Raw {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

func (v *Volume) publishContext() map[string]string {
	published := map[string]string{volume.ContextAttachment: v.Attachment}
	maps.Copy(published, v.Published)
	if v.Secret != nil {
		published[volume.ContextSecret] = "tenant/credentials"
	}
	return published
}

// Stage calls NodeStageVolume.
func (v *Volume) Stage() error {
	_, err := Call(v.Node, csi.NodeClient.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: string(v.ID), StagingTargetPath: v.globalmount, VolumeCapability: v.capability(0),
		VolumeContext: v.Attributes, PublishContext: v.publishContext(), Secrets: v.Secret,
	})
	return err
}

// AsKubeletSees returns the paths that kubelet would take for further mounts of its staging path, and the names in
// that folder. It does not unstage while there is such a mount, and afterwards cannot remove the folder with a name in it.
func (v *Volume) AsKubeletSees() (references []string, names []os.DirEntry, err error) {
	table, err := mount.Read()
	if top, mounted := table.Top(v.globalmount); mounted {
		for _, m := range table {
			if m.Path != top.Path && m.Device == top.Device && m.Root == top.Root {
				references = append(references, m.Path)
			}
		}
	}
	names, unread := os.ReadDir(v.globalmount)
	return references, names, errors.Join(err, unread)
}

// Unstage calls NodeUnstageVolume.
func (v *Volume) Unstage() error {
	_, err := Call(v.Node, csi.NodeClient.NodeUnstageVolume, &csi.NodeUnstageVolumeRequest{VolumeId: string(v.ID), StagingTargetPath: v.globalmount})
	return err
}

// Publish calls NodePublishVolume, and names no pod.
func (v *Volume) Publish(target string, readOnly bool) error {
	return v.publish(target, App{ReadOnly: readOnly}, map[string]string{})
}

// PublishFor calls NodePublishVolume for a pod, at its Target.
func (v *Volume) PublishFor(app App) error {
	return v.publish(v.Target(app.Name), app, v.register(app))
}

func (v *Volume) publish(target string, app App, about map[string]string) error {
	maps.Copy(about, v.Attributes)
	_, err := Call(v.Node, csi.NodeClient.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: string(v.ID), StagingTargetPath: v.globalmount, TargetPath: target, VolumeCapability: v.capability(app.Group),
		VolumeContext: about, PublishContext: v.publishContext(), Readonly: app.ReadOnly,
	})
	return err
}

// Expand calls NodeExpandVolume.
func (v *Volume) Expand(path string, size int64) error {
	_, err := Call(v.Node, csi.NodeClient.NodeExpandVolume, &csi.NodeExpandVolumeRequest{
		VolumeId: string(v.ID), VolumePath: path, CapacityRange: &csi.CapacityRange{RequiredBytes: size},
	})
	return err
}

// Size returns the total of NodeGetVolumeStats.
func (v *Volume) Size(path string) (int64, error) {
	stats, err := Call(v.Node, csi.NodeClient.NodeGetVolumeStats, &csi.NodeGetVolumeStatsRequest{VolumeId: string(v.ID), VolumePath: path})
	if err != nil {
		return 0, err
	}
	return stats.GetUsage()[0].GetTotal(), nil
}

// Ailments returns the reasons that NodeGetVolumeHealth gives.
func (v *Volume) Ailments(path string) (reasons []string, err error) {
	health, err := Call(v.Node, csi.NodeClient.NodeGetVolumeHealth, &csi.NodeGetVolumeHealthRequest{VolumeId: string(v.ID), VolumePublishPath: path})
	for _, ailment := range health.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, ailment.GetReason())
	}
	return reasons, err
}

// Unpublish calls NodeUnpublishVolume.
func (v *Volume) Unpublish(target string) error {
	_, err := Call(v.Node, csi.NodeClient.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{VolumeId: string(v.ID), TargetPath: target})
	return err
}

// Use stages the volume and publishes it for one pod, whose path it returns.
func (v *Volume) Use() string {
	v.tb.Helper()
	target := v.Target("app")
	harness.Check(v.tb, v.Stage())
	harness.Check(v.tb, v.Publish(target, false))
	return target
}

// Leave undoes Use.
func (v *Volume) Leave() error {
	if err := v.Unpublish(v.Target("app")); err != nil {
		return err
	}
	return v.Unstage()
}

// Figure returns one of the volume's metrics.
func (v *Volume) Figure(name string) (float64, error) {
	return v.Metric("belay_mount_" + name + "{volume=" + strconv.Quote(string(v.ID)) + "}")
}

// AwaitFigure waits until one of the volume's metrics is as wanted.
func (v *Volume) AwaitFigure(name string, wanted func(float64) bool) {
	v.tb.Helper()
	harness.Eventually(v.tb, func() error {
		value, err := v.Figure(name)
		if err == nil && !wanted(value) {
			return fmt.Errorf("%s is %v", name, value)
		}
		return err
	})
}

// Deliver passes the plugin a Secret, as the controller does.
func (v *Volume) Deliver(secret map[string][]byte) error {
	return v.deliver(v.Folder().Holder(), nil, secret)
}

func (n *Node) deliver(holderDir string, env []string, secret map[string][]byte) error {
	input := filepath.Join(n.home, "delivery")
	text, err := json.Marshal(secret)
	if err == nil {
		err = harness.WriteFile(input, text)
	}
	if err == nil {
		_, err = harness.Run(harness.Command{Argv: []string{n.binary, "serve", "secret", "--holder-dir", holderDir}, Env: env, Stdin: input})
	}
	return err
}

// Acknowledge does what a person does with kubectl exec in the relay's container.
func (v *Volume) Acknowledge(paths ...string) error {
	_, err := harness.Run(harness.Command{Argv: append([]string{v.binary, "serve", "acknowledge", "--holder-dir", v.Folder().Holder()}, paths...)})
	return err
}
