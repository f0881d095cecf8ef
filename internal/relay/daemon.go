package relay

import (
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// daemonStore is the daemon's files as package history uses them: by the daemon's own IDs, past the tables.
type daemonStore struct{ *task }

func (t *task) daemon() daemonStore { return daemonStore{t} }

// ask makes a call, and makes it again as the mount's owner if it is denied.
func (t *task) ask(op wire.Op, node uint64, fixed, rest []byte) ([]byte, error) {
	reply, err := t.call(op, node, fixed, rest)
	if caller := t.who; denied(err) && caller.UID != t.owner.UID {
		t.who = t.owner
		reply, err = t.call(op, node, fixed, rest)
		t.who = caller
	}
	return reply, err
}

func (d daemonStore) change(op wire.Op, node history.Node, fixed, rest []byte) ([]byte, error) {
	d.replaying()
	return d.ask(op, uint64(node), fixed, rest)
}

// replaying notes that the store is about to have something that only the relay has put there.
func (t *task) replaying() {
	if !t.st.Mount.Replayed && !t.st.Mount.Changes.Empty() {
		t.st.EditMount().Replayed = true
	}
}

func (d daemonStore) entry(body []byte, err error) (history.Node, error) {
	id := wire.Get[wire.EntryOut](body).Node
	if err == nil && id == 0 {
		err = unix.ENOENT
	} else if err == nil {
		d.s.probed = append(d.s.probed, id)
	}
	return history.Node(id), err
}

func (d daemonStore) ActAs(who history.Caller) {
	if d.who = wire.Caller(who); who == (history.Caller{}) {
		d.who = d.owner
	}
}

func (d daemonStore) Each(count int, job func(history.Store, int) error) (failure error) {
	caller := d.who
	d.together(count, func(worker *task, i int) {
		if worker.who = caller; failure == nil {
			if err := job(worker.daemon(), i); err != nil {
				failure = err
			}
		}
	})
	if d.s.severed {
		return errSevered
	}
	return failure
}

func (d daemonStore) Lookup(folder history.Node, name string) (history.Node, history.Attr, error) {
	body, err := d.ask(wire.OpLookup, uint64(folder), nil, wire.AppendNames(nil, name))
	node, err := d.entry(body, err)
	return node, attrOf(wire.Get[wire.EntryOut](body).Attr), err
}

func (d daemonStore) Stat(node history.Node) (history.Attr, error) {
	body, err := d.ask(wire.OpGetattr, uint64(node), wire.Encode(wire.GetattrIn{}), nil)
	return attrOf(wire.Get[wire.AttrOut](body).Attr), err
}

func (d daemonStore) List(folder history.Node) ([]string, error) { return d.namesIn(uint64(folder)) }

func (d daemonStore) Readlink(node history.Node) (string, error) {
	body, err := d.ask(wire.OpReadlink, uint64(node), nil, nil)
	return string(body), err
}

func (d daemonStore) GetXattr(node history.Node, name string) (string, error) {
	const largest = 64 << 10
	body, err := d.ask(wire.OpGetxattr, uint64(node), wire.Encode(wire.SizeOut{Size: largest}, name), nil)
	return string(body), err
}

func (d daemonStore) Open(node history.Node, flags uint32) (history.File, error) {
	return d.open(uint64(node), flags)
}

func (d daemonStore) open(node uint64, flags uint32) (*daemonFile, error) {
	body, err := d.ask(wire.OpOpen, node, wire.Encode(wire.OpenIn{Flags: flags}), nil)
	file := &daemonFile{task: d.task, node: node, handle: wire.Get[wire.OpenOut](body).Handle, flags: flags}
	if file.implicit = errors.Is(err, unix.ENOSYS); file.implicit {
		err = nil
	}
	return file, err
}

func (d daemonStore) Create(folder history.Node, name string, mode uint32) (history.Node, history.File, error) {
	in := wire.CreateIn{Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC, Mode: mode}
	body, err := d.change(wire.OpCreate, folder, wire.Encode(in, name), nil)
	if errors.Is(err, unix.ENOSYS) {
		node, err := d.Make(folder, name, history.Attr{Mode: mode | unix.S_IWUSR}, "")
		if err != nil {
			return 0, nil, err
		}
		file, err := d.Open(node, unix.O_WRONLY)
		return node, file, err
	}
	node, err := d.entry(body, err)
	if err != nil {
		return 0, nil, err
	}
	return node, &daemonFile{task: d.task, node: uint64(node), handle: wire.Get[wire.OpenOut](body[wire.EntryOutSize:]).Handle, flags: unix.O_WRONLY}, nil
}

func (d daemonStore) Make(folder history.Node, name string, attr history.Attr, target string) (history.Node, error) {
	switch attr.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return d.entry(d.change(wire.OpMkdir, folder, wire.Encode(wire.MkdirIn{Mode: attr.Mode &^ unix.S_IFMT}, name), nil))
	case unix.S_IFLNK:
		return d.entry(d.change(wire.OpSymlink, folder, nil, wire.AppendNames(nil, name, target)))
	}
	return d.entry(d.change(wire.OpMknod, folder, wire.Encode(wire.MknodIn{Mode: attr.Mode, Rdev: attr.Rdev}, name), nil))
}

func (d daemonStore) Link(node, folder history.Node, name string) (history.Node, error) {
	return d.entry(d.change(wire.OpLink, folder, wire.Encode(uint64(node), name), nil))
}

func (d daemonStore) Rename(folder history.Node, name string, toFolder history.Node, toName string) error {
	_, err := d.change(wire.OpRename, folder, wire.Encode(uint64(toFolder), name, toName), nil)
	return err
}

func (d daemonStore) Unlink(folder history.Node, name string) error {
	_, err := d.change(wire.OpUnlink, folder, nil, wire.AppendNames(nil, name))
	return err
}

func (d daemonStore) Rmdir(folder history.Node, name string) error {
	_, err := d.change(wire.OpRmdir, folder, nil, wire.AppendNames(nil, name))
	return err
}

func (d daemonStore) SetAttr(node history.Node, fields history.Fields, attr history.Attr) error {
	in := wire.SetattrIn{Mode: attr.Mode, UID: attr.UID, GID: attr.GID}
	if fields&(history.Mtime|history.Atime) != 0 {
		// Some daemons set the two times only together.
		if in.Valid = wire.SetMtime | wire.SetAtime; fields&history.Atime == 0 {
			attr.Atime = attr.Mtime
		}
		mtime, atime := time.Unix(0, attr.Mtime), time.Unix(0, attr.Atime)
		in.Mtime, in.MtimeNsec, in.Atime, in.AtimeNsec = mtime.Unix(), uint32(mtime.Nanosecond()), atime.Unix(), uint32(atime.Nanosecond())
	}
	if fields&history.Mode != 0 {
		in.Valid |= wire.SetMode
	}
	if fields&history.Owner != 0 {
		in.Valid |= wire.SetOwner
	}
	_, err := d.change(wire.OpSetattr, node, wire.Bytes(&in), nil)
	return err
}

func (d daemonStore) SetXattr(node history.Node, name, value string) error {
	_, err := d.change(wire.OpSetxattr, node, wire.EncodeSetxattr(d.st.Mount.Agreed.Features(), name, value), nil)
	return err
}

func (d daemonStore) RemoveXattr(node history.Node, name string) error {
	_, err := d.change(wire.OpRemovexattr, node, nil, wire.AppendNames(nil, name))
	return err
}

// daemonFile is a handle of the daemon's.
type daemonFile struct {
	*task
	node, handle uint64
	flags        uint32
	// implicit says that the daemon has no OPEN, and so nothing to release.
	implicit bool
}

func (f *daemonFile) Read(b []byte, offset uint64) (int, error) {
	limit := min(int(f.st.Mount.Agreed.MaxWrite), defaultPages*leastWrite)
	for done := 0; done < len(b); {
		in := wire.IOIn{Handle: f.handle, Offset: offset + uint64(done), Size: uint32(min(len(b)-done, limit))}
		data, err := f.call(wire.OpRead, f.node, wire.Bytes(&in), nil)
		if err != nil || len(data) == 0 {
			return done, err
		}
		done += copy(b[done:], data)
	}
	return len(b), nil
}

func (f *daemonFile) Write(b []byte, offset uint64) error {
	f.replaying()
	for data := range slices.Chunk(b, int(f.st.Mount.Agreed.MaxWrite)) {
		for len(data) > 0 {
			in := wire.IOIn{Handle: f.handle, Offset: offset, Size: uint32(len(data)), Flags: f.flags}
			body, err := f.call(wire.OpWrite, f.node, wire.Bytes(&in), data)
			written := wire.Count(wire.OpWrite, body)
			if err != nil {
				return err
			} else if written == 0 {
				return errors.Join(io.ErrShortWrite, unix.ENOSPC)
			}
			f.crash(CrashDuringReplay)
			data, offset = data[written:], offset+written
		}
	}
	return nil
}

func (f *daemonFile) Truncate(size uint64) error {
	f.replaying()
	_, err := f.call(wire.OpSetattr, f.node, wire.Encode(wire.SetattrIn{Valid: wire.SetSize | wire.SetHandle, Handle: f.handle, Size: size}), nil)
	return err
}

func (f *daemonFile) Punch(offset, length uint64) error {
	f.replaying()
	in := wire.FallocateIn{Handle: f.handle, Offset: offset, Length: length, Mode: unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE}
	_, err := f.call(wire.OpFallocate, f.node, wire.Bytes(&in), nil)
	return err
}

func (f *daemonFile) Sync() error {
	_, err := f.call(wire.OpFsync, f.node, wire.Encode(wire.FsyncIn{Handle: f.handle}), nil)
	return err
}

func (f *daemonFile) Close() (err error) {
	if f.flags&unix.O_ACCMODE != unix.O_RDONLY {
		if _, err = f.call(wire.OpFlush, f.node, wire.Encode(wire.FlushIn{Handle: f.handle}), nil); errors.Is(err, unix.ENOSYS) {
			err = nil
		}
	}
	if !f.implicit {
		if _, err := f.call(wire.OpRelease, f.node, wire.Encode(wire.ReleaseIn{Handle: f.handle, Flags: f.flags}), nil); errors.Is(err, errSevered) {
			return err
		}
	}
	return err
}
