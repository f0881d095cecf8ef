// Package live wraps and unwraps a DaemonSet in a cluster: it finds whose mounts that will sever, changes
// the DaemonSet, and sees the rollout through.
//
// All that it needs in order to go on is in the DaemonSet and its pods, so it can be interrupted at
// any point and run again. An interruption never lets more pods be replaced than were agreed to.
package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

// Target is a DaemonSet in a cluster, and how to go about changing it.
type Target struct {
	Client          kubernetes.Interface
	Namespace, Name string
	// BelayNamespace has the holder. If it is empty, that is the guard's, or the usual one.
	BelayNamespace string
	// OnDrain replaces a plugin's pod only once that severs nothing.
	OnDrain bool
	// Timeout is how long a rollout may go without progress, apart from waiting for a drain.
	Timeout time.Duration
	// Poll is the time between two looks at the pods.
	Poll time.Duration
	// Progress is told what happens.
	Progress io.Writer
}

func (t Target) String() string { return "daemonset/" + t.Name + " in " + t.Namespace }

func (t Target) say(format string, args ...any) {
	fmt.Fprintln(t.Progress, report.Printable(fmt.Sprintf(format, args...)))
}

// Plan is a wrap or an unwrap that has been worked out, and has changed nothing yet.
type Plan struct {
	Target
	Plugin wrap.Plugin
	// Changes says whether the pod template changes.
	Changes bool
	// Severed are the pods whose mounts end when the plugin's present pods do.
	Severed []User
	// Unattended says that the DaemonSet's strategy replaces no pod, and that Run will not either.
	Unattended bool
	// Notes are for the person to read first.
	Notes []string

	// wraps is false for an unwrap.
	wraps  bool
	before *appsv1.DaemonSet
	// change makes the DaemonSet as it is to be, from whichever version of it is the latest.
	change func(*appsv1.DaemonSet) error
	// guarded says that admission will keep the wrap.
	guarded bool
	// wrapperRan says that some pod was wrapped before, and so may have kept mounts.
	wrapperRan bool
	// drivers are the names that the plugin's volumes have. None means that they are not known.
	drivers []string
}

// PlanWrap works out a wrap. Belay's image and folder are the holder's, unless the options have others.
func (t Target) PlanWrap(ctx context.Context, options wrap.Options) (*Plan, error) {
	set, err := t.get(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plan{Target: t, wraps: true, before: set}
	// Why a driver cannot be wrapped comes first: installing Belay would not help.
	if _, p.Plugin, err = wrap.Wrap(&set.Spec.Template, t.Name, options); err != nil {
		return nil, fmt.Errorf("%s cannot be wrapped, and nothing was changed: %w", t, err)
	}
	if err := p.followHolder(ctx, &options); err != nil {
		return nil, err
	}
	p.change = func(set *appsv1.DaemonSet) error {
		template, _, err := wrap.Wrap(&set.Spec.Template, t.Name, options)
		if err == nil {
			set.Spec.Template = *template
			metav1.SetMetaDataLabel(&set.ObjectMeta, volume.WrapLabel, wrap.On)
		}
		return err
	}
	if err := p.survey(ctx); err != nil {
		return nil, err
	}
	return p, p.checkReach(ctx)
}

// PlanUnwrap works out an unwrap.
func (t Target) PlanUnwrap(ctx context.Context) (*Plan, error) {
	set, err := t.get(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plan{Target: t, before: set, change: unwrap, Plugin: wrap.Describe(&set.Spec.Template, t.Name)}
	return p, p.survey(ctx)
}

// unwrap also tells admission that this is meant.
func unwrap(set *appsv1.DaemonSet) error {
	original, err := wrap.UnwrapDaemonSet(set)
	if err != nil {
		return err
	}
	if wrap.Labelled(set.ObjectMeta) || wrap.Labelled(set.Spec.Template.ObjectMeta) {
		metav1.SetMetaDataLabel(&original.ObjectMeta, volume.WrapLabel, wrap.Off)
	}
	*set = *original
	return nil
}

func (t Target) get(ctx context.Context) (*appsv1.DaemonSet, error) {
	set, err := t.Client.AppsV1().DaemonSets(t.Namespace).Get(ctx, t.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t, err)
	}
	return set, nil
}

// survey finds what the change would do.
func (p *Plan) survey(ctx context.Context) error {
	after := p.before.DeepCopy()
	if err := p.change(after); err != nil {
		return fmt.Errorf("nothing was changed in %s: %w", p.Target, err)
	}
	p.Changes = !equality.Semantic.DeepEqual(p.before.Spec.Template, after.Spec.Template)
	own, err := ownStrategy(p.before)
	if err != nil {
		return err
	}
	p.Unattended = !p.OnDrain && own.Type == appsv1.OnDeleteDaemonSetStrategyType
	pods, err := p.pods(ctx, p.before)
	if err != nil {
		return err
	}
	var nodes []string
	for _, pod := range pods {
		p.wrapperRan = p.wrapperRan || wrap.Runs(&pod.Spec)
		if (p.Changes || !p.isCurrent(pod, after) || (isHeld(p.before) && hasOutdated(p.before))) && p.severs(pod) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	if err := p.findDrivers(ctx, nodes); err != nil {
		return err
	}
	p.Severed, err = p.users(ctx, nodes)
	return err
}

// severs says whether replacing a plugin's pod ends its mounts. They pass only from one wrapper to another.
func (p *Plan) severs(pod *corev1.Pod) bool { return !p.wraps || !wrap.Runs(&pod.Spec) }

// isCurrent says whether a pod is wrapped, or not, just as the DaemonSet is.
func (p *Plan) isCurrent(pod *corev1.Pod, set *appsv1.DaemonSet) bool {
	if !p.wraps {
		return !wrap.Touched(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
	}
	return wrap.Runs(&pod.Spec) && pod.Annotations[wrap.RecordAnnotation] == set.Spec.Template.Annotations[wrap.RecordAnnotation]
}

// pods returns the DaemonSet's pods.
func (t Target) pods(ctx context.Context, set *appsv1.DaemonSet) ([]*corev1.Pod, error) {
	list, err := t.Client.CoreV1().Pods(t.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return nil, fmt.Errorf("list the pods of %s: %w", t, err)
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if metav1.IsControlledBy(&list.Items[i], set) {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods, nil
}

// checkReach tells of the volumes whose daemons are outside the plugin's container, and refuses if that is all of them.
func (p *Plan) checkReach(ctx context.Context) error {
	if !p.Plugin.SystemdForGeeseFS {
		return nil
	}
	var outside []string
	within := 0
	judge := func(name string, attributes map[string]string) {
		if p.Plugin.OutOfReach(attributes) {
			outside = append(outside, name)
		} else {
			within++
		}
	}
	classes, err := p.Client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the storage classes: %w", err)
	}
	for _, class := range classes.Items {
		if slices.Contains(p.Plugin.Names, class.Provisioner) {
			judge("storageclass/"+class.Name, class.Parameters)
		}
	}
	err = p.eachVolume(ctx, func(pv *corev1.PersistentVolume) {
		if slices.Contains(p.Plugin.Names, pv.Spec.CSI.Driver) {
			judge("pv/"+pv.Name, pv.Spec.CSI.VolumeAttributes)
		}
	})
	switch {
	case err != nil:
		return err
	case within == 0 && len(outside) > 0 && !wrap.Touched(&p.before.Spec.Template):
		return errors.New("a wrap would keep none of the volumes, so nothing was changed: " + wrap.SystemdNote +
			". Add that option to a class, or use the mounter rclone or s3fs. These have neither: " + report.Enumerate(outside))
	case len(outside) > 0:
		p.Notes = append(p.Notes, wrap.SystemdNote+". These stay out of reach: "+report.Enumerate(outside))
	case within == 0:
		p.Notes = append(p.Notes, wrap.SystemdNote)
	}
	return nil
}
