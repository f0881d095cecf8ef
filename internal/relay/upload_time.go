package relay

import (
	"errors"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// Stopping an upload changes its file's time. A kill can come before that is put back, so the
// request keeps a note of the file's own time and its path, for its next try.

func (t *task) noteTime(path string, attr wire.Attr) {
	if memo := wire.Encode(wire.SetattrIn{Mtime: attr.Mtime, MtimeNsec: attr.MtimeNsec}, path); len(memo) <= state.LongestMemo {
		t.st.SetMemo(t.req.ref, memo)
	}
}

func (t *task) dropTimeNote() { t.st.SetMemo(t.req.ref, nil) }

// mendTime acts on a note that an earlier try has left.
func (t *task) mendTime() {
	memo := t.st.Memo(t.req.ref)
	if len(memo) == 0 {
		return
	}
	noted := wire.Get[wire.SetattrIn](memo)
	path := string(memo[len(wire.Bytes(&noted)) : len(memo)-1])
	entry, err := t.peekPath(1, path)
	if err == nil {
		entry.Attr.Mtime, entry.Attr.MtimeNsec = noted.Mtime, noted.MtimeNsec
		err = t.putTimeBack(entry)
	}
	if errors.Is(err, errSevered) {
		return
	} else if err != nil {
		t.config.Log.Warn("cannot give a file its modification time back", "file", path, "error", err)
	}
	if n := t.nodeAt(path); n != 0 {
		t.st.Flag(n, 0, state.KnowsMtime)
	}
	t.dropTimeNote()
}

// putTimeBack fails if the stored file is gone. The daemon does not ask its store for a time that it
// believes the file to have, as when the application has set it. So another time comes first.
func (t *task) putTimeBack(entry wire.EntryOut) error {
	const beyondAnyPrecision = 10 // seconds
	set := func(seconds int64) error {
		in := wire.SetattrIn{Valid: wire.SetMtime, Mtime: seconds, MtimeNsec: entry.Attr.MtimeNsec}
		_, err := t.call(wire.OpSetattr, entry.Node, wire.Bytes(&in), nil)
		return err
	}
	err := set(entry.Attr.Mtime + beyondAnyPrecision)
	t.crash(CrashTimeAside)
	return errors.Join(err, set(entry.Attr.Mtime))
}
