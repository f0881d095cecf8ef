package mountpod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/exec"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/kube"
)

const (
	// askEvery is how often a node is asked whether it has ended a mount that no pod has.
	askEvery = 3 * time.Second
	// wantedPoll finds a record whose claim or volume went before its pod did.
	wantedPoll = time.Minute
	// silencePatience is as long as Kubernetes waits for a node before it detaches by force.
	silencePatience = 6 * time.Minute
)

// answer is what a node says of a volume's mount.
type answer int

const (
	noAnswer answer = iota
	stillMounted
	unmounted
)

// leave detaches a shared volume that is no longer needed. A pod is gone long before its volume's uploads are,
// and until then a mount pod that crashes or is lost must come back. So the node is asked.
func (p *Placer) leave(ctx context.Context, name recordName) (again time.Duration, err error) {
	r := p.sharedRecord(name)
	if r == nil {
		p.silentSince.forget(name)
		return 0, nil
	} else if p.wanted(r) {
		p.silentSince.forget(name)
		return wantedPoll, nil
	}
	said, err := p.ask(ctx, r)
	switch {
	case err != nil:
		return 0, err
	case said == stillMounted:
		p.silentSince.forget(name)
		return askEvery, nil
	case said == noAnswer:
		if p.silentSince.get(name).IsZero() {
			p.silentSince.set(name, time.Now())
		}
		if time.Since(p.silentSince.get(name)) < silencePatience {
			return askEvery, nil
		}
		p.mounts.log.WarnContext(ctx, "no longer waiting for a node to say whether it has ended the mount", "volume", r.Source.Name, "node", r.Node)
	}
	// The caches may be behind. A pod of the volume's successor, though, waits for this record to go.
	if !p.superseded(r) {
		if awaited, err := p.mounts.hasConsumer(ctx, r); awaited || err != nil {
			return askEvery, err
		}
	}
	// A mount pod that does have the mount after all goes on serving.
	return 0, p.mounts.Detach(ctx, r.Volume, r.Node)
}

// wanted says, from the caches, that a pod on the record's node has its volume.
func (p *Placer) wanted(r *record) bool {
	pv, found := kube.Cached[*corev1.PersistentVolume](p.volumes, r.Source.Name)
	if !found || pv.Spec.ClaimRef == nil {
		return false
	}
	u := useOf(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name, r.Node)
	claim, _ := u.split()
	bound := p.sharedVolumeOf(claim)
	return bound != nil && bound.Name == pv.Name && len(p.podsBy(byUse, string(u))) > 0 && !p.superseded(r)
}

// superseded says that the record's PersistentVolume has been made again, and differs.
func (p *Placer) superseded(r *record) bool {
	pv, found := kube.Cached[*corev1.PersistentVolume](p.volumes, r.Source.Name)
	if !found {
		return false
	} else if !isShared(pv) {
		return true
	}
	a, err := sharedAttachment(pv, r.Node)
	return err != nil || a.Volume != r.Volume || !a.Source.equal(r.Source)
}

// ask goes through the relay of a mount pod, which shares the volume's folder with the node plugin.
func (p *Placer) ask(ctx context.Context, r *record) (answer, error) {
	_, pods, _ := p.mounts.cached(r.name())
	if slices.ContainsFunc(pods, func(pod podState) bool { return pod.ready }) {
		return stillMounted, nil
	}
	_, err := p.mounts.cluster.Client.CoreV1().Nodes().Get(ctx, r.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return unmounted, nil
	} else if err != nil {
		return noAnswer, fmt.Errorf("read the node %s: %w", r.Node, err)
	}
	for _, pod := range slices.Backward(pods) {
		if pod.relayRuns {
			return p.askThrough(ctx, pod), nil
		}
	}
	if r.neverRan(pods) {
		return unmounted, nil
	}
	return noAnswer, nil
}

// neverRan says that the only pod that was ever asked for has not started, so no daemon has.
// A pod that is gone may have served without anyone seeing it Ready, and the record may be older than the pods.
func (r *record) neverRan(pods []podState) bool {
	return r.Proven == nil && r.Tries == 1 && len(pods) == 1 && pods[0].generation == r.Generation && pods[0].life == unstarted
}

func (p *Placer) askThrough(ctx context.Context, pod podState) answer {
	err := p.mounts.exec(ctx, pod, nil, "belay", "serve", "unmounted")
	if exit, exited := errors.AsType[exec.ExitError](err); exited {
		switch exit.ExitStatus() {
		case inpod.ExitMounted:
			return stillMounted
		case inpod.ExitUnmounted:
			return unmounted
		}
	}
	p.mounts.log.InfoContext(ctx, "the node has not said whether it has ended the mount", "pod", pod.name, "error", err)
	return noAnswer
}
