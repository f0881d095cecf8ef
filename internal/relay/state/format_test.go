package state

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
	"github.com/belay-storage/belay/test/formats"
)

func memoryFile(t *testing.T) *os.File {
	fd, err := unix.MemfdCreate("sample", unix.MFD_CLOEXEC)
	must(t, err)
	return os.NewFile(uintptr(fd), "sample")
}

// The sample is the state of a real mount with 64 KiB of journal memory. One open file had got 17
// pages, of a to q; another was open and unlinked; and the daemon had not answered a GETATTR of the root.
func TestAStateOfVersion1OpensWhole(t *testing.T) {
	const page = 4096
	f := &fixture{t: t, file: memoryFile(t), spill: memoryFile(t)}
	formats.Pages(t, "state-v1.pages.gz", f.file)
	_, err := f.spill.Write(formats.Sample(t, "spill-v1"))
	must(t, err)
	f.crash()
	defer func() { must(t, errors.Join(f.Close(), f.file.Close(), f.spill.Close())) }()

	written := f.Nodes.At(f.Child(Place{f.Child(Place{Root, "reports"}), strings.Repeat("long-name-", 12)})).File
	file := f.Files.At(written)
	if file.Flags != Dirty|Created|Whole || file.Mode&0o777 != 0o640 || file.Tail.Bytes-file.Head.Bytes != 17*page || !f.Handles.At(file.Handles).Writable() {
		t.Errorf("the written file is %+v", file)
	}
	records, err := f.records(written)
	if _, spilled := f.Journal.Usage(); err != nil || len(records) != 17 || spilled == 0 {
		t.Fatalf("the journal has %d records, and %d bytes in the spill file: %v", len(records), spilled, err)
	}
	for i, record := range records {
		header, in := wire.Get[wire.InHeader]([]byte(record)), wire.Get[wire.IOIn]([]byte(record[wire.InHeaderSize:]))
		if header.Op != wire.OpWrite || in.Offset != uint64(i*page) || in.Size != page || !strings.HasSuffix(record, strings.Repeat(string(rune('a'+i)), page)) {
			t.Errorf("record %d is %+v, %+v", i, header, in)
		}
	}

	var hidden, inFlight int
	for ref := range f.Files.All() {
		if other := f.Files.At(ref); other.Flags&Hidden != 0 && strings.HasPrefix(f.Path(other.Node), f.HiddenPrefix()) {
			hidden++
		}
	}
	for ref := range f.Requests.All() {
		if header := wire.Get[wire.InHeader](f.Message(ref)); header.Op == wire.OpGetattr && header.Node == 1 && int(header.Len) == len(f.Message(ref)) {
			inFlight++
		}
	}
	if hidden != 1 || inFlight != 1 || f.Handles.Len() != 2 || !f.Mount.Greeted {
		t.Errorf("there are %d hidden files, %d requests in flight and %d handles", hidden, inFlight, f.Handles.Len())
	}
}
