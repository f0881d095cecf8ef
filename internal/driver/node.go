package driver

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/volume"
)

// What kubelet adds to a volume's context at publish.
const (
	contextPodNamespace = "csi.storage.k8s.io/pod.namespace"
	contextPodName      = "csi.storage.k8s.io/pod.name"
	contextPodUID       = "csi.storage.k8s.io/pod.uid"
)

// Node is the CSI Node service.
type Node struct {
	csi.UnimplementedNodeServer
	Name    string
	Volumes *node.Node
}

// NodeGetInfo names the node as Kubernetes does.
func (n *Node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.Name}, nil
}

// NodeGetCapabilities lists the calls and the access modes beyond the basic ones.
func (*Node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	var response csi.NodeGetCapabilitiesResponse
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return &response, nil
}

// stagedRequest is what the requests to stage and to publish have in common.
type stagedRequest interface {
	GetVolumeId() string
	GetStagingTargetPath() string
	GetVolumeCapability() *csi.VolumeCapability
	GetVolumeContext() map[string]string
	GetPublishContext() map[string]string
}

func parseSpec(request stagedRequest) (node.Spec, access, error) {
	if request.GetVolumeId() == "" {
		return node.Spec{}, access{}, lacking("volume ID")
	}
	wanted, err := parseCapability(request.GetVolumeCapability())
	if err != nil {
		return node.Spec{}, access{}, err
	}
	if request.GetStagingTargetPath() == "" {
		return node.Spec{}, access{}, lacking("staging path")
	}
	recovery, err := volume.ParseRecovery(request.GetVolumeContext()[volume.AttributeRecovery])
	return node.Spec{
		ID:       volume.ID(request.GetVolumeId()),
		Name:     cmp.Or(request.GetPublishContext()[volume.ContextVolumeName], request.GetVolumeId()),
		Recovery: recovery, Secret: request.GetPublishContext()[volume.ContextSecret], Staging: request.GetStagingTargetPath(),
		UID:          request.GetPublishContext()[volume.ContextVolumeUID],
		Attachment:   request.GetPublishContext()[volume.ContextAttachment],
		Restrictions: mount.Restrictions{ReadOnly: wanted.readOnly(), NoExec: wanted.has(flagNoExec), NoATime: wanted.has(flagNoATime)},
	}, wanted, err
}

// NodeStageVolume returns once the volume's daemon serves the staging path.
func (n *Node) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	spec, _, err := parseSpec(request)
	if err != nil {
		return nil, err
	}
	secret := fuse.Secret{}
	for key, value := range request.GetSecrets() {
		secret[key] = []byte(value)
	}
	return &csi.NodeStageVolumeResponse{}, n.Volumes.Stage(ctx, spec, secret)
}

// NodeUnstageVolume returns once the daemon has stored what it held.
func (n *Node) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := requireVolumeAt(request.GetVolumeId(), request.GetStagingTargetPath(), "staging path"); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, n.Volumes.Unstage(ctx, volume.ID(request.GetVolumeId()), request.GetStagingTargetPath())
}

// NodePublishVolume gives a pod the staged volume.
func (n *Node) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := requireVolumeAt(request.GetVolumeId(), request.GetTargetPath(), "target path"); err != nil {
		return nil, err
	}
	spec, wanted, err := parseSpec(request)
	if err != nil {
		return nil, err
	}
	about := request.GetVolumeContext()
	target := node.Target{
		Pod:          node.Pod{Namespace: about[contextPodNamespace], Name: about[contextPodName], UID: about[contextPodUID]},
		Restrictions: spec.Restrictions, Exclusive: wanted.singlePod(),
	}
	target.Restrictions.ReadOnly = target.Restrictions.ReadOnly || request.GetReadonly()
	return &csi.NodePublishVolumeResponse{}, n.Volumes.Publish(ctx, spec, request.GetTargetPath(), target)
}

// NodeUnpublishVolume takes it away.
func (n *Node) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := requireVolumeAt(request.GetVolumeId(), request.GetTargetPath(), "target path"); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, n.Volumes.Unpublish(ctx, volume.ID(request.GetVolumeId()), request.GetTargetPath())
}

func requireVolumeAt(id, path, field string) error {
	switch {
	case id == "":
		return lacking("volume ID")
	case path == "":
		return lacking(field)
	}
	return nil
}

// NodeGetVolumeStats passes on what the daemon says.
func (n *Node) NodeGetVolumeStats(ctx context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if err := requireVolumeAt(request.GetVolumeId(), request.GetVolumePath(), "volume path"); err != nil {
		return nil, err
	}
	usage, err := n.Volumes.Usage(ctx, volume.ID(request.GetVolumeId()), request.GetVolumePath())
	in := func(unit csi.VolumeUsage_Unit, amount mount.Amount) *csi.VolumeUsage {
		return &csi.VolumeUsage{Unit: unit, Total: amount.Total, Used: amount.Used, Available: amount.Available}
	}
	return &csi.NodeGetVolumeStatsResponse{
		Usage: []*csi.VolumeUsage{in(csi.VolumeUsage_BYTES, usage.Bytes), in(csi.VolumeUsage_INODES, usage.Inodes)},
	}, err
}

// NodeGetVolumeHealth answers without asking the daemon.
func (n *Node) NodeGetVolumeHealth(ctx context.Context, request *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id := request.GetVolumeId()
	if id == "" {
		return nil, lacking("volume ID")
	}
	status, err := n.Volumes.Health(ctx, volume.ID(id), cmp.Or(request.GetVolumePublishPath(), request.GetStagingTargetPath()))
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: &csi.VolumeHealth{VolumeId: id, HealthStatuses: ailments(status)}}, err
}

func ailments(status fuse.Status) []*csi.VolumeHealth_VolumeHealthEntry {
	var found []*csi.VolumeHealth_VolumeHealthEntry
	add := func(kind csi.VolumeHealthErrorType, reason node.Reason, message string) {
		found = append(found, &csi.VolumeHealth_VolumeHealthEntry{Status: kind, Reason: string(reason), Message: message})
	}
	switch {
	case status.Device == 0:
		add(csi.VolumeHealthErrorType_INACCESSIBLE, node.MountSevered, "the mount is dead")
	case status.GaveUp:
		add(csi.VolumeHealthErrorType_INACCESSIBLE, node.MountUnavailable, "calls fail until the daemon is back")
	case !status.Serving:
		add(csi.VolumeHealthErrorType_DEGRADED, "DaemonRestarting", "calls wait for the daemon")
	}
	if status.Unprotected != "" {
		add(csi.VolumeHealthErrorType_DEGRADED, "WritesUnprotected", "the writes to "+status.Unprotected+" do not fit in the journal")
	}
	if status.Lost != "" {
		add(csi.VolumeHealthErrorType_DATA_LOSS, node.WritesLost, "the last writes to "+status.Lost+" could not be recovered")
	}
	return found
}
