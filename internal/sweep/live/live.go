// Package live tells a sweep which pods the cluster has.
package live

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/metadata"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/sweep"
)

const (
	pageSize = 500
	// patience ends the wait for an API server that has lost its store, and so cannot answer a live read.
	patience = 30 * time.Second
)

// Census reads the metadata of every pod, so that no wrong name can make orphans of a node's pods.
// Given a node, it reads that node's alone, which is all that kubelet's credentials allow.
func Census(client metadata.Interface, node string) sweep.Census {
	return func(ctx context.Context, uids []string) (map[string]bool, error) {
		options := metav1.ListOptions{Limit: pageSize}
		if node != "" {
			options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", node).String()
		}
		slices.Sort(uids)
		live := map[string]bool{}
		err := kube.EachPage(ctx, pods{client}.list, options, func(page *metav1.PartialObjectMetadataList) {
			for _, pod := range page.Items {
				// A static pod's folder has the name that its mirror records.
				for _, uid := range []string{string(pod.UID), pod.Annotations[corev1.MirrorPodAnnotationKey]} {
					if _, here := slices.BinarySearch(uids, uid); here {
						live[uid] = true
					}
				}
			}
		})
		if err != nil {
			return nil, err
		}
		if node != "" && len(live) == 0 && len(uids) > 0 {
			return nil, fmt.Errorf("no pod of the node %s has a folder here, so that may not be this node's name. Nothing was changed. "+
				"Check --node-name, or leave it out to compare with every pod", node)
		}
		return live, nil
	}
}

type pods struct{ client metadata.Interface }

func (p pods) list(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	page, err := p.client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).List(ctx, options)
	switch {
	case apierrors.IsForbidden(err) && options.FieldSelector == "":
		return nil, fmt.Errorf("list the cluster's pods: %w. With kubelet's credentials, give --node-name", err)
	case err != nil:
		return nil, fmt.Errorf("list the cluster's pods, without which no folder counts as an orphan: %w", err)
	}
	return page, nil
}
