package mountpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/belay-storage/belay/internal/kube"
)

// heldBackPoll is how soon a profile is tried again. What held it back may be a Secret or a quota, which are not watched.
const heldBackPoll = 15 * time.Second

func (c *Controller) reconcile(ctx context.Context, name recordName) (again time.Duration, err error) {
	r, pods, err := c.cached(name)
	if r == nil || err != nil {
		c.warnings.forget(name)
		c.rolls.verdicts.forget(name)
		c.rolls.secrets.noted.forget(name)
		return 0, err
	}
	var trouble warnings
	if t, settled := c.settled(ctx, r, pods); settled {
		again, trouble.stopped = t.again(), t.describeStop()
	} else {
		again, trouble, err = c.lockAndKeep(ctx, r)
	}
	if isRefusal(err) {
		trouble.stuck = err.Error()
	} else if len(pods) > 0 {
		trouble.stuck = pods[len(pods)-1].obstacle
	}
	c.warn(ctx, r, trouble)
	if r.Source.Secret != (SecretName{}) {
		again = soonest(again, secretPoll)
	}
	return again, err
}

// soonest takes zero for never.
func soonest(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// settled says, from the caches, whether there is nothing to do but to wait for a turn. If they are behind, news is on its way.
func (c *Controller) settled(ctx context.Context, r *record, pods []podState) (turn, bool) {
	object, found := kube.Cached[*unstructured.Unstructured](c.profileCache, r.Source.Profile)
	if !found || r.Roll != nil || !c.secretIsNoted(ctx, r) {
		return turn{}, false
	}
	d, err := daemonOf(object, r.Source)
	if err != nil {
		return turn{}, false
	}
	d.SecretStamp = r.Daemon.SecretStamp
	t := c.cachedTurn(r, pods, c.due(r, pods, d))
	return t, t.granted == changes{} && situation{now: now(), record: r, pods: pods, wanted: r.Daemon.revision()}.plan().idle()
}

func (c *Controller) lockAndKeep(ctx context.Context, cached *record) (again time.Duration, trouble warnings, err error) {
	unlock, err := c.locks.Lock(ctx, cached.Volume)
	if err != nil {
		return 0, trouble, err
	}
	defer unlock()
	stored, err := c.records.Get(ctx, string(cached.name()), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, trouble, nil
	} else if err != nil {
		return 0, trouble, fmt.Errorf("read the ConfigMap: %w", err)
	}
	r, err := parseRecord(stored)
	if err != nil || r.Daemon == nil {
		return 0, trouble, err
	}
	return c.keep(ctx, r)
}

// keep carries out a plan. The caller holds the volume's lock, and has read the record since it took it.
func (c *Controller) keep(ctx context.Context, r *record) (again time.Duration, trouble warnings, err error) {
	listed, err := c.podsOf(ctx, r.Volume)
	if err != nil {
		return 0, trouble, err
	}
	pods := observe(r, listed)
	// A Secret or a node that cannot be read must not keep a lost pod from being made again.
	unread := errors.Join(c.noteSecret(ctx, r), c.followRoll(ctx, r, pods))
	// A daemon that has worked is noted before a change takes its place in the record.
	if (situation{record: r, pods: pods}).proves() {
		r.Proven = r.Daemon
		if err := c.updateRecord(ctx, r); err != nil {
			return 0, trouble, err
		}
	}
	revised, err := c.revise(ctx, r)
	if err != nil {
		revised, trouble.heldBack, again = r.Daemon, err.Error(), heldBackPoll
	}
	due := c.due(r, pods, revised)
	if due.secret {
		if _, err := c.secretFor(ctx, r.Source, revised.Secret); err != nil {
			due.secret, trouble.secret = false, err.Error()
		} else if len(pods) >= mostPods && r.triesSecret() {
			due.secret, trouble.secret = false, fmt.Sprintf("it has %d mount pods already. The newest gets the Secret's latest values at its next try", len(pods))
		}
	}
	t, err := c.takeTurn(ctx, r, pods, due, revised)
	if err != nil {
		return 0, trouble, err
	}
	wanted := r.Daemon
	if r.Proven == nil {
		wanted = r.following(t.granted, revised)
	}
	s := situation{now: now(), record: r, pods: pods, wanted: wanted.revision()}
	if t.granted.relay {
		s.relayImage = c.config.Image
	}
	trouble.stopped, again = t.describeStop(), soonest(again, t.again())
	if r.Roll != nil {
		again = soonest(again, r.Roll.again())
	}
	next, err := c.carryOut(ctx, s, wanted)
	return soonest(next, again), trouble, errors.Join(err, unread)
}

func (c *Controller) carryOut(ctx context.Context, s situation, wanted *daemon) (again time.Duration, err error) {
	r := s.record
	if slices.ContainsFunc(s.pods, func(pod podState) bool { return pod.evicted }) {
		node, err := c.cluster.Client.CoreV1().Nodes().Get(ctx, r.Node, metav1.GetOptions{})
		if err != nil {
			return 0, fmt.Errorf("see whether the node %s is cordoned: %w", r.Node, err)
		}
		s.cordoned = node.Spec.Unschedulable
	}
	p := s.plan()
	if p.create == causeProfile && r.Proven != nil && wanted.SecretStamp != r.Proven.SecretStamp {
		p.create = causeSecret
	}
	if p.forgive {
		r.Tries = 0
	}
	switch {
	case p.create != "":
		r = r.next(wanted, s.pods, s.now)
		r.FellBack = p.create == causeFallback
		if err = c.updateRecord(ctx, r); err == nil {
			err = c.createPod(ctx, r, p.create)
		}
	case p.forgive:
		err = c.updateRecord(ctx, r)
	}
	for _, pod := range p.delete {
		err = errors.Join(err, c.deletePod(ctx, pod))
	}
	return p.again, err
}

// revise returns the daemon that the profile now describes, unless that could not take over the mount.
// The record is what lost pods are made from, so nothing enters it that is known not to work.
func (c *Controller) revise(ctx context.Context, r *record) (*daemon, error) {
	d, err := c.resolve(ctx, r.Source)
	if err != nil {
		return nil, err
	}
	d.SecretStamp = r.Daemon.SecretStamp
	cached := r.Proven != nil && r.Proven.CachePath != "" // A daemon that never worked has nothing to upload.
	switch {
	case d.revision() == r.Daemon.revision():
		return d, nil
	case cached && d.CachePath == "":
		return nil, fmt.Errorf("the FuseProfile %s no longer has a cache, which may hold files to upload: the change applies when the volume is next attached", r.Source.Profile)
	case cached && ownerOf(d.SecurityContext) != ownerOf(r.Proven.SecurityContext):
		return nil, fmt.Errorf("the FuseProfile %s has another user or group, who could not use the cache: the change applies when the volume is next attached", r.Source.Profile)
	}
	if _, err := c.secretFor(ctx, r.Source, d.Secret); err != nil {
		return nil, err
	}
	return d, c.tryPod(ctx, *r, d)
}
