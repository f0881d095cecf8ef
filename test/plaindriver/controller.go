package plaindriver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// controller is just enough for csi-sanity. A volume is its parameters, which become its context.
type controller struct {
	csi.UnimplementedControllerServer
	sizes sync.Map // bytes, as int64, by volume ID
}

func (*controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: []*csi.ControllerServiceCapability{{
		Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}},
	}}}, nil
}

func (c *controller) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if r.GetName() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, missing("a name and capabilities")
	}
	id, size := "volume-"+digest(r.GetName()), r.GetCapacityRange().GetRequiredBytes()
	if earlier, _ := c.sizes.LoadOrStore(id, size); earlier != size {
		return nil, status.Error(codes.AlreadyExists, "the volume has another size")
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: size, VolumeContext: r.GetParameters()}}, nil
}

func (c *controller) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, missing("a volume")
	}
	c.sizes.Delete(r.GetVolumeId())
	return &csi.DeleteVolumeResponse{}, nil
}

func (c *controller) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if r.GetVolumeId() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, missing("a volume and capabilities")
	}
	if _, found := c.sizes.Load(r.GetVolumeId()); !found {
		return nil, status.Error(codes.NotFound, "there is no such volume")
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()},
	}, nil
}

func missing(fields string) error {
	return status.Error(codes.InvalidArgument, "the call needs "+fields)
}

// digest makes a short file name of any text.
func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
