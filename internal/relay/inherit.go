package relay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that uploads what its predecessor left in the cache may not tell its own directory
// entries. It then takes the file for what the store had before, which may be nothing, and the
// next write makes that so. A close sets this right, if it comes before the upload ends.

// Inheritance is what a daemon with a write cache has from the one before it.
type Inheritance struct {
	// Uploads are those that it found in its cache when it started.
	Uploads []Upload `json:"uploads,omitempty"`
	// NotBefore is the earliest that any of them starts, on the system's monotonic clock.
	NotBefore time.Duration `json:"notBefore,omitempty"`
	Partials  Partials      `json:"partials,omitzero"`
	Dropped   []DroppedFile `json:"dropped,omitempty"`
	// Unrooted says that each path begins with some folders that lie above the mount point.
	Unrooted bool `json:"unrooted,omitempty"`
}

// Partials describes what uploads that were cut short may have left in the store: the files in
// any of the folders whose names end in any of the suffixes. Only this mount makes such names.
type Partials struct {
	Folders  []string `json:"folders"`
	Suffixes []string `json:"suffixes"`
}

// DroppedFile is a file that the daemon found in its cache, and took for unusable.
type DroppedFile struct {
	Path string `json:"path"`
	// Copy is where its bytes were saved, as the daemon would name that place.
	Copy string `json:"copy"`
}

// Upload is a file that only the daemon's cache has.
type Upload struct {
	// Path is relative to the mount point.
	Path string `json:"path"`
	Size uint64 `json:"size"`
	// Done says that the upload ended before the daemon mounted.
	Done bool `json:"done,omitempty"`
}

var errMistaken = errors.New("the daemon has uploaded it, and now mistakes its size")

// adoptUploads opens and closes each inherited file, before anything else can. It fails if the
// daemon is already wrong about one: the next will find that file in the store.
func (t *task) adoptUploads() error {
	if err := t.removePartials(); err != nil {
		return err
	}
	for _, upload := range t.s.Inheritance.Uploads {
		// Adopting changes a file's record in the cache, which the keeper may just have found clean.
		if t.usesNoMoreFiles() {
			break
		}
		switch err := t.adopt(upload); {
		case errors.Is(err, errSevered):
			return err
		case errors.Is(err, errMistaken) && !slices.Contains(t.mistaken, upload.Path):
			t.mistaken = append(t.mistaken, upload.Path)
			return fmt.Errorf("%q was left in its cache: %w", upload.Path, err)
		case err != nil:
			t.config.Log.Warn("cannot open a file that waits for its upload; it may look empty or old afterwards", "file", upload.Path, "error", err)
		case !upload.Done && !t.s.Inheritance.Unrooted:
			// The time of a cached file changes as daemons use it, and no other client can have replaced that.
			if n := t.nodeAt(upload.Path); n != 0 {
				t.st.Flag(n, 0, state.KnowsMtime)
			}
		}
	}
	t.mistaken, t.s.Inheritance.Uploads = nil, nil
	return nil
}

// readings returns the paths in the mount that an inherited path may stand for, longest first.
func (i Inheritance) readings(path string) []string {
	paths := []string{path}
	for i.Unrooted && path != "." {
		_, path, _ = strings.Cut(path, "/")
		path = cmp.Or(path, ".")
		paths = append(paths, path)
	}
	return paths
}

// peekPath is peek for a path of several names.
func (t *task) peekPath(dir uint64, path string) (entry wire.EntryOut, err error) {
	entry.Node = dir
	for name := range strings.SplitSeq(path, "/") {
		if name != "." && err == nil {
			entry, err = t.peek(entry.Node, name)
		}
	}
	return entry, err
}

// removePartials may hit an upload that this daemon has begun already, which then tries that one
// again. It fails if the daemon shows a file that it cannot remove, as one that such an upload has
// renamed since: the next daemon will not show it.
func (t *task) removePartials() error {
	partials := t.s.Inheritance.Partials
	for _, folder := range partials.Folders {
		for _, path := range t.s.Inheritance.readings(folder) {
			switch err := t.removeBySuffix(path, partials.Suffixes); {
			case errors.Is(err, errSevered):
				return err
			case err != nil && !slices.Contains(t.mistaken, path):
				t.mistaken = append(t.mistaken, path)
				return fmt.Errorf("it cannot remove what an unfinished upload left in %q: %w", path, err)
			case err != nil:
				t.config.Log.Warn("cannot remove what an unfinished upload left", "folder", path, "error", err)
			}
		}
	}
	return nil
}

func (t *task) removeBySuffix(folder string, suffixes []string) (failure error) {
	dir, err := t.peekPath(1, folder)
	var names []string
	if err == nil {
		names, err = t.namesIn(dir.Node)
	}
	if errors.Is(err, errSevered) {
		return err
	}
	for _, name := range names {
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			_, err := t.call(wire.OpUnlink, dir.Node, nil, wire.AppendNames(nil, name))
			failure = errors.Join(failure, ignoreGone(err))
		}
	}
	return failure
}

// findUpload looks an inherited file up.
func (t *task) findUpload(upload Upload) (entry wire.EntryOut, err error) {
	if !t.s.Inheritance.Unrooted {
		if entry, err = t.peekPath(1, upload.Path); errors.Is(err, unix.ENOENT) {
			return t.introduce(upload)
		}
		return entry, err
	}
	for _, path := range t.s.Inheritance.readings(upload.Path) {
		entry, err = t.peekPath(1, path)
		if errors.Is(err, errSevered) || err == nil && fileType(entry.Attr) == unix.S_IFREG && entry.Attr.Size == upload.Size {
			return entry, err
		}
	}
	return entry, unix.ENOENT
}

// introduce makes the daemon show a file of its cache, which it does not if it has forgotten the
// file's folder. The file is created for reading only: otherwise the daemon would empty it.
func (t *task) introduce(upload Upload) (wire.EntryOut, error) {
	names := strings.Split(upload.Path, "/")
	dir, name := uint64(1), names[len(names)-1]
	for _, folder := range names[:len(names)-1] {
		entry, err := t.peek(dir, folder)
		if errors.Is(err, unix.ENOENT) {
			entry, err = t.remakeFolder(dir, folder)
		}
		if err != nil {
			return entry, err
		}
		dir = entry.Node
	}
	in := wire.CreateIn{Flags: unix.O_RDONLY | unix.O_CREAT, Mode: unix.S_IFREG | 0o644}
	body, err := t.call(wire.OpCreate, dir, wire.Encode(in, name), nil)
	if err != nil {
		return wire.EntryOut{}, err
	}
	u := openUpload{node: wire.Get[wire.EntryOut](body).Node, handle: wire.Get[wire.OpenOut](body[wire.EntryOutSize:]).Handle}
	t.s.probed = append(t.s.probed, u.node)
	// The daemon turns to its cache only at the first use of a handle.
	_, err = t.call(wire.OpRead, u.node, wire.Encode(wire.IOIn{Handle: u.handle, Size: 1}), nil)
	_, closeErr := t.call(wire.OpRelease, u.node, wire.Encode(wire.ReleaseIn{Handle: u.handle}), nil)
	if err := errors.Join(err, closeErr); err != nil {
		return wire.EntryOut{}, err
	}
	return t.peek(dir, name)
}

func (t *task) adopt(upload Upload) error {
	entry, err := t.findUpload(upload)
	if err != nil {
		return err
	}
	switch {
	case fileType(entry.Attr) != unix.S_IFREG:
		return errors.New("it is no regular file")
	case entry.Attr.Size != upload.Size:
		return errMistaken
	case upload.Size > 0 && upload.Done:
		return t.visit(entry, unix.O_RDONLY)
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
