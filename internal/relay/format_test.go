package relay

import (
	"errors"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/test/formats"
)

// sampleHistory has each kind of change, and each field in one of them.
func sampleHistory() []history.Change {
	file := history.Attr{Mode: unix.S_IFREG | 0o640, UID: 1, GID: 2, Rdev: 3, Size: 4, Ino: 5, Atime: 6, Mtime: -7, Ctime: 8, Shared: 9}
	changes := []history.Change{
		{Kind: history.Listed, Path: "witness", Attr: history.Attr{Mode: unix.S_IFDIR}},
		{Kind: history.Seen, Path: "old", Attr: file},
		{Kind: history.Sampled, Path: "old", Sum: 10},
		{Kind: history.SawBytes, Path: "old", Offset: 1, Length: 2},
		{Kind: history.SawXattr, Path: "old", Name: "user.tag", Value: "before"},
		{Kind: history.Made, Path: "new", Attr: history.Attr{Mode: unix.S_IFREG | 0o600}},
		{Kind: history.Wrote, Path: "new", Length: 5, Data: 1},
		{Kind: history.Linked, Path: "new", Name: "link", Fields: history.LinkCount | history.SameIno},
		{Kind: history.Removed, Path: "link", Doubtful: true},
		{Kind: history.Renamed, Path: "new", Name: "folder/new"},
		{Kind: history.Exchanged, Path: "folder/new", Name: "old"},
		{Kind: history.Zeroed, Path: "old", Offset: 1, Length: 1},
		{Kind: history.Resized, Path: "old", Offset: 3},
		{Kind: history.SetAttr, Path: "old", Fields: history.Mode | history.Owner | history.Mtime | history.Atime, Attr: file},
		{Kind: history.SetXattr, Path: "old", Name: "user.tag", Value: "after"},
		{Kind: history.RemovedXattr, Path: "folder/new", Name: "user.tag"},
		{Kind: history.Released, Path: "folder/new", Fields: history.Xattrs},
		{Kind: history.Parked, Name: "spare", Length: 2},
	}
	for i := range changes {
		changes[i].At, changes[i].By = 1e18+int64(i), history.Caller{UID: 1000, GID: 100, PID: 77}
	}
	return changes
}

func TestAStateOfVersion2OpensWhole(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.MemfdCreate("sample", unix.MFD_CLOEXEC)
	check(err)
	file := os.NewFile(uintptr(fd), "sample")
	formats.Pages(t, "state-v2.pages.gz", file)
	r := &Relay{config: Config{Log: slog.New(slog.DiscardHandler)}}
	r.st, err = state.Open(file, nil)
	check(err)
	defer func() { check(errors.Join(r.st.Close(), file.Close())) }()
	check(errors.Join(r.loadHistory(), r.loadLosses()))

	var changes []history.Change
	for reader := r.st.Listings.Read(&r.st.Mount.Changes); ; {
		record, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		change, decodeErr := history.Decode(record)
		check(errors.Join(err, decodeErr))
		changes = append(changes, change)
	}
	if !slices.Equal(changes, sampleHistory()) {
		t.Errorf("the history is %+v", changes)
	}
	if data, err := r.source(1); err != nil || string(data) != "bytes" || r.history.tree.Content("old").FinalSize() != 3 {
		t.Errorf("the write has %q, %v", data, err)
	}
	if l := r.losses; !maps.Equal(l.paths, map[string]bool{"lost": true}) || l.damage != "a reason" || l.rescue != "/rescue" {
		t.Errorf("the losses are %+v", l)
	}
	if m := r.st.Mount; m.SavingUntil != 11 || history.Fields(m.Unkept) != history.Owner || m.Misses != 2 || !m.Forgetful || m.Replayed {
		t.Errorf("the mount is %+v", m)
	}
}
