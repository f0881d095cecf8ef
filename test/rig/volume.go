package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

// Volume is a volume on a Node. Its fields may be changed before it is staged.
type Volume struct {
	*Node
	ID      volume.ID
	Staging string
	Mode    csi.VolumeCapability_AccessMode_Mode
	// Secret is sent at stage, if it is not nil.
	Secret map[string]string

	// Attachment names the volume's present stay on the node.
	Attachment string

	generation int64
}

// NewVolume returns a volume whose mounts are aborted when the test ends, or has hung.
func (n *Node) NewVolume(id volume.ID, watchdog time.Duration) *Volume {
	n.tb.Helper()
	v := &Volume{
		Node: n, ID: id, Staging: filepath.Join(n.Kubelet, "plugins", string(id.Key()), "globalmount"),
		Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
	}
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

// Mounts lists the paths at which the volume is mounted.
func (v *Volume) Mounts() (paths []string) {
	table, _ := mount.Read() // Tests compare the result with what they expect.
	for _, m := range table {
		if m.Source == v.ID.Key().Source() {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

// Target returns a pod's path for the volume, and makes its parent.
func (v *Volume) Target(pod string) string {
	v.tb.Helper()
	parent := filepath.Join(v.Kubelet, "pods", pod, "volumes", string(v.ID.Key()))
	harness.Check(v.tb, os.MkdirAll(parent, 0o750))
	return filepath.Join(parent, "mount")
}

func (v *Volume) capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: v.Mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	}
}

func (v *Volume) publishContext() map[string]string {
	published := map[string]string{volume.ContextAttachment: v.Attachment}
	if v.Secret != nil {
		published[volume.ContextSecret] = "tenant/credentials"
	}
	return published
}

// Stage calls NodeStageVolume.
func (v *Volume) Stage() error {
	_, err := Call(v.Node, csi.NodeClient.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: string(v.ID), StagingTargetPath: v.Staging, VolumeCapability: v.capability(),
		PublishContext: v.publishContext(), Secrets: v.Secret,
	})
	return err
}

// Unstage calls NodeUnstageVolume.
func (v *Volume) Unstage() error {
	_, err := Call(v.Node, csi.NodeClient.NodeUnstageVolume, &csi.NodeUnstageVolumeRequest{VolumeId: string(v.ID), StagingTargetPath: v.Staging})
	return err
}

// Publish calls NodePublishVolume.
func (v *Volume) Publish(target string, readOnly bool) error {
	_, err := Call(v.Node, csi.NodeClient.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: string(v.ID), StagingTargetPath: v.Staging, TargetPath: target, VolumeCapability: v.capability(),
		PublishContext: v.publishContext(), Readonly: readOnly,
	})
	return err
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
	input := filepath.Join(v.home, "delivery")
	text, err := json.Marshal(secret)
	if err == nil {
		err = harness.WriteFile(input, text)
	}
	if err == nil {
		_, err = harness.Run(harness.Command{Argv: []string{v.binary, "serve", "secret", "--holder-dir", v.Folder().Holder()}, Stdin: input})
	}
	return err
}
