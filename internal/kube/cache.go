package kube

import (
	"context"
	"fmt"

	"k8s.io/client-go/tools/cache"
)

// OnChange calls changed with each object that is added, updated or deleted.
func OnChange[T any](informer cache.SharedInformer, changed func(T)) error {
	notify := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		if typed, ok := object.(T); ok {
			changed(typed)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, DeleteFunc: notify,
		// The old one too: a change may take an object away from its owner.
		UpdateFunc: func(old, current any) { notify(old); notify(current) },
	})
	if err != nil {
		return fmt.Errorf("watch for changes: %w", err)
	}
	return nil
}

// AwaitCaches returns when each informer has its first list, or ctx ends.
func AwaitCaches(ctx context.Context, informers ...cache.SharedInformer) {
	for _, informer := range informers {
		cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	}
}

// Index is a typed cache.IndexFunc.
func Index[T any](keys func(T) []string) cache.IndexFunc {
	return func(object any) ([]string, error) {
		if typed, ok := object.(T); ok {
			return keys(typed), nil
		}
		return nil, nil
	}
}

// Cached returns an object by NAME or NAMESPACE/NAME. It must not be changed.
func Cached[T any](informer cache.SharedInformer, key string) (T, bool) {
	object, _, _ := informer.GetStore().GetByKey(key) // A store in memory has no errors.
	typed, ok := object.(T)
	return typed, ok
}

// Typed returns the objects of a cache as what they are.
func Typed[T any](objects []any) []T {
	all := make([]T, 0, len(objects))
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			all = append(all, typed)
		}
	}
	return all
}
