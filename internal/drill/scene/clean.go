package scene

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/belay-storage/belay/internal/drill/wire"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
)

// ErrNotUndone says that a node may still be suffering from a drill.
var ErrNotUndone = errors.New("a fault is not undone")

// Leftover is the namespace of a drill.
type Leftover struct {
	Namespace, Run, Drill string
	// Faults are those that have not been undone, as in "power on n2".
	Faults []string
	// Alive says that its drill is still running.
	Alive bool
	beat  string
}

func isHome(namespace *corev1.Namespace) bool {
	run := namespace.Labels[Label]
	return run != "" && strings.HasPrefix(namespace.Name, wire.Prefix+run+"-") && namespace.Annotations[nameAnnotation] != ""
}

func (c Cluster) homes(ctx context.Context) (all []Leftover, err error) {
	list, err := c.Client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: Label})
	if err != nil {
		return nil, fmt.Errorf("list the drills' namespaces: %w", err)
	}
	for _, namespace := range list.Items {
		if !isHome(&namespace) {
			continue
		}
		l := Leftover{Namespace: namespace.Name, Run: namespace.Labels[Label], Drill: namespace.Annotations[nameAnnotation], beat: namespace.Annotations[beatAnnotation]}
		j, _ := readJournal(&namespace) // Clean will say so.
		for _, h := range j.Harms {
			l.Faults = append(l.Faults, fmt.Sprintf("%s (%s)", h.Kind, h.Node+h.Storage))
		}
		all = append(all, l)
	}
	return all, nil
}

// Leftovers lists the namespaces of one run or, if none is named, of all. For all, it waits a few seconds to see which are alive.
func (c Cluster) Leftovers(ctx context.Context, run string) ([]Leftover, error) {
	before, err := c.homes(ctx)
	if err != nil || run != "" || len(before) == 0 {
		return slices.DeleteFunc(before, func(l Leftover) bool { return l.Run != run }), err
	}
	select {
	case <-ctx.Done():
	case <-time.After(3 * beatEvery):
	}
	after, err := c.homes(ctx)
	for i, l := range after {
		after[i].Alive = !slices.ContainsFunc(before, func(old Leftover) bool { return old.Namespace == l.Namespace && old.beat == l.beat })
	}
	return after, err
}

// Clean undoes a drill's faults, and deletes its pods, its volumes and then its namespaces, without waiting
// for those to go. If it fails, the namespace stays and it can be run again.
func (c Cluster) Clean(ctx context.Context, name string, say func(line string)) error {
	namespaces := c.Client.CoreV1().Namespaces()
	var home *corev1.Namespace
	err := poll(ctx, c.Patience, func() (err error) {
		if home, err = namespaces.Get(ctx, name, metav1.GetOptions{}); err != nil {
			home = nil
		}
		return absent(err)
	})
	switch {
	case err != nil, home == nil:
		return err
	case !isHome(home):
		return fmt.Errorf("%s is not a drill's namespace", name)
	}
	if err := c.undoAll(ctx, home, say); err != nil {
		return fmt.Errorf("%w: %w", ErrNotUndone, err)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, CleaningLabel)
	if _, err := namespaces.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); absent(err) != nil {
		return err
	}
	own := []string{name}
	if annex, err := namespaces.Get(ctx, name+annexSuffix, metav1.GetOptions{}); apierrors.IsNotFound(err) || err == nil && annex.Labels[Label] == home.Labels[Label] {
		own = append(own, name+annexSuffix)
	} else if err != nil {
		return err
	}
	// The privileged pod goes with the rest, and so lets go of what it holds.
	if err := poll(ctx, c.Patience, func() error { return c.removePods(ctx, own) }); err != nil {
		return fmt.Errorf("remove the pods of %s: %w", name, err)
	}
	var stranger error
	removal := removal{Cluster: c, home: home, namespaces: own, began: time.Now()}
	err = poll(ctx, c.Patience, func() (err error) {
		if err = removal.step(ctx); errors.As(err, new(strangerError)) {
			stranger, err = err, nil
		}
		return err
	})
	if err := errors.Join(err, stranger); err != nil {
		return fmt.Errorf("remove the volumes of %s: %w", name, err)
	}
	if len(removal.kept) > 0 {
		say("these volumes are Retain, and stay because they were not seen to be empty: " + report.Enumerate(removal.kept))
	}
	for _, namespace := range slices.Backward(own) {
		if err := namespaces.Delete(ctx, namespace, metav1.DeleteOptions{}); absent(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

// Orphans names the volumes of drills whose namespaces are gone. Nothing says that those may be destroyed.
func (c Cluster) Orphans(ctx context.Context) (names []string, err error) {
	homes, err := c.homes(ctx)
	if err != nil {
		return nil, err
	}
	err = kube.EachVolume(ctx, c.Client, func(pv *corev1.PersistentVolume) {
		claim := pv.Spec.ClaimRef
		if claim != nil && strings.HasPrefix(claim.Namespace, wire.Prefix) && pv.Status.Phase == corev1.VolumeReleased &&
			!slices.ContainsFunc(homes, func(l Leftover) bool { return strings.HasPrefix(claim.Namespace, l.Namespace) }) {
			names = append(names, pv.Name)
		}
	})
	return names, err
}

// AwaitClean waits until a run has no namespace.
func (c Cluster) AwaitClean(ctx context.Context, run string) error {
	return poll(ctx, c.Patience, func() error {
		list, err := c.Client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: Label + "=" + run})
		if err != nil {
			return err
		}
		for _, namespace := range list.Items {
			if namespace.DeletionTimestamp != nil {
				return fmt.Errorf("the namespace %s is still Terminating", namespace.Name)
			}
		}
		return nil
	})
}

func (c Cluster) undoAll(ctx context.Context, home *corev1.Namespace, say func(line string)) (failures error) {
	j, err := readJournal(home)
	if err != nil {
		return err
	}
	for _, h := range slices.Backward(j.Harms) {
		if h.Kind == unlisted {
			say(fmt.Sprintf("the drill ended while its storage %s had no PersistentVolume: delete that at the provider", h.Storage))
			continue
		}
		say(fmt.Sprintf("undo: %s of %s", h.Kind, h.Node))
		// The node may have lost its label since, and a cloud may delete the Node of a machine that is off.
		err := fmt.Errorf("%q is not the name of a node", h.Node)
		if len(validation.IsDNS1123Subdomain(h.Node)) == 0 {
			err = c.undo(ctx, h)
		}
		if _, missing := c.Client.CoreV1().Nodes().Get(ctx, h.Node, metav1.GetOptions{}); err != nil && apierrors.IsNotFound(missing) {
			say(fmt.Sprintf("the cluster has no node %s any more: %v", h.Node, err))
			err = nil
		}
		if err == nil {
			err = absent(c.amend(ctx, home.Name, h, false))
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (c Cluster) removePods(ctx context.Context, namespaces []string) (err error) {
	for _, namespace := range namespaces {
		pods := c.Client.CoreV1().Pods(namespace)
		err = errors.Join(err, c.Client.AppsV1().StatefulSets(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		list, listErr := pods.List(ctx, metav1.ListOptions{})
		if listErr != nil {
			return listErr
		}
		for _, pod := range list.Items {
			if pod.DeletionTimestamp == nil {
				err = errors.Join(err, absent(pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})))
			}
		}
		if len(list.Items) > 0 {
			err = errors.Join(err, fmt.Errorf("%s is still there", list.Items[0].Name))
		}
	}
	return err
}
