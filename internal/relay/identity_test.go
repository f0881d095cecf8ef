package relay

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

func TestWhatRevealsAReplacedFile(t *testing.T) {
	const born, then, outage = 100, 50, 200
	local, remote, unknown := Traits{Durability: DurableAtFsync, StableInodes: true}, Traits{Durability: DurableAtFsync}, Traits{}
	for name, c := range map[string]struct {
		traits Traits
		change func(*evidence, *wire.Attr)
		same   bool
	}{
		"nothing changed":           {local, func(*evidence, *wire.Attr) {}, true},
		"another type":              {remote, func(_ *evidence, a *wire.Attr) { a.Mode = unix.S_IFDIR }, false},
		"another stable inode":      {local, func(_ *evidence, a *wire.Attr) { a.Ino++ }, false},
		"another counted inode":     {remote, func(_ *evidence, a *wire.Attr) { a.Ino++ }, true},
		"inode reused":              {local, func(_ *evidence, a *wire.Attr) { a.CtimeNsec++ }, false},
		"another size":              {remote, func(_ *evidence, a *wire.Attr) { a.Size++ }, false},
		"a size that we wrote":      {remote, func(e *evidence, a *wire.Attr) { e.file.MaxSize, a.Size = 20, 15 }, true},
		"another size, but closed":  {remote, func(e *evidence, a *wire.Attr) { e.file, a.Size = nil, 15 }, true},
		"another size, hard-linked": {local, func(e *evidence, a *wire.Attr) { e.node.Flags, a.Size = state.Shared, 15 }, true},
		"another mtime":             {remote, func(_ *evidence, a *wire.Attr) { a.Mtime++ }, false},
		"the store's own stamp":     {remote, func(e *evidence, a *wire.Attr) { e.node.Flags |= state.Written; a.Mtime++ }, true},
		"replaced in the outage":    {unknown, func(_ *evidence, a *wire.Attr) { a.Mtime = outage }, false},
		"stamped at each start": {unknown, func(e *evidence, a *wire.Attr) {
			e.node.Mtime, a.Mtime = nanoseconds(born, 0), outage
		}, true},
	} {
		e := evidence{
			node: state.Node{
				Type: unix.S_IFREG, DaemonIno: 7, Mtime: nanoseconds(then, 0), Ctime: nanoseconds(then, 0), Flags: state.KnowsMtime | state.KnowsCtime,
			},
			file: &state.File{MinSize: 10, MaxSize: 10}, traits: c.traits, born: born * int64(time.Second), outage: outage * int64(time.Second),
		}
		attr := wire.Attr{Mode: unix.S_IFREG, Ino: 7, Size: 10, Mtime: then, Ctime: then}
		if c.change(&e, &attr); e.matches(attr) != c.same {
			t.Errorf("%s: taken for the same file: %v", name, !c.same)
		}
	}
}
