package relay

import (
	"errors"
	"hash/maphash"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon's directory offsets mean nothing to its successor. So the kernel gets ours:
// an entry's offset is its number among the names that the handle has given out, and
// the handle's record keeps those names.

// listingBatch is how much of a listing the relay asks for at a time, when it reads for itself.
const listingBatch = 4096

// listing is what one epoch knows about a directory handle. It follows the daemon's
// offsets for as long as they lead to the same names, and then serves a snapshot.
type listing struct {
	seed  maphash.Seed
	marks []listingMark
	// snapshot has an entry for each name given out or to give. One that is gone has no Name.
	snapshot []wire.Dirent
}

type listingMark struct{ nameHash, daemonOffset uint64 }

// errDiverged says that the daemon's offsets no longer lead where they did.
var errDiverged = errors.New("the listing changed")

// list serves READDIR and READDIRPLUS.
func (t *task) list(n state.NodeRef, h state.HandleRef) error {
	in := wire.Get[wire.IOIn](t.req.Body)
	plus := t.req.Op == wire.OpReaddirplus
	handle := t.st.Handles.At(h)
	l := t.s.listings[h]
	if in.Offset == 0 {
		t.st.Listings.Trim(&handle.Listing, handle.Listing.Tail)
		t.st.Commit()
		l = &listing{seed: maphash.MakeSeed()}
		t.s.listings[h] = l
	}
	if l != nil && l.snapshot == nil && in.Offset <= uint64(len(l.marks)) && (!plus || t.s.features&wire.FeatureReaddirplus != 0) {
		if err := t.listLive(n, h, l, in); !errors.Is(err, errDiverged) {
			return err
		}
	}
	if l == nil || l.snapshot == nil {
		snapshot, err := t.takeSnapshot(n, h)
		if err != nil {
			return err
		}
		l = &listing{snapshot: snapshot}
		t.s.listings[h] = l
	}
	var out []byte
	for i := in.Offset; i < uint64(len(l.snapshot)); i++ {
		if d := l.snapshot[i]; d.Name != "" {
			if len(out)+wire.DirentSize(len(d.Name), plus) > int(in.Size) {
				break
			}
			d.Offset, d.Ino = i+1, t.listedIno(n, d)
			out = wire.AppendDirent(out, d, plus)
		}
	}
	t.answerAsIs(out)
	return nil
}

func (t *task) listLive(n state.NodeRef, h state.HandleRef, l *listing, in wire.IOIn) error {
	plus, start := t.req.Op == wire.OpReaddirplus, int(in.Offset)
	entries, err := t.nextEntries(n, h, l, in)
	if err == nil {
		err = t.doubtRemoved(n, entries...)
	}
	if err != nil {
		return err
	}
	stream := &t.st.Handles.At(h).Listing
	for i, d := range entries {
		mark := listingMark{nameHash: maphash.String(l.seed, d.Name), daemonOffset: d.Offset}
		switch {
		case err != nil:
		case start+i == len(l.marks):
			if t.st.Listings.Append(stream, []byte(d.Name)) != nil {
				err = unix.ENOMEM
			} else {
				l.marks = append(l.marks, mark)
			}
		case l.marks[start+i].nameHash == mark.nameHash:
			l.marks[start+i] = mark
		default:
			err = errDiverged
		}
		if err == nil && d.Entry.Node != 0 {
			err = t.bindOtherLinks(d.Entry.Attr)
		}
	}
	if err != nil {
		for _, d := range entries {
			t.forgetListed(d)
		}
		return err
	}
	out := make([]byte, 0, in.Size)
	for i, d := range entries {
		if d.Entry.Node != 0 {
			d.Entry = t.admitListed(state.Place{Parent: n, Name: d.Name}, d.Entry)
		}
		d.Offset, d.Ino = uint64(start+i+1), t.listedIno(n, d)
		out = wire.AppendDirent(out, d, plus)
	}
	t.answer(out)
	return nil
}

// nextEntries returns the visible entries after an offset. None means the end.
func (t *task) nextEntries(n state.NodeRef, h state.HandleRef, l *listing, in wire.IOIn) ([]wire.Dirent, error) {
	in.Handle = t.st.Handles.At(h).DaemonID
	if in.Offset != 0 {
		in.Offset = l.marks[in.Offset-1].daemonOffset
	}
	for {
		body, err := t.pass(n, wire.Encode(in), nil)
		if err != nil {
			return nil, err
		}
		entries, next := t.visible(body, t.req.Op == wire.OpReaddirplus, in.Offset)
		if len(entries) > 0 || next == in.Offset {
			return entries, nil
		}
		in.Offset = next
	}
}

// visible decodes a listing without the hidden names, and returns the offset after it.
func (t *task) visible(body []byte, plus bool, offset uint64) (entries []wire.Dirent, next uint64) {
	next = offset
	_ = wire.EachDirent(body, plus, func(d wire.Dirent) { // the reply was checked when it arrived
		next = d.Offset
		switch {
		case strings.HasPrefix(d.Name, t.prefix):
			t.forgetListed(d)
			return
		case d.Name == ".", d.Name == "..":
			d.Entry = wire.EntryOut{} // neither side counts a reference to these
		}
		entries = append(entries, d)
	})
	return entries, next
}

func (t *task) forgetListed(d wire.Dirent) {
	if d.Entry.Node != 0 {
		t.s.forget(d.Entry.Node, 1)
	}
}

func (t *task) admitListed(p state.Place, entry wire.EntryOut) wire.EntryOut {
	if t.req.Abandoned { // the kernel has unlocked the directory, so the name may have changed
		t.s.forget(entry.Node, 1)
		return wire.EntryOut{}
	}
	n, err := t.admit(p, entry, listed)
	if err != nil {
		return wire.EntryOut{}
	}
	return t.hand(n, entry)
}

// listedIno returns the inode number that stat would show, where we know it.
func (t *task) listedIno(dir state.NodeRef, d wire.Dirent) uint64 {
	n := t.st.Child(state.Place{Parent: dir, Name: d.Name})
	if n == 0 || d.Ino == wire.UnknownIno || t.showsDaemonInos() {
		return d.Ino
	}
	return t.st.Nodes.At(n).Ino
}

// takeSnapshot reads a whole directory. Names that the handle gave out keep their
// numbers, and the others follow them.
func (t *task) takeSnapshot(n state.NodeRef, h state.HandleRef) ([]wire.Dirent, error) {
	handle := t.st.Handles.At(h)
	numbers := map[string]int{}
	snapshot := []wire.Dirent{}
	for reader := t.st.Listings.Read(&handle.Listing); ; {
		name, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		numbers[string(name)] = len(snapshot)
		snapshot = append(snapshot, wire.Dirent{})
	}
	in := wire.IOIn{Handle: handle.DaemonID, Size: listingBatch, Flags: handle.OpenFlags}
	for {
		body, err := t.call(wire.OpReaddir, t.st.DaemonID(n), wire.Bytes(&in), nil)
		if err != nil {
			return nil, err
		}
		entries, next := t.visible(body, false, in.Offset)
		if err := t.doubtRemoved(n, entries...); err != nil {
			return nil, err
		}
		for _, d := range entries {
			if number, ok := numbers[d.Name]; ok {
				snapshot[number] = d
				continue
			}
			if t.st.Listings.Append(&handle.Listing, []byte(d.Name)) != nil {
				return nil, unix.ENOMEM
			}
			numbers[d.Name] = len(snapshot)
			snapshot = append(snapshot, d)
		}
		if next == in.Offset {
			return snapshot, nil
		}
		in.Offset = next
	}
}
