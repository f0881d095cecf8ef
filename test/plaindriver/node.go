package plaindriver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type node struct {
	csi.UnimplementedNodeServer
	options
	volumes sync.Map // *volume by ID
}

// volume is what this process remembers of a volume. Its lock is held for the whole of a call.
type volume struct {
	sync.Mutex
	id string
	// mounts has what was started on each mount point, and binds the target paths that are bound from them.
	mounts map[string]habits
	binds  map[string]bool
}

func (n *node) locked(id string, call func(*volume) error) error {
	stored, _ := n.volumes.LoadOrStore(id, &volume{id: id, mounts: map[string]habits{}, binds: map[string]bool{}})
	v, _ := stored.(*volume)
	v.Lock()
	defer v.Unlock()
	err := call(v)
	if _, isStatus := status.FromError(err); !isStatus {
		return status.Error(codes.Internal, err.Error())
	}
	return err
}

// stagedAt is the mount point of a volume that is mounted at Stage.
func (n *node) stagedAt(place Place, id, staging string) string {
	switch place {
	case InSubfolder:
		return filepath.Join(staging, digest(id))
	case InPrivate:
		return filepath.Join(n.privateDir, digest(id))
	default:
		return staging
	}
}

func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.nodeID}, nil
}

func (n *node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	calls := []csi.NodeServiceCapability_RPC_Type{csi.NodeServiceCapability_RPC_GET_VOLUME_STATS}
	if !n.noStage {
		calls = append(calls, csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)
	}
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, call := range calls {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: call}},
		})
	}
	return response, nil
}

func (n *node) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetStagingTargetPath() == "" || r.GetVolumeCapability() == nil {
		return nil, missing("a volume, a staging path and a capability")
	}
	return &csi.NodeStageVolumeResponse{}, n.locked(r.GetVolumeId(), func(v *volume) error {
		h, err := n.habitsOf(v.id, r.GetVolumeContext())
		if err != nil || h.place == AtPublish {
			return err
		}
		point := n.stagedAt(h.place, v.id, r.GetStagingTargetPath())
		if _, staged := v.mounts[point]; staged && h.remember {
			return nil
		}
		return v.mount(ctx, point, h, r.GetSecrets())
	})
}

func (n *node) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetTargetPath() == "" || r.GetVolumeCapability() == nil {
		return nil, missing("a volume, a target path and a capability")
	}
	return &csi.NodePublishVolumeResponse{}, n.locked(r.GetVolumeId(), func(v *volume) error {
		switch h, err := n.habitsOf(v.id, r.GetVolumeContext()); {
		case err != nil:
			return err
		case h.place == AtPublish:
			return v.mount(ctx, r.GetTargetPath(), h, r.GetSecrets())
		case r.GetStagingTargetPath() == "":
			return missing("a staging path")
		default:
			return v.bind(n.stagedAt(h.place, v.id, r.GetStagingTargetPath()), r.GetTargetPath(), h, r.GetReadonly())
		}
	})
}

func (n *node) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetTargetPath() == "" {
		return nil, missing("a volume and a target path")
	}
	return &csi.NodeUnpublishVolumeResponse{}, n.locked(r.GetVolumeId(), func(v *volume) error {
		if err := v.unmount(ctx, r.GetTargetPath()); err != nil {
			return err
		}
		return remove(r.GetTargetPath())
	})
}

// NodeUnstageVolume tries every place, because the call has no context and the plugin may have forgotten the volume.
func (n *node) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetStagingTargetPath() == "" {
		return nil, missing("a volume and a staging path")
	}
	return &csi.NodeUnstageVolumeResponse{}, n.locked(r.GetVolumeId(), func(v *volume) error {
		if err := v.unmount(ctx, r.GetStagingTargetPath()); err != nil {
			return err
		}
		for _, place := range []Place{InSubfolder, InPrivate} {
			point := n.stagedAt(place, v.id, r.GetStagingTargetPath())
			if err := v.unmount(ctx, point); err != nil {
				return err
			}
			if err := remove(point); err != nil {
				return err
			}
		}
		return nil
	})
}

func (*node) NodeGetVolumeStats(_ context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if r.GetVolumeId() == "" || r.GetVolumePath() == "" {
		return nil, missing("a volume and its path")
	}
	var s unix.Statfs_t
	if err := unix.Statfs(r.GetVolumePath(), &s); errors.Is(err, fs.ErrNotExist) {
		return nil, status.Error(codes.NotFound, "there is no such path")
	} else if err != nil {
		return nil, status.Error(codes.Internal, os.NewSyscallError("statfs", err).Error())
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(s.Bsize)) }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(s.Blocks), Available: bytes(s.Bavail), Used: bytes(s.Blocks - s.Bfree)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(s.Files), Available: int64(s.Ffree), Used: int64(s.Files - s.Ffree)},
	}}, nil
}

// unmountAll detaches every mount that this process has made, whoever uses it.
func (n *node) unmountAll() error {
	var failures []error
	for _, stored := range n.volumes.Range {
		v, _ := stored.(*volume)
		v.Lock()
		for target := range v.binds {
			failures = append(failures, run("umount", "-l", target))
		}
		for point := range v.mounts {
			failures = append(failures, run("umount", "-l", point))
		}
		v.Unlock()
	}
	return errors.Join(failures...)
}
