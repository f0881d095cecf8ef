package mountpod

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// firstDelivery leaves time for an ordinary stage, at which kubelet brings the Secret.
	firstDelivery   = 2 * time.Second
	slowestDelivery = 15 * time.Second
	execTimeout     = 10 * time.Second
)

// secretFor returns the values of these keys, and no others.
func (c *Controller) secretFor(ctx context.Context, source Source, keys []inpod.SecretKey) (map[string][]byte, error) {
	if source.Secret == (SecretName{}) {
		if i := slices.IndexFunc(keys, func(key inpod.SecretKey) bool { return !key.Optional }); i >= 0 {
			return nil, invalid("the FuseProfile %s needs a Secret with the key %q, and the volume names none: "+
				"set nodeStageSecretRef, or csi.storage.k8s.io/node-stage-secret-name and -namespace in the StorageClass", source.Profile, keys[i].Key)
		}
		return nil, nil
	}
	secret, err := c.cluster.Client.CoreV1().Secrets(source.Secret.Namespace).Get(ctx, source.Secret.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, volume.Errorf(volume.Refused, "the volume's Secret %s does not exist: create it", source.Secret)
	} else if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", source.Secret, err)
	}
	values := map[string][]byte{}
	for _, key := range keys {
		switch value, found := secret.Data[key.Key]; {
		case !found && !key.Optional:
			return nil, volume.Errorf(volume.Refused, "the Secret %s lacks the key %q, which the FuseProfile %s needs: add it", source.Secret, key.Key, source.Profile)
		case key.Variable != "" && bytes.IndexByte(value, 0) >= 0:
			return nil, volume.Errorf(volume.Refused, "the key %q of the Secret %s has a NUL, which the variable %s cannot hold", key.Key, source.Secret, key.Variable)
		case found:
			values[key.Key] = value
		}
	}
	return values, nil
}

// secretKeys are those of either daemon that a pod of the record may have. One that is on trial must not hold up the other.
func (r *record) secretKeys() []inpod.SecretKey {
	if r.Proven == nil {
		return r.Daemon.Secret
	}
	keys := slices.Clone(r.Proven.Secret)
	for _, key := range r.Daemon.Secret {
		key.Optional = true
		keys = append(keys, key)
	}
	return keys
}

// triesSecret says that the record's daemon is for values that have yet to work. Each delivery brings its pod the latest.
func (r *record) triesSecret() bool {
	return r.Daemon.SecretStamp != 0 && (r.Proven == nil || r.Daemon.SecretStamp > r.Proven.SecretStamp)
}

// delivery is the schedule for one pod that is not Ready. It goes by this process's clock, and not by a node's.
type delivery struct {
	pod      types.UID
	due      time.Time
	interval time.Duration
}

// recipient returns the pod through which to reach a node that may have lost the Secret.
// One that is older than the pod that serves has no need of it.
func recipient(r *record, pods []podState) (podState, bool) {
	if r == nil || r.Source.Secret == (SecretName{}) || len(r.secretKeys()) == 0 {
		return podState{}, false
	}
	for _, pod := range slices.Backward(pods) {
		if pod.serves() {
			break
		} else if pod.relayRuns && !pod.ready {
			return pod, true
		}
	}
	return podState{}, false
}

// advance returns the next schedule, and whether to deliver now.
func (d delivery) advance(pod types.UID, now time.Time) (delivery, bool) {
	switch {
	case d.pod != pod:
		return delivery{pod: pod, due: now.Add(firstDelivery), interval: time.Second}, false
	case now.Before(d.due):
		return d, false
	}
	return delivery{pod: pod, due: now.Add(d.interval), interval: min(2*d.interval, slowestDelivery)}, true
}

// deliver takes no lock, because an exec on a silent node hangs.
func (c *Controller) deliver(ctx context.Context, name recordName) (again time.Duration, err error) {
	r, pods, _ := c.cached(name) // reconcile reports a damaged record.
	if pod, needed := recipient(r, pods); needed {
		before := c.deliveries.get(name)
		schedule, due := before.advance(pod.uid, time.Now())
		c.deliveries.set(name, schedule)
		// A pod for a changed Secret does nothing until it has that.
		if due || before.pod != pod.uid && r.Roll != nil && r.Daemon.SecretStamp != r.Proven.SecretStamp {
			c.send(ctx, r, pod)
		}
		again = max(time.Until(schedule.due), time.Millisecond)
	} else {
		c.deliveries.forget(name)
	}
	if c.askRelay(ctx, r, pods) {
		again = soonest(again, 2*rollPoll)
	}
	return again, nil
}

func (c *Controller) exec(ctx context.Context, pod podState, stdin []byte, command ...string) error {
	ctx, cancel := context.WithTimeout(ctx, execTimeout)
	defer cancel()
	return c.cluster.Exec(ctx, kube.Container{Namespace: c.config.Namespace, Pod: pod.name, Name: relayContainer}, stdin, command...)
}

func (c *Controller) send(ctx context.Context, r *record, pod podState) {
	values, err := c.secretFor(ctx, r.Source, r.secretKeys())
	// A key that only the old daemon needs may have left the Secret.
	if err != nil && r.Proven != nil && pod.revision == r.Daemon.revision() {
		values, err = c.secretFor(ctx, r.Source, r.Daemon.Secret)
	}
	if err != nil {
		c.tell(ctx, r, true, reasonSecretUnavailable, fmt.Sprintf("The volume %s cannot be mounted again on %s, because %s", r.Source.Name, r.Node, err))
		return
	}
	if err := c.exec(ctx, pod, encode(values), "belay", "serve", "secret"); err != nil {
		c.log.InfoContext(ctx, "the node has not taken the Secret yet", "pod", pod.name, "volume", r.Source.Name, "error", err)
		return
	}
	c.log.InfoContext(ctx, "offered the Secret to the node", "pod", pod.name, "volume", r.Source.Name)
}
