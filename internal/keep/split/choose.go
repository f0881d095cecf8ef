package split

import (
	"cmp"
	"slices"
)

// assign returns a task for each relay. At most one gets the mount.
func assign(kit kitFacts, relays []condition) []task {
	chosen := choose(kit, relays)
	tasks := make([]task, len(relays))
	for i, relay := range relays {
		switch {
		case i == chosen && hasFallback(kit, relays, chosen):
			tasks[i] = taskTry
		case i == chosen:
			tasks[i] = taskRelay
		case dispensable(kit, relay, relays, chosen):
			tasks[i] = taskLeave
		default:
			tasks[i] = taskWait
		}
	}
	return tasks
}

// choose returns the index of the relay that should have the mount, or -1.
func choose(kit kitFacts, relays []condition) int {
	chosen := -1
	for i, relay := range relays {
		if kit.ID != "" && !spent(kit, relay) && (chosen < 0 || compare(kit, relay, relays[chosen]) > 0) {
			chosen = i
		}
	}
	return chosen
}

// compare prefers the newest pod that works, and any pod to a stand-by.
func compare(kit kitFacts, a, b condition) int {
	rank := func(c condition) []int64 {
		return []int64{one(c.Generation > 0), one(viable(kit, c)), one(!rejected(kit, c)), one(!c.Leaving), c.Generation}
	}
	return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(one(a.Relaying), one(b.Relaying)))
}

func one(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

func rejected(kit kitFacts, relay condition) bool {
	return relay.Kit.ID == kit.ID && relay.Rejected != ""
}

func viable(kit kitFacts, relay condition) bool { return relay.LauncherUp && !rejected(kit, relay) }

// spent says that a pod is ending and is of no more use. Kubelet restarts none of its containers.
func spent(kit kitFacts, relay condition) bool {
	return relay.Leaving && (!relay.LauncherUp || !kit.Established)
}

// hasFallback says whether another pod would take the mount back if the chosen one failed.
func hasFallback(kit kitFacts, relays []condition, chosen int) bool {
	for i, relay := range relays {
		if i != chosen && viable(kit, relay) && kit.Established {
			return true
		}
	}
	return false
}

// dispensable says whether a relay that was not chosen should exit. A pod that is ending stays
// until its successor serves, since it is the fallback until then.
func dispensable(kit kitFacts, relay condition, relays []condition, chosen int) bool {
	if relay.Generation == 0 || spent(kit, relay) {
		return true
	}
	return relay.Leaving && chosen >= 0 && relays[chosen].Kit.ID == kit.ID && relays[chosen].Serving
}
