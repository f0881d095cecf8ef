package csiproxy

import (
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/belay-storage/belay/internal/keep/inplugin"
)

// intent is what a call does to a volume's mounts.
type intent int

const (
	// passes is that of every call which the wrapper need not know of, and of one that the plugin must refuse.
	passes intent = iota
	mounts
	unmounts
	looks
)

// read says what a request is about.
func read(method string, request frame) (inplugin.Call, intent) {
	call, what := inplugin.Call{Request: request}, passes
	switch method {
	case csi.Node_NodeStageVolume_FullMethodName:
		r := decode[csi.NodeStageVolumeRequest](request)
		call.Volume, call.Path, call.Stages, what = r.GetVolumeId(), r.GetStagingTargetPath(), true, mounts
	case csi.Node_NodePublishVolume_FullMethodName:
		r := decode[csi.NodePublishVolumeRequest](request)
		call.Volume, call.Path, what = r.GetVolumeId(), r.GetTargetPath(), mounts
		if r.GetVolumeContext()["csi.storage.k8s.io/ephemeral"] != "true" {
			call.Name = volumeName(call.Path)
		}
	case csi.Node_NodeUnstageVolume_FullMethodName:
		r := decode[csi.NodeUnstageVolumeRequest](request)
		call.Volume, call.Path, what = r.GetVolumeId(), r.GetStagingTargetPath(), unmounts
	case csi.Node_NodeUnpublishVolume_FullMethodName:
		r := decode[csi.NodeUnpublishVolumeRequest](request)
		call.Volume, call.Path, what = r.GetVolumeId(), r.GetTargetPath(), unmounts
	case csi.Node_NodeGetVolumeStats_FullMethodName:
		r := decode[csi.NodeGetVolumeStatsRequest](request)
		call.Volume, call.Path, what = r.GetVolumeId(), r.GetVolumePath(), looks
	}
	if call.Volume == "" || !filepath.IsAbs(call.Path) || filepath.Clean(call.Path) == "/" {
		return inplugin.Call{}, passes
	}
	return call, what
}

// decode returns nil for a request that is malformed.
func decode[T any, P interface {
	*T
	proto.Message
}](request frame) P {
	message := P(new(T))
	if proto.Unmarshal(request, message) != nil {
		return nil
	}
	return message
}

// volumeName reads a PersistentVolume's name from the path at which kubelet has it published.
func volumeName(target string) string {
	if folder := filepath.Dir(target); filepath.Base(filepath.Dir(folder)) == "kubernetes.io~csi" {
		return filepath.Base(folder)
	}
	return ""
}
