package sidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxMessage is the most that the API server takes in an attachment's error.
const maxMessage = 1024

// fields is part of a strategic merge patch, which leaves other controllers' finalizers alone.
type fields map[string]any

func withFinalizer() fields { return fields{"finalizers": []string{finalizer}} }

func withoutFinalizer() fields {
	return fields{"$deleteFromPrimitiveList/finalizers": []string{finalizer}}
}

type patcher[T any] func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)

// patch names the UID, so that it fails on a later object of the same name.
func patch[T metav1.Object](ctx context.Context, send patcher[T], object T, metadata, status fields) error {
	metadata["uid"] = object.GetUID()
	change, subresources := fields{"metadata": metadata}, []string(nil)
	if status != nil {
		change["status"], subresources = status, []string{"status"}
	}
	body, err := json.Marshal(change)
	if err == nil {
		_, err = send(ctx, object.GetName(), types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresources...)
	}
	if err != nil {
		return fmt.Errorf("update %s: %w", object.GetName(), err)
	}
	return nil
}

func (a *attacher) patchVolume(ctx context.Context, pv *corev1.PersistentVolume, metadata fields) error {
	return patch(ctx, a.client.CoreV1().PersistentVolumes().Patch, pv, metadata, nil)
}

func (a *attacher) patchAttachment(ctx context.Context, attachment *storagev1.VolumeAttachment, metadata fields) error {
	return patch(ctx, a.client.StorageV1().VolumeAttachments().Patch, attachment, metadata, nil)
}

func (a *attacher) patchStatus(ctx context.Context, attachment *storagev1.VolumeAttachment, status fields) error {
	return patch(ctx, a.client.StorageV1().VolumeAttachments().Patch, attachment, fields{}, status)
}

// reportError writes what Kubernetes repeats in an Event on the waiting pod. Each write prompts
// another try at once, so an error is replaced only by another, and not within a second or two.
func (a *attacher) reportError(ctx context.Context, attachment *storagev1.VolumeAttachment, field string, before *storagev1.VolumeError, cause error) error {
	message := cause.Error()
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "")
	}
	if before != nil && (before.Message == message || time.Since(before.Time.Time).Abs() < 2*time.Second) {
		return nil
	}
	return a.patchStatus(ctx, attachment, fields{field: storagev1.VolumeError{Time: metav1.Now(), Message: message}})
}
