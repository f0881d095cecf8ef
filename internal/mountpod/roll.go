package mountpod

import (
	"slices"
	"time"
)

// A roll moves a volume that works to a new pod, because something that many volumes share has changed.
// Rolls of one subject take turns by node. Whose turn it is and whether it has failed are in the records,
// so a new controller goes on where the last one was.

const (
	// labelRolling is on each record that has a roll.
	labelRolling = "belay.dev/rolling"
	// annotationRoll, as "skip" on a record, lets the other volumes go on whatever becomes of its roll. It ends with that roll.
	annotationRoll = "belay.dev/roll"

	// rollPoll is how often a turn is looked for in the caches.
	rollPoll = 2 * time.Second
	// rollPatience is how long a node may keep the turn.
	rollPatience = 5 * time.Minute
	// mostPods is how many of a record's pods may pile up through changes of its Secret, which a tenant can make.
	// Those that have failed stay until a newer one serves.
	mostPods = 5
)

// subject is what has changed, in words for a message.
type subject string

const relaySubject subject = "Belay's image"

func (s Source) profileSubject() subject { return subject("the FuseProfile " + s.Profile) }

func (s Source) secretSubject() subject { return subject("the Secret " + s.Secret.String()) }

// rollState is what a roll means for the others of its subjects.
type rollState string

const (
	// rollTrying makes those on other nodes wait.
	rollTrying rollState = "trying"
	// rollFailed stops them all, until this one works.
	rollFailed rollState = "failed"
	// rollPassedOver lets them go on, because this node is dead or slow. It still goes on itself.
	rollPassedOver rollState = "passed-over"
)

// roll is in a record from the moment that its new pod is asked for, until that serves.
type roll struct {
	Subjects []subject `json:"subjects"`
	Began    time.Time `json:"began"`
	State    rollState `json:"state"`
	// After is the generation of the last pod from before the roll.
	After int64 `json:"after"`
	// RelayImage is the one that the new pod is for, if the relay is to change.
	RelayImage string `json:"relayImage,omitempty"`
}

// again is when to look at the roll without being prompted. Nodes are not watched.
func (r *roll) again() time.Duration {
	if r.State == rollTrying {
		return 2 * rollPoll
	}
	return heldBackPoll
}

// changes says which of its subjects a volume is behind, or may follow.
type changes struct{ profile, secret, relay bool }

func (c changes) subjects(source Source) (all []subject) {
	if c.profile {
		all = append(all, source.profileSubject())
	}
	if c.secret {
		all = append(all, source.secretSubject())
	}
	if c.relay {
		all = append(all, relaySubject)
	}
	return all
}

// turn is what the rolls of other records leave to one.
type turn struct {
	granted changes
	// waits says that another node has the turn.
	waits bool
	// stoppedBy is a record whose failure holds a change back, or nil.
	stoppedBy *record
}

// again is when to look for the turn again, or 0.
func (t turn) again() time.Duration {
	switch {
	case t.waits:
		return rollPoll
	case t.stoppedBy != nil:
		return heldBackPoll
	}
	return 0
}

// turnOf decides which of its due changes a record may follow now. serves says that its volume has a pod that works.
func turnOf(r *record, due changes, serves bool, rolling []*record) (t turn) {
	// With nothing to lose, or with a failure that any change may be the cure for, there is nothing to wait for.
	if r.Proven == nil || r.Roll != nil && r.Roll.State == rollFailed {
		return turn{granted: due}
	}
	free := func(isDue bool, s subject, urgent bool) bool {
		if !isDue || r.Roll != nil && r.Roll.State == rollTrying && slices.Contains(r.Roll.Subjects, s) {
			return isDue
		}
		var busy bool
		for _, other := range rolling {
			switch {
			case other.name() == r.name(), !other.holds(s):
			case other.Roll.State == rollFailed:
				t.stoppedBy = other
				return false
			case other.Node != r.Node && !urgent:
				busy = true
			}
		}
		t.waits = t.waits || busy
		return !busy
	}
	// A daemon that has to start anyway does not get a key that may be revoked by now.
	t.granted = changes{
		profile: free(due.profile, r.Source.profileSubject(), false),
		secret:  free(due.secret, r.Source.secretSubject(), !serves),
		relay:   free(due.relay, relaySubject, false),
	}
	// Changes that were made together may work only together.
	if t.waits && serves {
		t.granted = changes{}
	}
	return t
}

// holds says that the record's roll bears on the others of a subject.
func (r *record) holds(s subject) bool {
	return r.Roll != nil && r.Roll.State != rollPassedOver && slices.Contains(r.Roll.Subjects, s) &&
		(r.stored == nil || r.stored.Annotations[annotationRoll] != "skip")
}

// beginRoll returns the record's roll once it follows these changes too. They get a fresh trial.
func (r *record) beginRoll(granted changes, relayImage string, now time.Time) *roll {
	next := &roll{Subjects: granted.subjects(r.Source), Began: now, State: rollTrying, After: r.Generation}
	if r.Roll != nil && r.Roll.State == rollFailed {
		// If it fails again, that says nothing of another subject. So one tenant's wrong key stops no profile.
		next.Subjects = nil
	}
	if r.Roll != nil {
		next.Subjects, next.RelayImage = append(next.Subjects, r.Roll.Subjects...), r.Roll.RelayImage
	}
	if granted.relay {
		next.RelayImage = relayImage
	}
	slices.Sort(next.Subjects)
	next.Subjects = slices.Compact(next.Subjects)
	return next
}

// verdict is what the relay of a new pod last said of its daemon.
type verdict struct {
	pod string
	// failure is empty if the daemon has not had its turn, as while the old one saves.
	failure string
}

// trialPod returns the latest pod of the record's roll, or zero if there is none.
func (r *record) trialPod(pods []podState) podState {
	for _, pod := range slices.Backward(pods) {
		if pod.generation > r.Roll.After && pod.revision == r.Daemon.revision() {
			return pod
		}
	}
	return podState{}
}

// judgeRoll returns the next state of the record's roll and, with rollFailed or rollPassedOver, the reason.
func (s situation) judgeRoll(nodeAnswers bool, said verdict) (next rollState, reason string) {
	current := s.record.Roll
	trial := s.record.trialPod(s.pods)
	heard, late := said.pod == trial.name && trial.name != "", s.now.Sub(current.Began) >= rollPatience
	switch {
	case current.State == rollFailed:
		return rollFailed, ""
	case !nodeAnswers:
		return rollPassedOver, "its node does not answer"
	case heard && said.failure != "":
		return rollFailed, said.failure
	case trial.life == crashing:
		return rollFailed, "a container of its new mount pod keeps crashing"
	case trial.obstacle != "" && trial.life != ended: // One that has ended was turned away by its node.
		return rollFailed, trial.obstacle
	case !late || current.State == rollPassedOver:
		return current.State, ""
	case trial.life == running && !heard:
		return rollFailed, "its new mount pod is not Ready after " + rollPatience.String() + ", and cannot be asked why"
	}
	return rollPassedOver, "its new mount pod has not taken over in " + rollPatience.String()
}

// rolled says that the pod which the record's roll was for has the mount.
func (s situation) rolled() bool {
	newest := s.newest()
	return newest.serves() && newest.revision == s.record.Daemon.revision() &&
		(s.record.Roll.RelayImage == "" || newest.generation > s.record.Roll.After)
}
