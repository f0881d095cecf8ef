// Package overview lists what Belay serves in a cluster, for `belay status --cluster`. It sends nothing but GET.
//
// The API server says which volume is attached where, and each node's metrics say how its mounts are.
// A node that does not answer makes only its own volumes Unknown.
package overview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// State is that of a volume on a node.
type State string

// The first four are those of a volume with a daemon. Any other kind is Attached.
const (
	Serving State = "serving"
	// Unhealthy means that calls wait or fail, that writes are unprotected or lost, or that the store seems damaged.
	Unhealthy  State = "unhealthy"
	NotMounted State = "not mounted"
	Unknown    State = "unknown"
	Attached   State = "attached"
	Attaching  State = "attaching"
	Detaching  State = "detaching"
	// Unused is a claim's volume that is on no node.
	Unused State = "unused"
)

// Row is one volume on one node.
type Row struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	Volume    string `json:"volume"`
	Driver    string `json:"driver"`
	Node      string `json:"node"`
	// MountPods are in Belay's namespace. There are two during a roll.
	MountPods []string `json:"mountPods"`
	State     State    `json:"state"`
	// Mount is nil unless the node has reported one.
	*Mount
}

// Mount is what a node says of a volume's daemon, since the process that holds the mount there began.
type Mount struct {
	Restarts       int64 `json:"restarts"`
	UndurableBytes int64 `json:"undurableBytes"`
	LostCount      int64 `json:"lostCount"`
	healthy        bool
}

// place is a PersistentVolume's name and a node's.
type place struct{ volume, node string }

// survey is all that has been read of a cluster.
type survey struct {
	volumes     map[string]*corev1.PersistentVolume
	attachments map[place]State
	// mountPods has the volume's key in place of its name.
	mountPods map[place][]string
	mounts    map[place]*Mount
	// answered has the nodes whose plugin has given its metrics.
	answered map[string]bool
}

const componentLabel = "app.kubernetes.io/component"

// Read returns the rows by namespace, claim and node, and why some pods gave no metrics within the patience.
func Read(ctx context.Context, client kubernetes.Interface, patience time.Duration) (rows []Row, unheard []error, err error) {
	const pageSize = 500
	s := survey{
		volumes: map[string]*corev1.PersistentVolume{}, attachments: map[place]State{},
		mountPods: map[place][]string{}, mounts: map[place]*Mount{}, answered: map[string]bool{},
	}
	if err := kube.EachVolume(ctx, client, func(pv *corev1.PersistentVolume) { s.volumes[pv.Name] = pv }); err != nil {
		return nil, nil, err
	}
	if err := kube.EachPage(ctx, client.StorageV1().VolumeAttachments().List, metav1.ListOptions{Limit: pageSize}, s.addAttachments); err != nil {
		return nil, nil, fmt.Errorf("list the VolumeAttachments: %w", err)
	}
	var holders []corev1.Pod
	belays := metav1.ListOptions{Limit: pageSize, LabelSelector: "app.kubernetes.io/name=belay," + componentLabel + " in (node,holder,mount)"}
	if err := kube.EachPage(ctx, client.CoreV1().Pods("").List, belays, func(page *corev1.PodList) {
		for _, pod := range page.Items {
			if at := (place{pod.Labels[volume.PodLabel], pod.Spec.NodeName}); pod.Labels[componentLabel] == "mount" {
				s.mountPods[at] = append(s.mountPods[at], pod.Name)
			} else if pod.Status.Phase == corev1.PodRunning {
				holders = append(holders, pod)
			}
		}
	}); err != nil {
		return nil, nil, fmt.Errorf("list Belay's pods: %w", err)
	}
	s.addShared()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	unheard = s.ask(ctx, client, holders)
	return s.rows(), unheard, nil
}

func (s *survey) addAttachments(page *storagev1.VolumeAttachmentList) {
	for _, attachment := range page.Items {
		state := Attaching
		if attachment.DeletionTimestamp != nil {
			state = Detaching
		} else if attachment.Status.Attached {
			state = Attached
		}
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && attachment.Spec.Attacher == volume.Driver {
			s.attachments[place{*name, attachment.Spec.NodeName}] = state
		}
	}
}

// addShared counts a shared volume, which has no VolumeAttachment, as attached where it has a mount pod.
func (s *survey) addShared() {
	names := map[string]string{}
	for name, pv := range s.volumes {
		if pv.Spec.CSI != nil && pv.Spec.CSI.Driver == volume.SharedDriver {
			names[string(volume.ID(pv.Spec.CSI.VolumeHandle).Key())] = name
		}
	}
	for at := range s.mountPods {
		if name, shared := names[at.volume]; shared {
			s.attachments[place{name, at.node}] = Attached
		}
	}
}

// ask takes the metrics of node plugins, and of the holders of wrapped drivers' mounts.
func (s *survey) ask(ctx context.Context, client kubernetes.Interface, pods []corev1.Pod) (unheard []error) {
	const atOnce = 32
	var group errgroup.Group
	var mu sync.Mutex // protects s and unheard
	group.SetLimit(atOnce)
	for _, pod := range pods {
		group.Go(func() error {
			mounts, err := mountsOf(ctx, client, pod)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				unheard = append(unheard, fmt.Errorf("no metrics came from %s on the node %s: %w", pod.Name, pod.Spec.NodeName, err))
			} else if pod.Labels[componentLabel] == "node" {
				s.answered[pod.Spec.NodeName] = true
			}
			for name, mount := range mounts {
				s.mounts[place{name, pod.Spec.NodeName}] = mount
			}
			return nil
		})
	}
	_ = group.Wait() // Each has its own error.
	return unheard
}

func mountsOf(ctx context.Context, client kubernetes.Interface, pod corev1.Pod) (map[string]*Mount, error) {
	families, err := kube.Scrape(ctx, client, &pod)
	if err != nil {
		return nil, err
	}
	mounts := map[string]*Mount{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			labels := metric.GetLabel()
			if !strings.HasPrefix(name, "belay_mount_") || len(labels) != 1 || labels[0].GetName() != "volume" {
				continue
			}
			mount := cmp.Or(mounts[labels[0].GetValue()], &Mount{})
			switch mounts[labels[0].GetValue()] = mount; name {
			case "belay_mount_restarts_total":
				mount.Restarts = int64(metric.GetCounter().GetValue())
			case "belay_mount_undurable_bytes":
				mount.UndurableBytes = int64(metric.GetGauge().GetValue())
			case "belay_mount_lost_files":
				mount.LostCount = int64(metric.GetGauge().GetValue())
			case "belay_mount_healthy":
				mount.healthy = metric.GetGauge().GetValue() == 1
			}
		}
	}
	return mounts, nil
}

func (s *survey) rows() []Row {
	places, placed := map[place]bool{}, map[string]bool{}
	for at := range s.attachments {
		places[at], placed[at.volume] = true, true
	}
	for at := range s.mounts {
		places[at], placed[at.volume] = true, true
	}
	for name, pv := range s.volumes {
		if !placed[name] && pv.Spec.CSI != nil && volume.IsDriver(pv.Spec.CSI.Driver) && pv.Status.Phase == corev1.VolumeBound {
			places[place{volume: name}] = true
		}
	}
	rows := []Row{}
	for at := range places {
		rows = append(rows, s.row(at))
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Node, b.Node))
	})
	return rows
}

func (s *survey) row(at place) Row {
	row := Row{Volume: at.volume, Node: at.node, MountPods: []string{}, Mount: s.mounts[at], State: cmp.Or(s.attachments[at], Unused)}
	hasDaemon := false
	if pv := s.volumes[at.volume]; pv != nil && pv.Spec.CSI != nil {
		id := volume.ID(pv.Spec.CSI.VolumeHandle)
		row.Driver, hasDaemon = pv.Spec.CSI.Driver, id.IsFUSE()
		if volume.IsDriver(row.Driver) {
			row.MountPods = append(row.MountPods, s.mountPods[place{string(id.Key()), at.node}]...)
		}
		if claim := pv.Spec.ClaimRef; claim != nil {
			row.Namespace, row.Claim = claim.Namespace, claim.Name
		}
	}
	switch {
	case row.State == Detaching:
	case row.Mount != nil && row.healthy:
		row.State = Serving
	case row.Mount != nil:
		row.State = Unhealthy
	case row.State == Attached && hasDaemon && s.answered[at.node]:
		row.State = NotMounted
	case row.State == Attached && hasDaemon:
		row.State = Unknown
	}
	return row
}
