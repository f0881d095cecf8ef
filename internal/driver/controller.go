package driver

import (
	"context"
	"maps"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/belay-storage/belay/internal/mountpod"
	"github.com/belay-storage/belay/internal/volume"
)

// Attachments is what the Controller service needs of mount pods.
type Attachments interface {
	Check(ctx context.Context, source mountpod.Source) error
	Attach(ctx context.Context, attachment mountpod.Attachment) error
	// Detach is from every node if none is named.
	Detach(ctx context.Context, id volume.ID, node string) error
	Nodes(ctx context.Context, id volume.ID) ([]string, error)
}

// Controller is the CSI Controller service. A FUSE volume is only a way to reach data
// that is elsewhere, so creating or deleting one touches no data.
type Controller struct {
	csi.UnimplementedControllerServer
	attachments Attachments
	catalog     catalog
}

// NewController returns the service.
func NewController(attachments Attachments, volumes PersistentVolumes) *Controller {
	return &Controller{attachments: attachments, catalog: catalog{volumes: volumes, recent: map[volume.ID]entry{}}}
}

// ControllerGetCapabilities lists what the service does.
func (*Controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, kind := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}},
		})
	}
	return response, nil
}

// CreateVolume checks the parameters against their profile. The volume's handle is its name.
func (c *Controller) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	id, size := volume.ID(request.GetName()), request.GetCapacityRange()
	required, limit := size.GetRequiredBytes(), size.GetLimitBytes()
	switch {
	case id == "":
		return nil, lacking("name")
	case len(request.GetVolumeCapabilities()) == 0:
		return nil, lacking("volume capability")
	case request.GetVolumeContentSource() != nil:
		return nil, volume.Errorf(volume.Invalid, "a FUSE volume cannot be made from a snapshot or another volume")
	case len(request.GetMutableParameters()) > 0:
		return nil, volume.Errorf(volume.Invalid, "a FUSE volume has no mutable parameters")
	case required < 0 || limit < 0 || (limit > 0 && limit < required):
		return nil, volume.Errorf(volume.Invalid, "no size is at least %d and at most %d bytes", required, limit)
	}
	if err := checkCapabilities(request.GetVolumeCapabilities()); err != nil {
		return nil, err
	}
	for name := range request.GetParameters() {
		if strings.Contains(name, "/") {
			return nil, volume.Errorf(volume.Invalid, "the parameter %q is not supported: remove it from the StorageClass", name)
		}
	}
	if err := c.check(ctx, id, request.GetParameters()); err != nil {
		return nil, err
	}
	made, err := c.catalog.add(ctx, id, entry{capacity: required, attributes: request.GetParameters()})
	if err != nil {
		return nil, err
	}
	if made.capacity < required || (limit > 0 && made.capacity > limit) || !maps.Equal(made.attributes, request.GetParameters()) {
		return nil, volume.Errorf(volume.Conflict, "the volume %s exists, with another size or other parameters", id)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: string(id), CapacityBytes: made.capacity, VolumeContext: made.attributes}}, nil
}

// DeleteVolume forgets a volume that no node has.
func (c *Controller) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := volume.ID(request.GetVolumeId())
	if id == "" {
		return nil, lacking("volume ID")
	}
	nodes, err := c.attachments.Nodes(ctx, id)
	if err != nil {
		return nil, err
	}
	if len(nodes) > 0 {
		return nil, volume.Errorf(volume.Refused, "the volume is still attached to %s, and can be deleted once it is detached", strings.Join(nodes, ", "))
	}
	c.catalog.remove(id)
	return &csi.DeleteVolumeResponse{}, nil
}

// ValidateVolumeCapabilities confirms every access mode, for a filesystem.
func (c *Controller) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	id := volume.ID(request.GetVolumeId())
	switch {
	case id == "":
		return nil, lacking("volume ID")
	case len(request.GetVolumeCapabilities()) == 0:
		return nil, lacking("volume capability")
	}
	attributes, err := c.attributes(ctx, id, request.GetVolumeContext())
	if err != nil {
		return nil, err
	}
	if err := c.check(ctx, id, attributes); err != nil {
		return nil, err
	}
	if unsupported := checkCapabilities(request.GetVolumeCapabilities()); unsupported != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: unsupported.Error()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: request.GetVolumeContext(), VolumeCapabilities: request.GetVolumeCapabilities(),
	}}, nil
}

// ControllerPublishVolume makes the mount pod. That becomes Ready only after stage, so it is not waited for.
func (c *Controller) ControllerPublishVolume(ctx context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	id := volume.ID(request.GetVolumeId())
	switch {
	case id == "":
		return nil, lacking("volume ID")
	case request.GetNodeId() == "":
		return nil, lacking("node ID")
	}
	asked, err := parseCapability(request.GetVolumeCapability())
	if err != nil {
		return nil, err
	}
	attributes, err := c.attributes(ctx, id, request.GetVolumeContext())
	if err != nil {
		return nil, err
	}
	source, err := mountpod.ParseSource(id, attributes)
	if err != nil {
		return nil, err
	}
	attachment := mountpod.Attachment{Volume: id, Node: request.GetNodeId(), Exclusive: asked.singleNode(), Source: source}
	if err := c.attachments.Attach(ctx, attachment); err != nil {
		return nil, err
	}
	published := map[string]string{}
	for _, name := range []string{volume.ContextVolumeName, volume.ContextVolumeUID, volume.ContextAttachment, volume.ContextSecret} {
		if value, given := attributes[name]; given {
			published[name] = value
		}
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: published}, nil
}

// ControllerUnpublishVolume deletes the mount pod.
func (c *Controller) ControllerUnpublishVolume(ctx context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if request.GetVolumeId() == "" {
		return nil, lacking("volume ID")
	}
	if err := c.attachments.Detach(ctx, volume.ID(request.GetVolumeId()), request.GetNodeId()); err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// attributes prefers the caller's, which are all there is to a static volume.
func (c *Controller) attributes(ctx context.Context, id volume.ID, given map[string]string) (map[string]string, error) {
	if len(given) > 0 {
		return given, nil
	}
	known, found, err := c.catalog.find(ctx, id)
	if err == nil && !found {
		err = volume.Errorf(volume.Missing, "the volume %q does not exist", id)
	}
	return known.attributes, err
}

func (c *Controller) check(ctx context.Context, id volume.ID, attributes map[string]string) error {
	source, err := mountpod.ParseSource(id, attributes)
	if err != nil {
		return err
	}
	return c.attachments.Check(ctx, source)
}

func checkCapabilities(capabilities []*csi.VolumeCapability) error {
	for _, capability := range capabilities {
		if _, err := parseCapability(capability); err != nil {
			return err
		}
	}
	return nil
}

func lacking(field string) error {
	return volume.Errorf(volume.Invalid, "the request has no %s", field)
}
