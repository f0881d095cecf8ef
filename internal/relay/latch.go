package relay

import (
	"cmp"
	"slices"

	"github.com/belay-storage/belay/internal/relay/state"
)

// latchKind says what a latch protects. A task takes latches in the order of their
// kinds, and those of one kind in the order of their keys. Binding is the exception:
// it goes from a node up to its directory.
type latchKind uint8

const (
	// latchLinks lets a file with hard links change through one name at a time.
	latchLinks latchKind = iota
	// latchName keeps a LOOKUP's answer from crossing a change of that name.
	latchName
	// latchOpen keeps a node from being opened or closed while a name of it changes.
	latchOpen
	// latchRestore lets one task restore a file or change its daemon handles.
	latchRestore
	// latchBind lets one task look a node up again.
	latchBind
	// latchSync holds a file's changes back during a sync of the relay's own.
	latchSync
	// latchSeal holds a file's calls back while its place in the daemon's write cache is made safe.
	latchSeal
	// latchCache lets one task ask about the daemon's write cache.
	latchCache
)

type latchKey struct {
	kind latchKind
	node state.NodeRef
	name string
}

func nameLatch(p state.Place) latchKey { return latchKey{latchName, p.Parent, p.Name} }

type latchMode bool

const (
	shared    latchMode = false
	exclusive latchMode = true
)

// latch is a fair reader-writer lock for tasks.
type latch struct {
	holders int
	mode    latchMode
	queue   []latchWaiter
}

type latchWaiter struct {
	task *task
	mode latchMode
}

func (t *task) latch(key latchKey, mode latchMode) {
	l := t.s.latches[key]
	if l.holders == 0 || (mode == shared && l.mode == shared && len(l.queue) == 0) {
		t.s.latches[key] = latch{holders: l.holders + 1, mode: mode}
		return
	}
	l.queue = append(l.queue, latchWaiter{t, mode})
	t.s.latches[key] = l
	t.park()
}

func (t *task) unlatch(key latchKey) {
	l := t.s.latches[key]
	l.holders--
	for len(l.queue) > 0 && (l.holders == 0 || (l.mode == shared && l.queue[0].mode == shared)) {
		l.holders, l.mode = l.holders+1, l.queue[0].mode
		t.scheduler.wake(l.queue[0].task)
		l.queue = l.queue[1:]
	}
	if l.holders == 0 {
		delete(t.s.latches, key)
	} else {
		t.s.latches[key] = l
	}
}

// latchAll takes latches of one kind exclusively, and returns what releases them.
func (t *task) latchAll(keys ...latchKey) (release func()) {
	slices.SortFunc(keys, func(a, b latchKey) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.name, b.name)) })
	keys = slices.Compact(keys)
	for _, key := range keys {
		t.latch(key, exclusive)
	}
	return func() {
		for _, key := range keys {
			t.unlatch(key)
		}
	}
}

// awaitFree returns once no task has a latch to itself.
func (t *task) awaitFree(key latchKey) {
	for l := t.s.latches[key]; l.holders != 0 && l.mode == exclusive; l = t.s.latches[key] {
		t.latch(key, shared)
		t.unlatch(key)
	}
}
