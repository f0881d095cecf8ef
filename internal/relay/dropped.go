package relay

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
)

// A daemon that is killed as it opens or closes a cached file leaves that file in doubt, unless it
// was sealed, and the next daemon drops it. The journal then brings the stored file up to date. But
// an upload may overwrite the stored file in place, which leaves nothing to bring up to date.

// sealCached has a cached file sealed after a close, which may have queued its upload, unless the
// journal has all of it. The file's calls wait meanwhile, since they could put it in doubt.
//
// The close fails if the daemon cannot download the rest of the file. It then never uploads the
// changes, and the next daemon downloads over them.
func (t *task) sealCached(n state.NodeRef, closeErr error) {
	node := t.st.Nodes.At(n)
	if t.s.Traits.Linger == 0 || node.Link == 0 || t.st.Files.At(node.File).Flags&(state.Dirty|state.Whole) != state.Dirty {
		return
	}
	for h, handle := range t.st.HandlesOf(node.File) {
		if handle.Flags&state.Pending != 0 && t.handleBound(h) {
			closeErr = nil // The daemon still has the changes open, so the error is not about them.
		}
	}
	release := t.latchAll(latchKey{kind: latchSeal, node: n})
	reports, err := t.askCache(CacheQuestion{Paths: [][]byte{[]byte(t.st.Path(n))}}) // To ask is to seal.
	release()
	if closeErr == nil || err == nil && (reports[0].State == CacheSafe || reports[0].State == CacheUploaded) {
		return
	}
	defer t.latchAll(latchKey{kind: latchRestore, node: n})()
	if !t.s.severed {
		t.lose(node.File, "the daemon could not store it at its last close: "+closeErr.Error())
	}
}

func (t *task) awaitSeal(n state.NodeRef) {
	if t.s.Traits.Linger != 0 {
		t.awaitFree(latchKey{kind: latchSeal, node: n})
	}
}

// names reports whether a dropped file is the one at a path in the mount.
func (i Inheritance) names(dropped DroppedFile, path string) bool {
	return dropped.Path == path || i.Unrooted && strings.HasSuffix(dropped.Path, "/"+path)
}

// lostAs returns the lost path that a dropped file stands for, if there is one.
func (t *task) lostAs(dropped DroppedFile) (path string, lost bool) {
	for _, path := range t.lostUnder(".") {
		if t.s.Inheritance.names(dropped, path) {
			return path, true
		}
	}
	return "", false
}

// rescueDropped is loud about each dropped file whose journal has overflowed. It leaves the files
// that are not lost to discardDropped.
func (t *task) rescueDropped() {
	inherited := &t.s.Inheritance
	inherited.Dropped = slices.DeleteFunc(slices.Clone(inherited.Dropped), func(dropped DroppedFile) bool {
		for f := range t.st.Files.All() {
			if file := t.st.Files.At(f); file.Flags&state.Unprotected != 0 && inherited.names(dropped, t.st.Path(file.Node)) {
				t.rescue(t.st.Path(file.Node), dropped.copyTo)
				t.lose(f, "the journal did not hold them, and the daemon dropped its cached file, which is kept as "+dropped.Copy)
			}
		}
		_, lost := t.lostAs(dropped)
		return lost
	})
}

// discardDropped follows the replay. It keeps the copy of a file that the replay has found lost, or has not reached.
func (t *task) discardDropped() {
	var needless []string
	for _, dropped := range t.s.Inheritance.Dropped {
		if path, lost := t.lostAs(dropped); lost {
			t.rescue(path, dropped.copyTo)
			t.config.Log.Error("the daemon dropped a lost file from its cache; a copy is kept", "file", path, "copy", dropped.Copy)
		} else if !t.awaitsReplay(dropped) {
			needless = append(needless, dropped.Path)
		}
	}
	if len(needless) > 0 {
		_, _ = t.askCache(CacheQuestion{Discard: needless}) // The next daemon's start lists them again.
	}
}

func (t *task) awaitsReplay(dropped DroppedFile) bool {
	for f := range t.st.Files.All() {
		if file := t.st.Files.At(f); file.Flags&state.Dirty != 0 && !t.restored(file.Node) && t.s.Inheritance.names(dropped, t.st.Path(file.Node)) {
			return true
		}
	}
	return false
}

func (d DroppedFile) copyTo(to *os.File) error {
	from, err := os.OpenFile(d.Copy, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, from.Close())
}
