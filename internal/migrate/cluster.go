package migrate

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

const (
	pageSize     = 500
	pollInterval = 250 * time.Millisecond
	fieldManager = "belay-migrate"
)

// Cluster is one end of a move. Every read of it is live.
type Cluster struct {
	Client dynamic.Interface
	// Progress is told of each change and each wait, in one line that may hold names from the input.
	Progress func(line string)
}

func (c Cluster) tellf(format string, args ...any) {
	if c.Progress != nil {
		c.Progress(fmt.Sprintf(format, args...))
	}
}

// each visits the objects of a namespace, or of all, a page at a time. It visits none after one that cannot be decoded.
func each[T any](ctx context.Context, c Cluster, resource schema.GroupVersionResource, namespace string, visit func(object[T])) (unreadable error) {
	err := kube.EachPage(ctx, c.Client.Resource(resource).Namespace(namespace).List, metav1.ListOptions{Limit: pageSize}, func(page *unstructured.UnstructuredList) {
		for i := 0; i < len(page.Items) && unreadable == nil; i++ {
			var o object[T]
			if o, unreadable = decode[T](&page.Items[i]); unreadable == nil {
				visit(o)
			}
		}
	})
	if unreadable == nil && err != nil {
		return fmt.Errorf("list %s: %w", resource.Resource, err)
	}
	return unreadable
}

func list[T any](ctx context.Context, c Cluster, resource schema.GroupVersionResource, namespace string) (all []object[T], err error) {
	err = each(ctx, c, resource, namespace, func(o object[T]) { all = append(all, o) })
	return all, err
}

// get returns the zero object if there is none.
func get[T any](ctx context.Context, c Cluster, resource schema.GroupVersionResource, namespace, name string) (object[T], error) {
	raw, err := c.Client.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return object[T]{}, nil
	} else if err != nil {
		return object[T]{}, fmt.Errorf("read %s %s: %w", resource.Resource, name, err)
	}
	return decode[T](raw)
}

// claimNamed returns the claim that now has the name in a volume's claimRef, or nil.
func (c Cluster) claimNamed(ctx context.Context, volume *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	key := reservedFor(volume)
	if key.namespace == "" || key.name == "" {
		return nil, nil
	}
	claim, err := get[corev1.PersistentVolumeClaim](ctx, c, claimsResource(), key.namespace, key.name)
	return claim.typed, err
}

func (c Cluster) create(ctx context.Context, resource schema.GroupVersionResource, o *unstructured.Unstructured) error {
	_, err := c.Client.Resource(resource).Namespace(o.GetNamespace()).Create(ctx, o, metav1.CreateOptions{FieldManager: fieldManager})
	return err
}

// change reads an object, lets edit judge and alter it, and writes it back with the UID and the
// version that were read. If another wrote first, it starts again.
func change[T any](ctx context.Context, c Cluster, resource schema.GroupVersionResource, known *unstructured.Unstructured, edit func(object[T]) error) (changed object[T], err error) {
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	err = retry.RetryOnConflict(backoff, func() error {
		o, err := get[T](ctx, c, resource, known.GetNamespace(), known.GetName())
		if err != nil {
			return err
		}
		if o.raw == nil || o.raw.GetUID() != known.GetUID() {
			return fmt.Errorf("%s has been deleted meanwhile", describe(known))
		}
		if err := edit(o); err != nil {
			return err
		}
		raw, err := c.Client.Resource(resource).Namespace(known.GetNamespace()).Update(ctx, o.raw, metav1.UpdateOptions{FieldManager: fieldManager})
		if err == nil {
			changed, err = decode[T](raw)
		}
		return err
	})
	return changed, err
}

// await calls pending until it returns nothing or the time is up, and returns its last answer.
func (c Cluster) await(ctx context.Context, patience time.Duration, what string, pending func() ([]string, error)) ([]string, error) {
	deadline := time.Now().Add(patience)
	for pause := pollInterval; ; pause = min(2*pause, 8*pollInterval) {
		left, err := pending()
		if err != nil || len(left) == 0 || !time.Now().Before(deadline) {
			return left, err
		}
		if pause == pollInterval {
			c.tellf("Waiting for %s.", what)
		}
		select {
		case <-ctx.Done():
			return left, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// beingReclaimed reports whether a driver may be destroying the volume's data now. Retain would come too late.
func beingReclaimed(volume *corev1.PersistentVolume) bool {
	return hazard.Reclaims(volume) && (volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed)
}
