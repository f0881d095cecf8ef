package relay

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

const (
	// firstMadeUpIno lies beyond what a counting daemon reaches, and fits in 32 bits.
	firstMadeUpIno = 1 << 31
	// storeClockSlack allows for a store that stamps a file when it arrives, a little
	// after the time that the daemon reported for it.
	storeClockSlack = 2 * time.Second
)

func fileType(attr wire.Attr) uint16 { return uint16(attr.Mode & unix.S_IFMT) }

func nanoseconds(seconds int64, nanos uint32) int64 { return seconds*int64(time.Second) + int64(nanos) }

// evidence is what tells whether a name still leads to the same file after a restart.
type evidence struct {
	node   state.Node
	file   *state.File // nil unless the node is open
	traits Traits
	// appended says that it is open for appending, as a log that others append to would be.
	appended bool
	// born and outage are the wall-clock times at which the mount was made, and at
	// which it last lost its daemon.
	born, outage int64
}

// stable reports whether the daemon that last saw the file and this one, which differ
// after an upgrade, both take inode numbers and times from the store.
func (e evidence) stable() bool { return e.traits.StableInodes && e.node.Flags&state.Counted == 0 }

// matches reports whether attr can describe the file. Size and times count only for
// an open file: any other is reached by name, and a change to it is no surprise.
func (e evidence) matches(attr wire.Attr) bool {
	switch {
	case fileType(attr) != e.node.Type:
		return false
	case e.node.Flags&state.Vouched != 0:
		return true
	case e.node.IsDir():
		return true // some daemons renumber a folder when it is copied up or renamed
	case e.stable() && attr.Ino != e.node.DaemonIno:
		return false
	case e.file == nil, e.node.Type != unix.S_IFREG:
		return true
	case e.node.Flags&state.Shared != 0:
		return true // it may have changed through another of its names
	case e.file.Flags&(state.Moved|state.Whole) == state.Moved|state.Whole && !e.traits.honoursFsync():
		return true // the rename may be lost, and the file that it replaces still there
	}
	return attr.Size >= e.file.MinSize && (attr.Size <= e.file.MaxSize || e.appended && e.stable()) && e.timesMatch(attr)
}

func (e evidence) timesMatch(attr wire.Attr) bool {
	mtime := nanoseconds(attr.Mtime, attr.MtimeNsec)
	if e.stable() {
		return (e.node.Flags&state.KnowsMtime == 0 || mtime == e.node.Mtime) &&
			(e.node.Flags&state.KnowsCtime == 0 || nanoseconds(attr.Ctime, attr.CtimeNsec) == e.node.Ctime)
	}
	switch {
	case e.node.Flags&state.KnowsMtime == 0, mtime == e.node.Mtime:
		return true
	case mtime == wholeSeconds(e.node.Mtime), wholeSeconds(mtime) == e.node.Mtime:
		return true // only one of the two daemons reports fractions
	case e.traits.SavesAtExit() && !e.traits.StableInodes && stampedSince(e.node.Mtime, e.born) && stampedSince(mtime, e.outage):
		return true // a daemon with no times to report gives the time of day, or of its start
	default:
		return e.node.Flags&state.Written != 0 && time.Duration(mtime-e.node.Mtime).Abs() <= storeClockSlack
	}
}

func wholeSeconds(stamp int64) int64 { return stamp - stamp%int64(time.Second) }

// stampedSince reports whether a time, perhaps in whole seconds, can be from after a moment.
func stampedSince(stamp, moment int64) bool {
	if stamp%int64(time.Second) == 0 {
		stamp += int64(time.Second)
	}
	return stamp >= moment
}

func (t *task) recognises(n state.NodeRef, attr wire.Attr) bool {
	e := evidence{node: *t.st.Nodes.At(n), traits: t.s.Traits, born: t.st.Mount.Born, outage: t.st.Mount.DownWall}
	if e.node.File != 0 {
		e.file = t.st.Files.At(e.node.File)
		for _, handle := range t.st.HandlesOf(e.node.File) {
			e.appended = e.appended || handle.OpenFlags&unix.O_APPEND != 0
		}
	}
	return e.matches(attr)
}

// observe remembers attributes that the task's last call returned, unless a change
// may have overtaken them or the store may not have them yet.
func (t *task) observe(n state.NodeRef, attr wire.Attr) {
	node := t.st.Nodes.At(n)
	if node.IsDir() {
		t.sawFolder(n, attr)
	}
	if node.Type != unix.S_IFREG {
		return
	}
	if attr.Nlink > 1 {
		t.share(n)
	}
	overtaken := t.s.changing[n] != 0 || (node.ChangedAt != 0 && int32(node.ChangedAt-uint32(t.sentAt)) >= 0)
	if overtaken || (node.File != 0 && t.st.Files.At(node.File).Flags&state.Dirty != 0) {
		return
	}
	seen := *node
	seen.DaemonIno, seen.Size = attr.Ino, attr.Size
	seen.Mtime, seen.Ctime = nanoseconds(attr.Mtime, attr.MtimeNsec), nanoseconds(attr.Ctime, attr.CtimeNsec)
	seen.Flags |= state.KnowsMtime | state.KnowsCtime
	shm.Set(t.st.Arena, node, seen)
	if node.File != 0 {
		file := t.st.Files.At(node.File)
		shm.Set(t.st.Arena, &file.MinSize, attr.Size)
		shm.Set(t.st.Arena, &file.MaxSize, attr.Size)
	}
}

// present returns attributes as applications are to see them.
func (t *task) present(n state.NodeRef, attr wire.Attr) wire.Attr {
	node := t.st.Nodes.At(n)
	if n == state.Root && node.Ino == 0 {
		shm.Set(t.st.Arena, &node.Ino, attr.Ino)
	}
	attr.Ino = node.Ino
	if !t.restored(n) && t.st.Files.At(node.File).Flags&state.Dirty != 0 {
		attr.Size = node.Size // or the next append would land on writes that are yet to be replayed
	}
	if attr.Nlink > 0 && t.hidden(n) {
		attr.Nlink--
	}
	return attr
}

// inodeNumber returns the number to show for a new node. That is the daemon's own,
// unless an earlier daemon gave it to another file that the kernel still knows.
func (t *task) inodeNumber(daemonIno uint64) uint64 {
	if t.showsDaemonInos() {
		return daemonIno
	}
	for n := range t.st.ByIno(daemonIno) {
		if t.st.Bound(n) && t.st.Nodes.At(n).DaemonIno == daemonIno {
			break
		}
		return t.madeUpIno()
	}
	return daemonIno
}

// showsDaemonInos reports whether each node has the daemon's inode number for it. One that was put
// back keeps its old number, which the daemon may give to another.
func (t *task) showsDaemonInos() bool { return t.s.Traits.StableInodes && !t.keepsHistory() }

// judgeInodes decides whether a daemon's inode numbers mean anything. One
// that counts starts at the root, so a large number there, which it gives again
// after a restart, must come from its store.
func (t *task) judgeInodes() {
	if t.s.Traits.StableInodes {
		return
	}
	body, err := t.call(wire.OpGetattr, 1, wire.Encode(wire.GetattrIn{}), nil)
	if err != nil {
		return
	}
	const counting = 16
	ino, first := wire.Get[wire.AttrOut](body).Attr.Ino, &t.st.Mount.RootIno
	if *first == 0 {
		shm.Set(t.st.Arena, first, ino)
	}
	t.s.Traits.StableInodes = ino == *first && uint32(ino) > counting && ino != wire.UnknownIno
}
