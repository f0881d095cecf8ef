package sentinel

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/report"
)

// repeatEvery keeps an Event from expiring while its cause lasts.
const repeatEvery = 20 * time.Minute

// problemKind is a label of the metrics.
type problemKind string

const (
	severed    problemKind = "severed"
	hung       problemKind = "hung"
	failing    problemKind = "failing"
	readOnly   problemKind = "read-only"
	missing    problemKind = "missing"
	twoWriters problemKind = "two-writers"
	revived    problemKind = "revived"
	// unanswered is no problem: it says that the round could not tell, so what was known stands.
	unanswered problemKind = "unanswered"
)

// reason is that of an Event.
type reason string

const (
	reasonRecovered   reason = "MountRecovered"
	reasonEvicted     reason = "EvictedToHeal"
	reasonHealBlocked reason = "HealBlocked"
	reasonStopped     reason = "RevivedPodStopped"
)

func reasons() map[problemKind]reason {
	return map[problemKind]reason{
		severed: "MountSevered", hung: "MountHung", failing: "MountFailing", readOnly: "MountReadOnly",
		missing: "MountMissing", twoWriters: "TwoWriters", revived: "PodRevived",
	}
}

// finding is what one round saw.
type finding struct {
	kind problemKind
	// pod has only its UID if nothing else is known of it.
	pod     corev1.ObjectReference
	volume  string
	message string
	// also are the other objects that get the Event.
	also []*corev1.ObjectReference
	// curable says that a new pod would get a working mount, and that nothing is lost by making one.
	curable bool
	// sandbox is a revived pod's.
	sandbox *sandbox
}

type problemKey struct {
	kind   problemKind
	pod    types.UID
	volume string
}

// problem is a finding over the rounds.
type problem struct {
	finding
	// told is zero until a second round has seen it, and fresh says that the last one did.
	told  time.Time
	fresh bool
	// blocked is the last reason given for not healing it.
	blocked string
}

func (p *problem) actionable() bool { return p.fresh && !p.told.IsZero() }

// record reports what two rounds have seen, and says whether anything was seen for the first time.
func (s *Sentinel) record(found []finding, now scene) (unsure bool) {
	current, unknown := map[problemKey]finding{}, map[problemKey]bool{}
	for _, f := range found {
		key := problemKey{kind: f.kind, pod: f.pod.UID, volume: f.volume}
		if earlier, twice := current[key]; f.kind == unanswered {
			unknown[key] = true
		} else if !twice || earlier.curable {
			current[key] = f
		}
	}
	for key, p := range s.problems {
		_, p.fresh = current[key]
		if p.fresh || unknown[problemKey{kind: unanswered, pod: key.pod, volume: key.volume}] {
			continue
		}
		delete(s.problems, key)
		s.metrics.problem.Delete(p.labels())
		if pod := now.pods[key.pod]; !p.told.IsZero() && pod != nil && pod.DeletionTimestamp == nil && now.runs(pod) {
			s.tell(reasonRecovered, "The volume "+p.volume+" no longer has the problem "+string(p.kind)+".", &p.pod)
		}
	}
	for key, f := range current {
		p := s.problems[key]
		if p == nil {
			s.problems[key], unsure = &problem{finding: f}, true
			continue
		}
		if p.finding = f; p.told.IsZero() {
			s.metrics.found.WithLabelValues(string(f.kind)).Inc()
		}
		s.metrics.problem.With(p.labels()).Set(1)
		if time.Since(p.told) >= repeatEvery {
			p.told = time.Now()
			s.tell(reasons()[f.kind], f.message, append(f.also, &f.pod)...)
		}
	}
	return unsure
}

func (p *problem) labels() prometheus.Labels {
	return prometheus.Labels{"problem": string(p.kind), "namespace": p.pod.Namespace, "pod": p.pod.Name, "uid": string(p.pod.UID), "volume": report.Printable(p.volume)}
}

func (s *Sentinel) tell(why reason, message string, about ...*corev1.ObjectReference) {
	kind, last := corev1.EventTypeWarning, about[len(about)-1]
	if why == reasonRecovered {
		kind = corev1.EventTypeNormal
	}
	message = report.Printable(message)
	s.log.Info("event", "reason", why, "namespace", last.Namespace, "pod", last.Name, "message", message)
	for _, object := range about {
		if object.Name != "" {
			s.events.Event(object, kind, string(why), message)
		}
	}
}

// nodeReference has the name for a UID, as in kubelet's own Events.
func (s *Sentinel) nodeReference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: s.Node, UID: types.UID(s.Node)}
}
