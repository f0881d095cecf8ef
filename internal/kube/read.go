package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// EachPage visits a list one page at a time, so that options.Limit bounds the memory that it takes.
// After an error, what has been visited is only a part.
func EachPage[L metav1.ListInterface](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, visit func(L)) error {
	for {
		page, err := list(ctx, options)
		if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// EachVolume visits the cluster's PersistentVolumes.
func EachVolume(ctx context.Context, client kubernetes.Interface, visit func(*corev1.PersistentVolume)) error {
	err := EachPage(ctx, client.CoreV1().PersistentVolumes().List, metav1.ListOptions{Limit: 500}, func(page *corev1.PersistentVolumeList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
	if err != nil {
		return fmt.Errorf("list the volumes: %w", err)
	}
	return nil
}

// Existing turns a Get's NotFound into nil.
func Existing[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}
