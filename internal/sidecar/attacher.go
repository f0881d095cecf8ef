package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// finalizer is on an attachment that may have reached the driver, and on its volume,
	// without which a restarted Kubernetes would never detach it.
	finalizer = "belay.dev/attacher"
	// These say what was asked of the driver, so that a detach needs neither the node nor the volume.
	annotationNodeID = "belay.dev/node-id"
	annotationHandle = "belay.dev/volume-handle"

	byVolume = "volume"
)

// pvName is the attacher's unit of work, so a volume's finalizer never races with its attachments.
type pvName string

type attacher struct {
	client               kubernetes.Interface
	service              csi.ControllerClient
	attachments, volumes cache.SharedIndexInformer
	queue                *kube.Queue[pvName]
}

func newAttacher(log *slog.Logger, client kubernetes.Interface, service csi.ControllerClient, caches informers.SharedInformerFactory) (*attacher, error) {
	a := &attacher{
		client: client, service: service,
		attachments: caches.Storage().V1().VolumeAttachments().Informer(),
		volumes:     caches.Core().V1().PersistentVolumes().Informer(),
	}
	a.queue = kube.NewQueue(log, "attach or detach", a.sync)
	err := errors.Join(
		a.attachments.AddIndexers(cache.Indexers{byVolume: kube.Index(volumesOf)}),
		kube.OnChange(a.attachments, func(attachment *storagev1.VolumeAttachment) {
			for _, name := range volumesOf(attachment) {
				a.queue.Add(pvName(name))
			}
		}),
		kube.OnChange(a.volumes, func(pv *corev1.PersistentVolume) {
			if ours(pv) {
				a.queue.Add(pvName(pv.Name))
			}
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("prepare to watch attachments: %w", err)
	}
	return a, nil
}

// volumesOf returns nothing for another driver's attachment.
func volumesOf(attachment *storagev1.VolumeAttachment) []string {
	if name := attachment.Spec.Source.PersistentVolumeName; name != nil && attachment.Spec.Attacher == volume.Driver {
		return []string{*name}
	}
	return nil
}

func (a *attacher) run(ctx context.Context) {
	kube.AwaitCaches(ctx, a.attachments, a.volumes)
	a.queue.Run(ctx)
}

// step is what an attachment needs. Detaches sort first, since they may make room for an attach.
type step int

const (
	stepDetach step = iota
	stepAttach
	stepNone
)

func stepOf(attachment *storagev1.VolumeAttachment) step {
	switch deleted := attachment.DeletionTimestamp != nil; {
	case deleted && slices.Contains(attachment.Finalizers, finalizer):
		return stepDetach // Even if it never said attached: the outcome of a call may have been lost.
	case !deleted && !attachment.Status.Attached:
		return stepAttach
	}
	return stepNone
}

func (a *attacher) sync(ctx context.Context, name pvName) (time.Duration, error) {
	objects, err := a.attachments.GetIndexer().ByIndex(byVolume, string(name))
	if err != nil {
		return 0, fmt.Errorf("find the volume's attachments: %w", err)
	}
	if len(objects) == 0 {
		return 0, a.releaseVolume(ctx, name)
	}
	attachments := kube.Typed[*storagev1.VolumeAttachment](objects)
	slices.SortFunc(attachments, func(x, y *storagev1.VolumeAttachment) int { return cmp.Compare(stepOf(x), stepOf(y)) })
	for _, cached := range attachments {
		if stepOf(cached) != stepNone {
			err = errors.Join(err, a.advance(ctx, cached))
		}
	}
	return 0, err
}

// advance reads the attachment again. Its name is used anew each time the volume comes back to the node.
func (a *attacher) advance(ctx context.Context, cached *storagev1.VolumeAttachment) error {
	attachment, err := a.client.StorageV1().VolumeAttachments().Get(ctx, cached.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("read the VolumeAttachment %s: %w", cached.Name, err)
	case attachment.UID != cached.UID:
		return nil // The cache is about to hear of it.
	}
	switch stepOf(attachment) {
	case stepAttach:
		published, err := a.attach(ctx, attachment)
		if err != nil {
			return errors.Join(err, a.reportError(ctx, attachment, "attachError", attachment.Status.AttachError, err))
		}
		return a.patchStatus(ctx, attachment, fields{"attached": true, "attachmentMetadata": published, "attachError": nil})
	case stepDetach:
		request := &csi.ControllerUnpublishVolumeRequest{VolumeId: attachment.Annotations[annotationHandle], NodeId: attachment.Annotations[annotationNodeID]}
		// Without a node the driver would detach from all of them.
		request.NodeId = cmp.Or(request.NodeId, attachment.Spec.NodeName)
		if _, err := a.service.ControllerUnpublishVolume(ctx, request); err != nil {
			return errors.Join(plain(err), a.reportError(ctx, attachment, "detachError", attachment.Status.DetachError, plain(err)))
		}
		return a.patchAttachment(ctx, attachment, withoutFinalizer())
	default:
		return nil
	}
}

func (a *attacher) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) (published map[string]string, err error) {
	pv, err := a.client.CoreV1().PersistentVolumes().Get(ctx, *attachment.Spec.Source.PersistentVolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the volume: %w", err)
	}
	if !ours(pv) {
		return nil, fmt.Errorf("the PersistentVolume %s is not of the driver %s", pv.Name, volume.Driver)
	}
	node, err := a.nodeID(ctx, attachment.Spec.NodeName)
	if err != nil {
		return nil, err
	}
	// The API server takes no new finalizer on a volume that is being deleted. Its claim still holds it then.
	if !slices.Contains(pv.Finalizers, finalizer) && pv.DeletionTimestamp == nil {
		if err := a.patchVolume(ctx, pv, withFinalizer()); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(attachment.Finalizers, finalizer) {
		intent := withFinalizer()
		intent["annotations"] = fields{annotationNodeID: node, annotationHandle: pv.Spec.CSI.VolumeHandle}
		if err := a.patchAttachment(ctx, attachment, intent); err != nil {
			return nil, err
		}
	}
	response, err := a.service.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: node, VolumeContext: contextOf(pv, attachment),
		VolumeCapability: capabilityOf(attachMode(pv.Spec.AccessModes), pv.Spec.VolumeMode, pv.Spec.MountOptions),
	})
	if err != nil {
		return nil, plain(err)
	}
	return response.GetPublishContext(), nil
}

// contextOf adds what CSI has no field for, in place of any attribute that poses as it.
func contextOf(pv *corev1.PersistentVolume, attachment *storagev1.VolumeAttachment) map[string]string {
	attributes := map[string]string{}
	maps.Copy(attributes, pv.Spec.CSI.VolumeAttributes)
	attributes[volume.ContextVolumeName], attributes[volume.ContextVolumeUID] = pv.Name, string(pv.UID)
	attributes[volume.ContextAttachment] = string(attachment.UID)
	delete(attributes, volume.ContextSecret)
	if secret := pv.Spec.CSI.NodeStageSecretRef; secret != nil {
		attributes[volume.ContextSecret] = secret.Namespace + "/" + secret.Name
	}
	return attributes
}

func (a *attacher) nodeID(ctx context.Context, name string) (string, error) {
	node, err := a.client.StorageV1().CSINodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("see which drivers the node has: %w", err)
	}
	for _, driver := range node.Spec.Drivers {
		if driver.Name == volume.Driver {
			return driver.NodeID, nil
		}
	}
	return "", fmt.Errorf("the node %s has not registered %s: see whether a pod of the DaemonSet belay-node runs there", name, volume.Driver)
}

// releaseVolume may trust the cache: an attachment that is not in it yet has not been
// acted on, and will put the finalizer back first.
func (a *attacher) releaseVolume(ctx context.Context, name pvName) error {
	if pv, found := kube.Cached[*corev1.PersistentVolume](a.volumes, string(name)); found && slices.Contains(pv.Finalizers, finalizer) {
		if err := a.patchVolume(ctx, pv, withoutFinalizer()); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
