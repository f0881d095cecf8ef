package scripted

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// trapped records requests and springs the trap, around a loopback file system.
type trapped struct {
	fuse.RawFileSystem
	control   Control
	calls     *os.File
	keepPages bool
	// With streamsOnly, streams has the open files that are being written, by their handles.
	streamsOnly bool
	mu          sync.Mutex // protects the fields below
	atExit      func() fuse.Status
	streams     map[uint64]bool
}

func (t *trapped) around(cancel <-chan struct{}, in *fuse.InHeader, op Op, name string, apply func() fuse.Status) fuse.Status {
	if err := json.NewEncoder(t.calls).Encode(Call{Op: op, Name: name, UID: in.Uid, GID: in.Gid, PID: in.Pid}); err != nil {
		return fuse.ToStatus(err)
	}
	trap, err := peek[Trap](t.control, trapBox)
	if err != nil || trap.Op != op || (trap.Name != "" && trap.Name != name) ||
		os.Rename(t.control.path(trapBox), t.control.path(sprungBox)) != nil {
		return apply()
	}
	switch trap.Action {
	case Stall, Hold:
		if trap.Action == Hold {
			cancel = nil
		}
		for !t.control.has(releaseBox) {
			select {
			case <-cancel:
				return fuse.EINTR
			case <-time.After(pollInterval):
			}
		}
		return apply()
	case DieAfter:
		apply()
		err = unix.Kill(os.Getpid(), unix.SIGKILL)
	case FailThenDie:
		time.AfterFunc(20*pollInterval, func() { _ = unix.Kill(os.Getpid(), unix.SIGKILL) })
		return fuse.EIO
	case Fail:
		return fuse.EIO
	case PutOff:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.atExit = apply
		return fuse.OK
	case DieBefore:
		err = unix.Kill(os.Getpid(), unix.SIGKILL)
	default:
		err = sendToRelay(malformed(trap.Action, in.Unique))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scripted:", err)
		return fuse.EIO
	}
	select {}
}

// malformed returns a bad answer to a request whose true answer has a body.
func malformed(action Action, unique uint64) []byte {
	answer := func(length, errno uint32, body int) []byte {
		header := binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, length), errno)
		return append(binary.NativeEndian.AppendUint64(header, unique), make([]byte, body)...)
	}
	switch action {
	case SendRunt:
		return []byte{1, 2, 3}
	case SendWrongLength:
		return answer(1<<31, 0, 128)
	case SendShortBody:
		return answer(16+5, 0, 5)
	case SendBadErrno:
		return answer(16, 5, 0)
	default:
		return harness.Noise(unique, 999)
	}
}

// sendToRelay writes to the socket that Belay gave this process in place of /dev/fuse.
func sendToRelay(message []byte) error {
	for fd := 3; fd < 256; fd++ {
		if kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err == nil && kind == unix.SOCK_SEQPACKET {
			_, err := unix.Write(fd, message)
			return err
		}
	}
	return errors.New("this daemon has no socket to a relay")
}

// tune turns passthrough off, so that a plain mount sends its reads and writes here too.
func (t *trapped) tune(out *fuse.OpenOut) {
	out.OpenFlags &^= fuse.FOPEN_PASSTHROUGH
	out.BackingID = 0
	if t.keepPages {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
}

func (t *trapped) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return t.around(cancel, &in.InHeader, Mkdir, name, func() fuse.Status { return t.RawFileSystem.Mkdir(cancel, in, name, out) })
}

func (t *trapped) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return t.around(cancel, &in.InHeader, Mknod, name, func() fuse.Status { return t.RawFileSystem.Mknod(cancel, in, name, out) })
}

func (t *trapped) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	defer t.tune(&out.OpenOut)
	defer func() { t.stream(out.Fh, true) }()
	return t.around(cancel, &in.InHeader, Create, name, func() fuse.Status { return t.RawFileSystem.Create(cancel, in, name, out) })
}

func (t *trapped) Symlink(cancel <-chan struct{}, in *fuse.InHeader, target string, name string, out *fuse.EntryOut) fuse.Status {
	return t.around(cancel, in, Symlink, name, func() fuse.Status { return t.RawFileSystem.Symlink(cancel, in, target, name, out) })
}

func (t *trapped) Link(cancel <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return t.around(cancel, &in.InHeader, Link, name, func() fuse.Status { return t.RawFileSystem.Link(cancel, in, name, out) })
}

func (t *trapped) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	header, name := *in, strings.Clone(name) // It may be applied after its buffer has been used again.
	return t.around(cancel, in, Unlink, name, func() fuse.Status { return t.RawFileSystem.Unlink(cancel, &header, name) })
}

func (t *trapped) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return t.around(cancel, in, Rmdir, name, func() fuse.Status { return t.RawFileSystem.Rmdir(cancel, in, name) })
}

func (t *trapped) Rename(cancel <-chan struct{}, in *fuse.RenameIn, name string, to string) fuse.Status {
	return t.around(cancel, &in.InHeader, Rename, name, func() fuse.Status { return t.RawFileSystem.Rename(cancel, in, name, to) })
}

func (t *trapped) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	defer t.tune(out)
	if writes := in.Flags&unix.O_ACCMODE != unix.O_RDONLY; t.streamsOnly && (writes && in.Flags&unix.O_TRUNC == 0 || !writes && t.stream(0, false)) {
		return fuse.EPERM
	}
	return t.around(cancel, &in.InHeader, Open, "", func() fuse.Status { return t.RawFileSystem.Open(cancel, in, out) })
}

// stream notes whether a handle writes a new file, and reports whether any does.
func (t *trapped) stream(handle uint64, writes bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.streams, handle); writes {
		t.streams[handle] = true
	}
	return len(t.streams) > 0
}

func (t *trapped) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	t.stream(in.Fh, false)
	t.RawFileSystem.Release(cancel, in)
}

func (t *trapped) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (n uint32, status fuse.Status) {
	status = t.around(cancel, &in.InHeader, Write, "", func() fuse.Status {
		n, status = t.RawFileSystem.Writev(cancel, in, data)
		return status
	})
	return n, status
}

func (t *trapped) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return t.around(cancel, &in.InHeader, Setattr, "", func() fuse.Status { return t.RawFileSystem.SetAttr(cancel, in, out) })
}

func (t *trapped) SetXAttr(cancel <-chan struct{}, in *fuse.SetXAttrIn, name string, data []byte) fuse.Status {
	return t.around(cancel, &in.InHeader, Setxattr, name, func() fuse.Status { return t.RawFileSystem.SetXAttr(cancel, in, name, data) })
}

func (t *trapped) RemoveXAttr(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return t.around(cancel, in, Removexattr, name, func() fuse.Status { return t.RawFileSystem.RemoveXAttr(cancel, in, name) })
}

func (t *trapped) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return t.around(cancel, &in.InHeader, Fsync, "", func() fuse.Status { return t.RawFileSystem.Fsync(cancel, in) })
}

func (t *trapped) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return t.around(cancel, &in.InHeader, Flush, "", func() fuse.Status { return t.RawFileSystem.Flush(cancel, in) })
}

func (t *trapped) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return t.around(cancel, &in.InHeader, Fallocate, "", func() fuse.Status { return t.RawFileSystem.Fallocate(cancel, in) })
}

func (t *trapped) CopyFileRange(cancel <-chan struct{}, in *fuse.CopyFileRangeIn) (n uint32, status fuse.Status) {
	status = t.around(cancel, &in.InHeader, CopyRange, "", func() fuse.Status {
		n, status = t.RawFileSystem.CopyFileRange(cancel, in)
		return status
	})
	return n, status
}

func (t *trapped) Lseek(cancel <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return t.around(cancel, &in.InHeader, Lseek, "", func() fuse.Status { return t.RawFileSystem.Lseek(cancel, in, out) })
}

func (t *trapped) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return t.around(cancel, &in.InHeader, LockWait, "", func() fuse.Status { return t.RawFileSystem.SetLkw(cancel, in) })
}
