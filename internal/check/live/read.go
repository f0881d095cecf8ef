// Package live reads a cluster for `belay check`, and holds the rules that only a cluster can show.
//
// It sends nothing but GET, and lists in pages. What it may not see it names, and a rule that
// needs it is silent. The lists are not of one instant, so rules allow a change time to finish.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/manifest"
)

const (
	pageSize = 500

	kindPolicy  manifest.Kind = "ValidatingAdmissionPolicy"
	kindBinding manifest.Kind = "ValidatingAdmissionPolicyBinding"
)

// Snapshot is what was read.
type Snapshot struct {
	Set *manifest.Set
	// Unseen has a sentence for each thing that could not be read.
	Unseen []string
	// Namespace is the only one that was read, or empty if all were.
	Namespace string
	// Elsewhere are the DaemonSets of other namespaces, if only one was read and they may be listed.
	Elsewhere []*appsv1.DaemonSet
	// Time is when the reading began.
	Time time.Time

	hidden map[manifest.Kind]bool
}

// Saw reports whether the objects of a kind were read.
func (s *Snapshot) Saw(kind manifest.Kind) bool { return !s.hidden[kind] }

// Reader reads one cluster.
type Reader struct {
	Client   kubernetes.Interface
	Metadata metadata.Interface
	// Namespace limits the reading to one, with the volumes of its claims.
	Namespace string
	// Fallback is the namespace to read if claims may not be listed in all.
	Fallback string
	// Knowledge tells which custom resources to read. With none, only the metadata of owners is.
	Knowledge *check.Knowledge
}

// page is a part of a list of any kind.
type page interface {
	runtime.Object
	metav1.ListInterface
}

type lister func(context.Context, metav1.ListOptions) (page, error)

func listing[L page](list func(context.Context, metav1.ListOptions) (L, error)) lister {
	return func(ctx context.Context, options metav1.ListOptions) (page, error) {
		return list(ctx, options)
	}
}

type resource struct {
	kind manifest.Kind
	list lister
	// without says what is missed if it is forbidden.
	without string
}

// resources puts what refers to an object before that object, so that none is missing only because it is new.
func (r Reader) resources(namespace string) []resource {
	const workloads = "their use of claims is not judged"
	core, apps, batch, storage := r.Client.CoreV1(), r.Client.AppsV1(), r.Client.BatchV1(), r.Client.StorageV1()
	admission := r.Client.AdmissionregistrationV1()
	return []resource{
		{manifest.KindAttachment, listing(storage.VolumeAttachments().List), "stuck and orphaned attachments are not found"},
		{manifest.KindPod, listing(core.Pods(namespace).List), "it is not known which volumes are in use, or where"},
		{manifest.KindReplicaSet, listing(apps.ReplicaSets(namespace).List), workloads},
		{manifest.KindReplicationController, listing(core.ReplicationControllers(namespace).List), workloads},
		{manifest.KindDeployment, listing(apps.Deployments(namespace).List), workloads},
		{manifest.KindStatefulSet, listing(apps.StatefulSets(namespace).List), workloads},
		{manifest.KindDaemonSet, listing(apps.DaemonSets(namespace).List), workloads},
		{manifest.KindJob, listing(batch.Jobs(namespace).List), workloads},
		{manifest.KindCronJob, listing(batch.CronJobs(namespace).List), workloads},
		{manifest.KindAutoscaler, listing(r.Client.AutoscalingV1().HorizontalPodAutoscalers(namespace).List), "workloads are judged at their present size"},
		{manifest.KindClaim, listing(core.PersistentVolumeClaims(namespace).List), "no claim is judged"},
		{manifest.KindVolume, listing(core.PersistentVolumes().List), "no volume is judged, and reclaim policies are guessed"},
		{manifest.KindClass, listing(storage.StorageClasses().List), "their drivers and trash settings are not known"},
		{manifest.KindDriver, listing(storage.CSIDrivers().List), "it is not known which drivers attach"},
		{manifest.KindNode, listing(core.Nodes().List), "volumes on dead nodes are not found"},
		{manifest.KindNamespace, r.namespaces(namespace), "their trash settings are not known"},
		{kindPolicy, listing(admission.ValidatingAdmissionPolicies().List), "the guard is taken to be absent"},
		{kindBinding, listing(admission.ValidatingAdmissionPolicyBindings().List), "the guard is taken to be absent"},
	}
}

// namespaces asks for one by name, which a tenant is more often allowed to.
func (r Reader) namespaces(only string) lister {
	client := r.Client.CoreV1().Namespaces()
	if only == "" {
		return listing(client.List)
	}
	return func(ctx context.Context, _ metav1.ListOptions) (page, error) {
		namespace, err := client.Get(ctx, only, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return &corev1.NamespaceList{Items: []corev1.Namespace{*namespace}}, nil
	}
}

// Read fails for any error but a refusal, and if it may see nothing that holds or uses data.
func (r Reader) Read(ctx context.Context) (*Snapshot, error) {
	s := &Snapshot{Set: &manifest.Set{}, Namespace: r.Namespace, Time: time.Now(), hidden: map[manifest.Kind]bool{}}
	if s.Namespace == "" && r.Fallback != "" {
		claims, probe := r.Client.CoreV1().PersistentVolumeClaims, metav1.ListOptions{Limit: 1}
		if _, err := claims("").List(ctx, probe); apierrors.IsForbidden(err) {
			if _, err := claims(r.Fallback).List(ctx, probe); err == nil {
				s.Namespace = r.Fallback
				s.Unseen = append(s.Unseen, "Not allowed to list claims in all namespaces, so only "+r.Fallback+" is checked.")
			}
		}
	}
	var objects []manifest.LiveObject
	for _, resource := range r.resources(s.Namespace) {
		found, err := readAll(ctx, resource.list, metav1.ListOptions{})
		switch {
		case apierrors.IsForbidden(err):
			s.hidden[resource.kind] = true
			s.Unseen = append(s.Unseen, fmt.Sprintf("Not allowed to list %s, so %s.", plural(resource.kind), resource.without))
		case apierrors.IsNotFound(err) && (resource.kind == kindPolicy || resource.kind == kindBinding):
			// Before Kubernetes 1.30 there are none.
		case err != nil:
			return nil, fmt.Errorf("read the cluster's %s: %w", plural(resource.kind), err)
		default:
			objects = append(objects, found...)
		}
	}
	if !s.Saw(manifest.KindClaim) && !s.Saw(manifest.KindVolume) && !s.Saw(manifest.KindPod) {
		return nil, errors.New("not allowed to list persistentvolumeclaims, persistentvolumes or pods, so nothing can be checked: give --namespace, or use an account that may")
	}
	s.add(objects)
	if err := r.readElsewhere(ctx, s); err != nil {
		return nil, err
	}
	if err := r.readGuard(ctx, s); err != nil {
		return nil, err
	}
	if err := r.readCustom(ctx, s); err != nil {
		return nil, err
	}
	return s, r.readOwners(ctx, s)
}

func plural(kind manifest.Kind) string {
	resource, _ := meta.UnsafeGuessKindToResource(corev1.SchemeGroupVersion.WithKind(string(kind)))
	return resource.Resource
}

func readAll(ctx context.Context, list lister, options metav1.ListOptions) ([]manifest.LiveObject, error) {
	var objects []manifest.LiveObject
	keep := func(item runtime.Object) error {
		o, ok := item.(manifest.LiveObject)
		if !ok {
			return fmt.Errorf("a list holds a %T", item)
		}
		// These two are most of an object's size.
		o.SetManagedFields(nil)
		delete(o.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
		objects = append(objects, o)
		return nil
	}
	var unreadable error
	options.Limit = pageSize
	err := kube.EachPage[page](ctx, list, options, func(p page) { unreadable = cmp.Or(unreadable, meta.EachListItem(p, keep)) })
	if err := cmp.Or(unreadable, err); err != nil {
		return nil, err
	}
	return objects, nil
}

// add leaves out the volumes and attachments of other namespaces, whose claims would seem to be gone.
func (s *Snapshot) add(objects []manifest.LiveObject) {
	ours := map[string]bool{}
	for _, o := range objects {
		if v, ok := o.(*corev1.PersistentVolume); ok && v.Spec.ClaimRef != nil && v.Spec.ClaimRef.Namespace == s.Namespace {
			ours[v.Name] = true
		} else if claim, ok := o.(*corev1.PersistentVolumeClaim); ok && claim.Spec.VolumeName != "" {
			ours[claim.Spec.VolumeName] = true
		}
	}
	for _, o := range objects {
		keep := true
		switch o := o.(type) {
		case *corev1.PersistentVolume:
			keep = ours[o.Name]
		case *storagev1.VolumeAttachment:
			keep = ours[volumeName(o)]
		}
		if keep || s.Namespace == "" {
			s.Set.Add(o)
		}
	}
}

// readElsewhere looks for the drivers' node plugins, which are seldom in the namespace that uses them. A tenant may
// not, and needs no warning of that: the advice to wrap a plugin that was not seen allows for its being wrapped.
func (r Reader) readElsewhere(ctx context.Context, s *Snapshot) error {
	if s.Namespace == "" {
		return nil
	}
	found, err := readAll(ctx, listing(r.Client.AppsV1().DaemonSets("").List), metav1.ListOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("look for the drivers' node plugins: %w", err)
	}
	for _, o := range found {
		if set, ok := o.(*appsv1.DaemonSet); ok && set.Namespace != s.Namespace {
			s.Elsewhere = append(s.Elsewhere, set)
		}
	}
	return nil
}

// readGuard finds the guard's Deployment, if it is outside the namespace that was read.
func (r Reader) readGuard(ctx context.Context, s *Snapshot) error {
	var namespace string
	if policy := s.Set.Get(manifest.Ref{Kind: kindPolicy, Name: hazard.TrashPolicy}); policy != nil {
		namespace = policy.Meta.Annotations[hazard.GuardNamespaceAnnotation]
	} else if !hasGuardPolicy(s.Set) {
		return nil
	}
	if namespace = cmp.Or(namespace, "belay-system"); s.Namespace == "" || s.Namespace == namespace {
		return nil
	}
	found, err := readAll(ctx, listing(r.Client.AppsV1().Deployments(namespace).List), metav1.ListOptions{LabelSelector: whatif.GuardLabels})
	if apierrors.IsForbidden(err) {
		s.Unseen = append(s.Unseen, "Not allowed to list deployments in "+namespace+", so the guard's webhooks and fence agent are taken to be absent.")
	} else if err != nil {
		return fmt.Errorf("look for the guard: %w", err)
	}
	for _, o := range found {
		s.Set.Add(o)
	}
	return nil
}

func hasGuardPolicy(set *manifest.Set) bool {
	for _, o := range set.All() {
		if o.Kind == kindPolicy && strings.HasPrefix(o.Name, "belay-") {
			return true
		}
	}
	return false
}
