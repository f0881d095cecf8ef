package relay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that uploads what its predecessor left in the cache may not tell its own directory
// entries. It then takes the file for what the store had before, which may be nothing, and the
// next write makes that so. A close sets this right, if it comes before the upload ends.

// Inheritance is the uploads that a daemon found in its cache when it started.
type Inheritance struct {
	Uploads []Upload `json:"uploads,omitempty"`
	// NotBefore is the earliest that any of them starts, on the system's monotonic clock.
	NotBefore time.Duration `json:"notBefore,omitempty"`
}

// Upload is a file that only the daemon's cache has.
type Upload struct {
	// Path is relative to the mount point.
	Path string `json:"path"`
	Size uint64 `json:"size"`
}

var errMistaken = errors.New("the daemon has uploaded it, and now mistakes its size")

// adoptUploads opens and closes each inherited file, before anything else can. It fails if the
// daemon is already wrong about one: the next will find that file in the store.
func (t *task) adoptUploads() error {
	for _, upload := range t.s.Inheritance.Uploads {
		switch err := t.adopt(upload); {
		case errors.Is(err, errSevered):
			return err
		case errors.Is(err, errMistaken) && !slices.Contains(t.mistaken, upload.Path):
			t.mistaken = append(t.mistaken, upload.Path)
			return fmt.Errorf("%q was left in its cache: %w", upload.Path, err)
		case err != nil:
			t.config.Log.Warn("cannot open a file that waits for its upload; it may look empty or old afterwards", "file", upload.Path, "error", err)
		}
	}
	t.mistaken, t.s.Inheritance = nil, Inheritance{}
	return nil
}

func (t *task) adopt(upload Upload) error {
	entry := wire.EntryOut{Node: 1}
	for name := range strings.SplitSeq(upload.Path, "/") {
		var err error
		if entry, err = t.peek(entry.Node, name); err != nil {
			return err
		}
	}
	switch {
	case fileType(entry.Attr) != unix.S_IFREG:
		return errors.New("it is no regular file")
	case entry.Attr.Size != upload.Size:
		return errMistaken
	case upload.Size > 0 && t.clock.now() < t.s.Inheritance.NotBefore:
		if err := t.visit(entry, unix.O_RDONLY); err != nil || t.clock.now() < t.s.Inheritance.NotBefore {
			return err
		}
	}
	// Its upload may be under way, and only a change makes the daemon start that again.
	if upload.Size == 0 {
		return t.visit(entry, unix.O_RDWR|unix.O_TRUNC)
	}
	return t.visit(entry, unix.O_RDWR)
}

// visit opens a file, uses it, and closes it. Its bytes and its time stay as they are.
func (t *task) visit(entry wire.EntryOut, flags uint32) error {
	body, err := t.call(wire.OpOpen, entry.Node, wire.Encode(wire.OpenIn{Flags: flags}), nil)
	if err != nil {
		return err
	}
	handle, writes := wire.Get[wire.OpenOut](body).Handle, flags != unix.O_RDONLY
	in := wire.SetattrIn{Valid: wire.SetMtime, Mtime: entry.Attr.Mtime, MtimeNsec: entry.Attr.MtimeNsec}
	if entry.Attr.Size == 0 {
		in.Valid, in.Handle = in.Valid|wire.SetSize|wire.SetHandle, handle
	} else {
		err = t.touchLastByte(entry, handle, writes)
	}
	if err == nil && writes {
		_, err = t.call(wire.OpSetattr, entry.Node, wire.Bytes(&in), nil)
	}
	_, closeErr := t.call(wire.OpRelease, entry.Node, wire.Encode(wire.ReleaseIn{Handle: handle, Flags: flags}), nil)
	return errors.Join(err, closeErr)
}

// touchLastByte checks that an open file ends where it should, and may write its last byte again.
func (t *task) touchLastByte(entry wire.EntryOut, handle uint64, rewrite bool) error {
	in := wire.IOIn{Handle: handle, Offset: entry.Attr.Size - 1, Size: 2}
	last, err := t.call(wire.OpRead, entry.Node, wire.Encode(in), nil)
	switch {
	case err != nil:
		return err
	case len(last) != 1:
		return errMistaken
	case rewrite:
		in.Size = 1
		_, err = t.call(wire.OpWrite, entry.Node, wire.Encode(in), []byte{last[0]})
	}
	return err
}
