package relay

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// errDamaged says that the journal itself cannot be read, so no retry can help.
var errDamaged = errors.New("the journal is unreadable")

// errOvertaken says that a replay would undo what somebody else has written.
var errOvertaken = errors.New("the store has bytes there that are neither ours nor those from before")

// replay gives a daemon what it lacks of a file's journal, through one handle, which is answerable
// for all of it from then on.
func (t *task) replay(n state.NodeRef, h state.HandleRef) error {
	handle := t.st.Handles.At(h)
	file := t.st.Files.At(handle.File)
	var unflushed state.HandleFlags
	for other, o := range t.st.HandlesOf(handle.File) {
		if o.Flags&state.Pending != 0 {
			unflushed |= o.Flags & state.Unflushed
			t.st.FlagHandle(other, 0, state.Pending)
		}
	}
	t.st.Handles.Edit(h).First = file.Head
	// What came before an earlier close is written again too, so that close no longer vouches for it.
	t.st.Files.Edit(handle.File)
	file.WrittenAt, file.ClosedAt = time.Now().UnixNano(), 0
	t.st.FlagHandle(h, state.Pending|unflushed, 0)

	plan, err := t.planReplay(handle.File)
	if err == nil {
		err = t.carryOut(plan, n, h)
	}
	if err == nil {
		delete(t.replays, handle.File)
	}
	// What was flushed before is flushed again, so that readers find it stored.
	if err == nil && (handle.Flags&state.Unflushed == 0 || handle.Flags&state.Closing != 0) {
		if err = t.flushHandle(n, h); err == nil {
			t.st.FlagHandle(h, 0, state.Unflushed)
		}
	}
	switch {
	case err == nil, errors.Is(err, errSevered):
		return err
	case errors.Is(err, errDamaged), errors.Is(err, errOvertaken):
		t.lose(handle.File, err.Error())
		return nil
	case t.handleBound(h) && file.Locks == 0:
		if err := t.releaseHandle(n, h); err != nil {
			return err
		}
	}
	// The caller gets EIO: the daemon's own error is about a write that it never made.
	return errors.New("replay its writes: " + err.Error())
}

// replay is the net effect of a file's journal. It lasts for one outage, so that each try goes on
// from where the last one stopped.
type replay struct {
	head, tail state.Mark
	content    *history.Content
	source     history.Source
	// attributes are the changes to anything else. The first early of them came before the last write.
	attributes []message
	early      int
}

// planReplay reads a file's journal. After an error the plan has what could be read.
func (r *Relay) planReplay(f state.FileRef) (*replay, error) {
	file := r.st.Files.At(f)
	if plan := r.replays[f]; plan != nil && plan.head == file.Head && plan.tail.Changes == file.Tail.Changes {
		return plan, nil
	}
	seeker := r.st.Journal.Seek(&file.Journal)
	plan := &replay{head: file.Head, tail: file.Tail, content: history.NewOpenContent(), source: func(ref history.Ref) ([]byte, error) {
		entry, err := seeker.At(uint64(ref) - 1)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errDamaged, err)
		}
		return entry[wire.InHeaderSize+wire.IOInSize:], nil
	}}
	// A daemon that rewrites blocks stores each write at once, so nothing from before can be left.
	guarded := r.session != nil && r.session.Traits.BlockSize != 0
	for reader := r.st.Journal.Read(&file.Journal); ; {
		entry, position, err := reader.Next()
		if errors.Is(err, io.EOF) {
			r.replays[f] = plan
			return plan, nil
		}
		var msg message
		if err == nil {
			msg, err = wire.ParseRequest(entry)
		}
		if err != nil {
			return plan, fmt.Errorf("%w: %w", errDamaged, err)
		}
		guarded = guarded || msg.Unique == noteGuarded
		plan.add(&msg, history.Ref(position+1), guarded)
	}
}

func (p *replay) add(msg *message, ref history.Ref, guarded bool) {
	c := history.Change{Data: ref}
	c.Kind, c.Offset, c.Length = contentChange(msg)
	unknown := history.Change{Kind: history.SawBytes, Offset: c.Offset, Length: c.Length}
	switch msg.Unique {
	case noteGuarded:
		return
	case noteOld:
		c.Kind = history.SawBytes
		p.content.Apply(c)
		return
	case noteUnknown:
		unknown.Length = wire.Get[wire.IOIn](msg.Body).LockOwner
		p.content.Apply(unknown)
		return
	}
	e := effectOf(msg)
	if !guarded {
		p.content.Apply(unknown)
	}
	if c.Kind != 0 {
		p.content.Apply(c)
	}
	if e.content {
		p.content.Grow(e.size)
		p.early = len(p.attributes)
	}
	if in := wire.Get[wire.SetattrIn](msg.Body); !e.content || e.truncates && in.Valid&(wire.SetMode|wire.SetOwner) != 0 {
		body := slices.Clone(msg.Body)
		if e.truncates {
			in.Valid &^= wire.SetSize
			wire.Put(body, in)
		}
		p.attributes = append(p.attributes, message{InHeader: msg.InHeader, Body: body})
	}
}

// carryOut compares a file with a plan, and makes the difference.
func (t *task) carryOut(plan *replay, n state.NodeRef, h state.HandleRef) error {
	if t.s.Traits.Durability == DurableAtLastClose {
		return t.rewrite(plan, n, h)
	}
	if err := t.reopen(n, h, 0); err != nil {
		return err
	}
	found, err := t.compare(plan, n, h)
	switch {
	case err != nil:
		return err
	case found.Verdict > history.Extended:
		return errOvertaken
	case found.Verdict != history.Behind && t.s.Traits.honoursFsync() && !t.s.Traits.Buffers:
		return nil // it changes attributes at once
	}
	return t.betweenAttributes(plan, n, h, func() error {
		if found.Verdict != history.Behind {
			return nil
		}
		if handle := t.st.Handles.At(h); handle.OpenFlags&unix.O_APPEND == 0 || handle.Flags&state.Positioned != 0 || t.s.Traits.BlockSize != 0 {
			return plan.content.Patch(plan.source, t.fileOf(n, h), found)
		}
		out, err := t.openAgain(n, unix.O_WRONLY)
		if err != nil {
			return err
		}
		file := &daemonFile{task: t, node: t.st.DaemonID(n), handle: out.Handle, flags: unix.O_WRONLY}
		return errors.Join(plan.content.Patch(plan.source, file, found), file.Close())
	})
}

func (t *task) compare(plan *replay, n state.NodeRef, h state.HandleRef) (history.Finding, error) {
	attr, err := t.daemon().Stat(history.Node(t.st.DaemonID(n)))
	if err != nil {
		return history.Finding{}, err
	}
	file := t.fileOf(n, h)
	// A file that cannot be read is taken for empty, so that all is written again.
	if attr.Size > 0 && t.s.Traits.BlockSize == 0 && t.st.Handles.At(h).OpenFlags&unix.O_ACCMODE == unix.O_WRONLY {
		switch out, err := t.openAgain(n, unix.O_RDONLY); {
		case denied(err):
			attr.Size = 0
		case err == nil:
			file = &daemonFile{task: t, node: t.st.DaemonID(n), handle: out.Handle}
			defer file.Close()
		case !errors.Is(err, unix.ENOSYS):
			return history.Finding{}, err
		}
	}
	stored := history.Stored{File: file, Size: attr.Size, MayBeOld: !t.s.Traits.honoursFsync() || t.s.Traits.Buffers}
	return plan.content.Compare(plan.source, stored, t.s.replayed.firstTry(n))
}

// tries has the files that a daemon has been given writes for.
type tries map[state.NodeRef]bool

func (t tries) firstTry(n state.NodeRef) bool {
	defer func() { t[n] = true }()
	return !t[n]
}

// rewrite makes every change again. A daemon that uploads whole files may take nothing but a new
// one written from its start, so it gets that if the journal has it all.
func (t *task) rewrite(plan *replay, n state.NodeRef, h state.HandleRef) error {
	file := t.st.Files.At(t.st.Handles.At(h).File)
	fromStart := !t.handleBound(h) && file.Flags&state.Whole != 0 && t.st.Nodes.At(n).Flags&state.Shared == 0
	var extra uint32
	if fromStart {
		if t.widen(n, emptying()); t.opensTruncate() {
			extra = unix.O_TRUNC
		}
	}
	if err := t.reopen(n, h, extra); err != nil {
		return err
	}
	if fromStart && extra == 0 {
		if err := t.fileOf(n, h).Truncate(0); err != nil && !errors.Is(err, unix.ENOSYS) {
			return err
		}
	}
	return t.betweenAttributes(plan, n, h, func() error { return plan.content.Rewrite(plan.source, t.fileOf(n, h), fromStart) })
}

// betweenAttributes writes a file after the changes to its attributes that came first, and before the rest.
func (t *task) betweenAttributes(plan *replay, n state.NodeRef, h state.HandleRef, write func() error) error {
	send := func(messages []message) error {
		for _, msg := range messages {
			if in := wire.Get[wire.SetattrIn](msg.Body); msg.Op == wire.OpSetattr && in.Valid&wire.SetHandle != 0 {
				in.Handle = t.st.Handles.At(h).DaemonID
				wire.Put(msg.Body, in)
			}
			msg.Unique, msg.Node = t.s.nextUnique(), t.st.DaemonID(n)
			// A change of owner or attribute may well refuse to be made twice.
			if _, err := t.roundTrip(msg.InHeader, msg.Body, nil); err != nil && !denied(err) && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODATA) {
				return err
			}
		}
		return nil
	}
	if err := send(plan.attributes[:plan.early]); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return send(plan.attributes[plan.early:])
}
