package mountpod

import (
	"slices"
	"time"
)

const (
	// maxCrashing is how many pods may run side by side before a crash is left to kubelet's own restarts.
	maxCrashing = 3
	// maxBackoff is below the default of giveUp, so that callers can outwait it.
	maxBackoff = 30 * time.Second
	// cordonPoll is how soon the end of a cordon is noticed. Nodes are not watched.
	cordonPoll = 2 * time.Second
)

// cause is why a pod is made.
type cause string

const (
	causeAttached cause = "attached"
	causeLost     cause = "lost"
	causeCrashing cause = "crashing"
	causeProfile  cause = "profile"
	causeRelay    cause = "relay"
)

// situation is all that a plan depends on.
type situation struct {
	now    time.Time
	record *record
	// pods are the record's, the oldest first.
	pods []podState
	// wanted is the daemon that should have the mount.
	wanted revision
	// relayImage is the one that the relay should have, or empty if any will do.
	relayImage string
	cordoned   bool
}

// plan is what to do about one record.
type plan struct {
	// create is empty if no pod is to be made.
	create cause
	delete []podState
	// forgive ends the back-off, because the newest pod works.
	forgive bool
	// again is when to look without being prompted, or 0.
	again time.Duration
}

func (p plan) idle() bool { return p.create == "" && len(p.delete) == 0 && !p.forgive && p.again == 0 }

func (s situation) plan() plan {
	var p plan
	for i, pod := range s.pods {
		if !pod.terminating && superseded(pod, s.pods[i+1:]) {
			p.delete = append(p.delete, pod)
		}
	}
	need, wait := s.need(), s.backoff()
	switch {
	case need == "":
		p.forgive = backoff(s.record.Tries) > 0 && s.newest().serves()
	case s.draining():
		p.again = cordonPoll
	case wait > 0:
		p.again = wait
	default:
		p.create = need
	}
	return p
}

// superseded says whether a pod can go at no risk to the mount.
func superseded(pod podState, newer []podState) bool {
	holdsNothing := pod.life == unstarted || pod.life == ended
	return slices.ContainsFunc(newer, podState.serves) || (holdsNothing && len(newer) > 0)
}

// newest is zero if there is no pod.
func (s situation) newest() podState {
	if len(s.pods) == 0 {
		return podState{}
	}
	return s.pods[len(s.pods)-1]
}

func (s situation) need() cause {
	alive := 0
	for _, pod := range s.pods {
		if !pod.terminating && pod.life != ended {
			alive++
		}
	}
	switch newest := s.newest(); {
	case len(s.pods) == 0, newest.terminating, newest.life == ended:
		return causeLost
	case newest.revision != s.wanted:
		return causeProfile
	case s.relayImage != "" && newest.relayImage != s.relayImage:
		return causeRelay
	case newest.life == crashing && alive < maxCrashing:
		return causeCrashing
	}
	return ""
}

// draining says whether a drain is waiting for the newest pod. A successor would let that
// pod go at once, and the drain would end while the daemon still had files to upload.
func (s situation) draining() bool {
	newest := s.newest()
	return s.cordoned && newest.evicted && newest.terminating && newest.life == running
}

// backoff is how much longer the next pod must wait.
func (s situation) backoff() time.Duration {
	if s.wanted != s.record.Daemon.revision() {
		return 0 // The change may be the cure.
	}
	elapsed := s.now.Sub(s.record.Made)
	if elapsed < -maxBackoff {
		return 0 // The last leader's clock was ahead.
	}
	if wait := backoff(s.record.Tries); wait > 0 {
		return min(wait, wait-elapsed)
	}
	return 0
}

func backoff(tries int) time.Duration {
	if tries < 2 {
		return 0
	}
	return min(time.Second<<min(tries-2, 8), maxBackoff)
}
