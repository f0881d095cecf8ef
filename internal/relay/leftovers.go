package relay

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
)

// hiddenFiles returns what somebody would have to clear away if every process died now.
func (r *Relay) hiddenFiles() []HiddenFile {
	files := slices.Clone(r.config.Leftovers)
	for f := range r.st.Files.All() {
		n := r.st.Files.At(f).Node
		if !r.hidden(n) {
			continue
		}
		p, ok := r.hiddenPlace(n)
		if !ok {
			continue
		}
		file := HiddenFile{Path: r.st.PathAt(p)}
		for _, q := range r.requests {
			if q.Displaced == n && q.renames() {
				file.Was = q.Name2
			}
		}
		files = append(files, file)
	}
	return files
}

// clearLeftovers removes the hidden files of a mount that died whole. One whose replacement never
// arrived gets its name back.
func (t *task) clearLeftovers() {
	for _, file := range slices.Clone(t.config.Leftovers) {
		err := t.clearLeftover(file)
		if errors.Is(err, errSevered) {
			return
		} else if err != nil && !gone(err) {
			t.config.Log.Warn("cannot remove a hidden file that an earlier mount left", "file", file.Path, "error", err)
			continue
		}
		t.config.Leftovers = slices.DeleteFunc(t.config.Leftovers, func(other HiddenFile) bool { return other == file })
		t.risk.changed = true
	}
}

func (t *task) clearLeftover(file HiddenFile) (err error) {
	dir, name := path.Split(file.Path)
	if !strings.HasPrefix(name, state.HiddenStart) || strings.HasPrefix(name, t.prefix) {
		return nil
	}
	store, folder := t.daemon(), history.Root
	for step := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if folder, _, err = store.Lookup(folder, step); err != nil {
			return err
		}
	}
	if _, _, err := store.Lookup(folder, name); err != nil {
		return err
	}
	if file.Was != "" {
		if _, _, err := store.Lookup(folder, file.Was); errors.Is(err, unix.ENOENT) {
			return store.Rename(folder, name, folder, file.Was)
		} else if err != nil {
			return err
		}
	}
	return store.Unlink(folder, name)
}
