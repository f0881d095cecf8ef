package live

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/wrap"
)

const (
	// steadyLooks is how many times in a row a pod must be seen ready. One with no probe is ready between its crashes.
	steadyLooks = 4
	// drainPolls stretches the time between two looks while nothing happens but waiting for a drain.
	drainPolls = 5
)

// startError is a rollout that stopped because a new pod does not run.
type startError struct {
	why string
	// pod is nil if none could be made.
	pod *corev1.Pod
}

func (e *startError) Error() string { return e.why }

// Run changes the DaemonSet and waits until its pods are replaced. A wrap is tried on one node first,
// and if that pod cannot start, what was there is put back.
func (p *Plan) Run(ctx context.Context) error {
	r := p.newRollout(ctx)
	r.trial = p.wraps && !p.OnDrain && !p.Unattended && (p.Changes || isHeld(p.before))
	err := r.run(ctx)
	failure, cannotStart := errors.AsType[*startError](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted: run the same command again to go on")
	case !cannotStart:
		return err
	case !p.wraps || r.anySteady() || (p.wrapperRan && !p.Changes):
		return fmt.Errorf("the rollout has stopped, because %w\nMend that, and run the same command again", err)
	}
	p.say("The first wrapped pod cannot start, so the DaemonSet is put back as it was.")
	err = p.putBack(ctx, r.applied, failure.pod)
	if _, cannotStart := errors.AsType[*startError](err); cannotStart {
		return fmt.Errorf("%w\nThe original is back, and cannot start either: %w", failure, err)
	} else if err != nil {
		return fmt.Errorf("%w\nPutting the original back failed too: %w\nRun `belay unwrap -n %s daemonset/%s`", failure, err, p.Namespace, p.Name)
	}
	return fmt.Errorf("%w\nThe original is back", failure)
}

func (p *Plan) putBack(ctx context.Context, applied *appsv1.DaemonSet, failed *corev1.Pod) error {
	back := *p
	back.wraps, back.change, back.OnDrain, back.Unattended = false, unwrap, false, false
	// An unwrap would sever what earlier wrappers keep.
	if p.wrapperRan {
		back.wraps, back.change = true, func(set *appsv1.DaemonSet) error {
			if !equality.Semantic.DeepEqual(set.Spec.Template, applied.Spec.Template) {
				return errors.New("someone else has changed it meanwhile")
			}
			set.Spec.Template = p.before.Spec.Template
			return nil
		}
	}
	r := back.newRollout(ctx)
	r.failed, r.onlyNew = failed, true
	// A wrap that was under way has pods left that nobody has agreed to replace.
	if r.keepHeld = p.OnDrain && isHeld(p.before); r.keepHeld {
		p.say("Its update strategy stays OnDelete until a wrap or an unwrap has finished.")
	}
	return r.run(ctx)
}

// rollout is one run of a plan.
type rollout struct {
	*Plan
	applied *appsv1.DaemonSet
	// trial holds the rollout until one new pod is steady. Kubernetes would go on at a pod's first moment of readiness.
	trial bool
	// failed is a pod to delete once the controller has seen the change.
	failed *corev1.Pod
	// keepHeld leaves the strategy at OnDelete. onlyNew waits for no old pod to be replaced.
	keepHeld, onlyNew bool
	// readyLooks counts for each new pod how many times in a row it was ready.
	readyLooks   map[types.UID]int
	failuresSeen map[string]int32
	lastProgress time.Time
	lastStatus   string
}

func (p *Plan) newRollout(ctx context.Context) *rollout {
	return &rollout{Plan: p, readyLooks: map[types.UID]int{}, failuresSeen: p.creationFailures(ctx, p.before), lastProgress: time.Now()}
}

func (r *rollout) anySteady() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.readyLooks)), func(looks int) bool { return looks >= steadyLooks })
}

func (r *rollout) run(ctx context.Context) (err error) {
	strategy := releaseRollout
	if r.OnDrain || r.trial || r.keepHeld {
		strategy = holdRollout
	}
	if r.applied, err = r.update(ctx, r.change, strategy); err != nil {
		return err
	}
	if wrap.Runs(&r.applied.Spec.Template.Spec) != r.wraps && !r.onlyNew {
		return fmt.Errorf("an admission webhook has undone the change to %s", r.Target)
	}
	if _, err := r.update(ctx, removeLabel); err != nil || r.Unattended {
		return err
	}
	for {
		done, wait, err := r.look(ctx)
		if err != nil {
			return err
		} else if done {
			break
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
	if r.OnDrain {
		_, err = r.update(ctx, r.releaseIfUnchanged)
	}
	return err
}

// releaseIfUnchanged ends a held rollout, unless that would start another that nobody has agreed to.
func (r *rollout) releaseIfUnchanged(set *appsv1.DaemonSet) error {
	if wrap.Runs(&set.Spec.Template.Spec) != r.wraps {
		return errors.New("someone else has changed it meanwhile: run the same command again")
	}
	return releaseRollout(set)
}

// look takes the rollout one step further.
func (r *rollout) look(ctx context.Context) (done bool, wait time.Duration, err error) {
	set, err := r.get(ctx)
	if err != nil {
		return false, 0, err
	}
	// Until then the controller would make a pod of the old template.
	if set.Status.ObservedGeneration < set.Generation {
		return false, r.Poll, r.checkTime(ctx, nil)
	}
	if r.failed != nil {
		failed := r.failed
		r.failed = nil
		return false, r.Poll, r.remove(ctx, failed)
	}
	pods, err := r.pods(ctx, set)
	if err != nil {
		return false, 0, err
	}
	now, desired := r.sort(pods, set), int(set.Status.DesiredNumberScheduled)
	// A pod that has just become ready may be keeping mounts, so a failure is judged only once that is known.
	if !slices.ContainsFunc(now.starting, isReady) {
		if err := r.checkStart(ctx, set, now.starting, len(pods) < desired); err != nil {
			return false, 0, err
		}
	}
	busy := now.leaving > 0 || len(now.starting) > 0 || len(pods) < desired
	// Kubernetes replaces these as soon as the strategy lets it, which severs mounts unless both pods are wrapped.
	rolling := hasOutdated(set) && (set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType || (r.OnDrain && !r.wraps))
	if rolling && r.OnDrain && !busy && len(now.old) == 0 {
		if now.old, err = r.outdated(ctx, set, pods); err != nil {
			return false, 0, err
		}
	}
	switch {
	case r.trial && (now.steady > 0 || (!busy && len(now.old) == 0)):
		r.trial = false
		_, err = r.update(ctx, r.releaseIfUnchanged)
		return false, r.Poll, err
	case !busy && !rolling && (len(now.old) == 0 || r.onlyNew):
		return true, 0, nil
	case !busy && (r.OnDrain || r.trial) && len(now.old) > 0:
		wait, err = r.replaceOne(ctx, now.old)
		return false, wait, err
	}
	r.status("Replaced and ready: %d of %s.", now.steady, report.Counted(desired, "pod"))
	return false, r.Poll, r.checkTime(ctx, now.starting)
}

func hasOutdated(set *appsv1.DaemonSet) bool {
	return set.Status.UpdatedNumberScheduled < set.Status.DesiredNumberScheduled
}

// outdated returns the pods that were not made from the latest template, as after an upgrade of the driver.
func (r *rollout) outdated(ctx context.Context, set *appsv1.DaemonSet, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	revisions, err := r.Client.AppsV1().ControllerRevisions(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return nil, fmt.Errorf("list the revisions of %s: %w", r.Target, err)
	}
	var latest appsv1.ControllerRevision
	for _, revision := range revisions.Items {
		if metav1.IsControlledBy(&revision, set) && revision.Revision > latest.Revision {
			latest = revision
		}
	}
	const hash = appsv1.ControllerRevisionHashLabelKey
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[hash] == latest.Labels[hash] }), nil
}

// standing is the DaemonSet's pods by how far they are.
type standing struct {
	old, starting   []*corev1.Pod
	steady, leaving int
}

func (r *rollout) sort(pods []*corev1.Pod, set *appsv1.DaemonSet) (now standing) {
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil:
			now.leaving++
		case !r.isCurrent(pod, set) && isReady(pod):
			// These go first, since one that is not ready may be on a node that is down.
			now.old = slices.Insert(now.old, 0, pod)
		case !r.isCurrent(pod, set):
			now.old = append(now.old, pod)
		case r.isSteady(pod):
			now.steady++
		default:
			now.starting = append(now.starting, pod)
		}
	}
	return now
}

// checkStart returns a *startError if a new pod will not run, or if one that is missing is being refused.
func (r *rollout) checkStart(ctx context.Context, set *appsv1.DaemonSet, starting []*corev1.Pod, missing bool) error {
	for _, pod := range starting {
		if why := r.cannotStart(ctx, pod); why != "" {
			return &startError{why, pod}
		}
	}
	if missing {
		for message, count := range r.creationFailures(ctx, set) {
			if count > r.failuresSeen[message] {
				return &startError{why: "its pod is refused: " + message}
			}
		}
	}
	return nil
}

func (r *rollout) isSteady(pod *corev1.Pod) bool {
	if !isReady(pod) {
		r.readyLooks[pod.UID] = 0
		return false
	}
	r.readyLooks[pod.UID]++
	return r.readyLooks[pod.UID] >= steadyLooks
}

// replaceOne deletes an old pod whose end severs nothing. If there is none, a trial takes another, as was agreed.
func (r *rollout) replaceOne(ctx context.Context, old []*corev1.Pod) (wait time.Duration, err error) {
	r.lastProgress = time.Now()
	var nodes, waitedFor []string
	for _, pod := range old {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	users, err := r.users(ctx, nodes)
	if err != nil {
		return 0, err
	}
	for _, pod := range old {
		if !r.severs(pod) || !slices.ContainsFunc(users, func(u User) bool { return u.Node == pod.Spec.NodeName }) {
			r.status("Replacing the plugin's pod on %s.", pod.Spec.NodeName)
			return r.Poll, r.remove(ctx, pod)
		}
		waitedFor = append(waitedFor, pod.Spec.NodeName)
	}
	if r.trial {
		r.status("Replacing the plugin's pod on %s.", old[0].Spec.NodeName)
		return r.Poll, r.remove(ctx, old[0])
	}
	slices.Sort(waitedFor)
	r.status("Waiting until no pod has a volume of the driver on %s. Drain them one by one, as with `kubectl drain --ignore-daemonsets`.", report.Enumerate(waitedFor))
	return drainPolls * r.Poll, nil
}

func (r *rollout) remove(ctx context.Context, pod *corev1.Pod) error {
	err := r.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete the pod %s: %w", pod.Name, err)
	}
	return nil
}

// status says how things stand, if that is news. News is progress.
func (r *rollout) status(format string, args ...any) {
	if status := fmt.Sprintf(format, args...); status != r.lastStatus {
		r.lastStatus, r.lastProgress = status, time.Now()
		r.say("%s", status)
	}
}

func (r *rollout) checkTime(ctx context.Context, starting []*corev1.Pod) error {
	if time.Since(r.lastProgress) < r.Timeout {
		return nil
	}
	if len(starting) == 0 {
		return fmt.Errorf("the rollout has made no progress for %s: look for an old pod that does not end, or a node that is down, and run the same command again", r.Timeout)
	}
	pod := starting[0]
	why := append([]string{fmt.Sprintf("the pod %s is not ready after %s", pod.Name, r.Timeout)}, slices.Sorted(maps.Keys(r.warnings(ctx, pod.UID, "")))...)
	return &startError{strings.Join(why, "\n"), pod}
}
