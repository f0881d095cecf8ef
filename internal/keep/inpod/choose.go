package inpod

import (
	"cmp"
	"slices"
)

// assign returns a task for each relay. At most one gets the mount.
func assign(handover handoverFacts, relays []condition) []task {
	chosen := choose(handover, relays)
	tasks := make([]task, len(relays))
	for i, relay := range relays {
		switch {
		case i == chosen && hasFallback(handover, relays, chosen):
			tasks[i] = taskTry
		case i == chosen:
			tasks[i] = taskRelay
		case dispensable(handover, relay, relays, chosen):
			tasks[i] = taskLeave
		default:
			tasks[i] = taskWait
		}
	}
	return tasks
}

// choose returns the index of the relay that should have the mount, or -1.
func choose(handover handoverFacts, relays []condition) int {
	chosen := -1
	for i, relay := range relays {
		if handover.ID != "" && !spent(handover, relay) && (chosen < 0 || compare(handover, relay, relays[chosen]) > 0) {
			chosen = i
		}
	}
	return chosen
}

// compare prefers the newest pod that works, and any pod to a stand-by.
func compare(handover handoverFacts, a, b condition) int {
	rank := func(c condition) []int64 {
		return []int64{one(c.Generation > 0), one(viable(handover, c)), one(!rejected(handover, c)), one(!c.Leaving), c.Generation}
	}
	return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(one(a.Relaying), one(b.Relaying)))
}

func one(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

func rejected(handover handoverFacts, relay condition) bool {
	return relay.Handover.ID == handover.ID && relay.Rejected != ""
}

func viable(handover handoverFacts, relay condition) bool {
	return relay.LauncherUp && !rejected(handover, relay)
}

// spent says that a pod is ending and is of no more use. Kubelet restarts none of its containers.
func spent(handover handoverFacts, relay condition) bool {
	return relay.Leaving && (!relay.LauncherUp || !handover.Established)
}

// hasFallback says whether another pod would take the mount back if the chosen one failed.
func hasFallback(handover handoverFacts, relays []condition, chosen int) bool {
	for i, relay := range relays {
		if i != chosen && viable(handover, relay) && handover.Established {
			return true
		}
	}
	return false
}

// dispensable says whether a relay that was not chosen should exit. A pod that is ending stays
// until its successor serves, since it is the fallback until then.
func dispensable(handover handoverFacts, relay condition, relays []condition, chosen int) bool {
	if relay.Generation == 0 || spent(handover, relay) {
		return true
	}
	return relay.Leaving && chosen >= 0 && relays[chosen].Handover.ID == handover.ID && relays[chosen].Serving
}
