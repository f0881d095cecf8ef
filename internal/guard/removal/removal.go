// Package removal finds what would suffer if Belay were taken out of a cluster. `belay uninstall` asks
// it, and so does the guard when Helm is about to uninstall. All its reads are live.
package removal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

// Dependents are the pods that need Belay, each as NAMESPACE/NAME.
type Dependents struct {
	// Users have one of the driver's volumes.
	Users []string
	// MountPods may have writes to store, also after their last user has gone.
	MountPods []string
	// Wrapped are the plugins of other drivers, whose mounts the holder keeps.
	Wrapped []string
}

// Objection says what would happen and what to do first, or is empty if nothing depends on Belay.
func (d Dependents) Objection() string {
	var reasons []string
	if len(d.Users) > 0 {
		reasons = append(reasons, "pods use Belay's volumes, and could neither restart nor finish ending: delete "+report.Enumerate(d.Users))
	} else if len(d.MountPods) > 0 {
		reasons = append(reasons, "mount pods may still have writes to store: wait for the end of "+report.Enumerate(d.MountPods))
	}
	if len(d.Wrapped) > 0 {
		reasons = append(reasons, "the mounts of wrapped drivers would die with their plugins again: run `belay unwrap` for "+report.Enumerate(d.Wrapped))
	}
	return strings.Join(reasons, "; and ")
}

// Find takes Belay's namespace.
func Find(ctx context.Context, client kubernetes.Interface, namespace string) (d Dependents, err error) {
	claims, err := ownClaims(ctx, client)
	if err != nil {
		return d, err
	}
	err = kube.EachPage(ctx, client.CoreV1().Pods("").List, metav1.ListOptions{Limit: 500}, func(page *corev1.PodList) {
		for i := range page.Items {
			pod := &page.Items[i]
			switch name := pod.Namespace + "/" + pod.Name; {
			case pod.Spec.NodeName == "", pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
			case pod.Namespace == namespace && pod.Labels["app.kubernetes.io/component"] == "mount":
				d.MountPods = append(d.MountPods, name)
			case wrap.Runs(&pod.Spec):
				d.Wrapped = append(d.Wrapped, name)
			case slices.ContainsFunc(kube.ClaimsOf(pod), func(claim string) bool { return claims[trash.Name{Namespace: pod.Namespace, Name: claim}] }):
				d.Users = append(d.Users, name)
			}
		}
	})
	if err != nil {
		return d, fmt.Errorf("list the pods: %w", err)
	}
	return d, nil
}

// ownClaims returns the claims that are bound to a volume of one of the chart's drivers.
func ownClaims(ctx context.Context, client kubernetes.Interface) (map[trash.Name]bool, error) {
	byDriver := map[string][]trash.Name{}
	err := kube.EachVolume(ctx, client, func(pv *corev1.PersistentVolume) {
		if claim := pv.Spec.ClaimRef; pv.Spec.CSI != nil && claim != nil && pv.Status.Phase == corev1.VolumeBound {
			byDriver[pv.Spec.CSI.Driver] = append(byDriver[pv.Spec.CSI.Driver], trash.Name{Namespace: claim.Namespace, Name: claim.Name})
		}
	})
	if err != nil {
		return nil, err
	}
	own := map[trash.Name]bool{}
	for name, claims := range byDriver {
		driver, err := kube.Existing(client.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return nil, fmt.Errorf("read the driver %s: %w", name, err)
		}
		if name == volume.Driver || driver != nil && driver.Labels["app.kubernetes.io/name"] == "belay" {
			for _, claim := range claims {
				own[claim] = true
			}
		}
	}
	return own, nil
}

// Held returns the volumes that only the trash's policy keeps from being reclaimed.
func Held(ctx context.Context, bin trash.Bin) ([]trash.Entry, error) {
	entries, _, err := bin.List(ctx)
	return slices.DeleteFunc(entries, func(e trash.Entry) bool { return e.State != trash.Held }), err
}
