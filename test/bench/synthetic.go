package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/belay-storage/belay/test/harness"
)

const (
	folderSize = 1000
	// Node IDs are the number in the name plus one of these.
	firstFolder = 2
	firstFile   = 1 << 32
)

// synthetic is a daemon with no state: every numbered folder and file exists, may be
// cached for a day, and discards what is written to it.
type synthetic struct{ fuse.RawFileSystem }

func syntheticPath(i int) string { return fmt.Sprintf("dir-%012d/file-%011d", i/folderSize, i) }

func syntheticHelper() harness.Helper {
	return harness.Helper{Name: "synthetic", Run: func(args []string) error {
		server, err := fuse.NewServer(synthetic{fuse.NewDefaultRawFileSystem()}, args[0],
			&fuse.MountOptions{Name: "synthetic", DirectMount: true, MaxWrite: mib})
		if err == nil {
			server.Serve()
		}
		return err
	}}
}

func syntheticDaemon() harness.Daemon {
	return harness.Daemon{Name: "synthetic", Configure: func(s *harness.Store) error {
		s.Argv = syntheticHelper().Argv("{}")
		return nil
	}}
}

func attributes(node uint64) fuse.Attr {
	if node >= firstFile {
		return fuse.Attr{Ino: node, Mode: fuse.S_IFREG | 0o644, Nlink: 1}
	}
	return fuse.Attr{Ino: node, Mode: fuse.S_IFDIR | 0o755, Nlink: 2}
}

func (synthetic) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	kind, digits, _ := strings.Cut(name, "-")
	number, err := strconv.ParseUint(digits, 10, 31)
	switch {
	case err == nil && kind == "dir":
		out.NodeId = firstFolder + number
	case err == nil && kind == "file":
		out.NodeId = firstFile + number
	default:
		return fuse.ENOENT
	}
	out.Attr = attributes(out.NodeId)
	out.SetEntryTimeout(24 * time.Hour)
	out.SetAttrTimeout(24 * time.Hour)
	return fuse.OK
}

func (synthetic) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = attributes(in.NodeId)
	out.SetTimeout(24 * time.Hour)
	return fuse.OK
}

// Open asks for direct I/O, so that a long write does not fill the page cache.
func (synthetic) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (synthetic) Write(_ <-chan struct{}, _ *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fuse.OK
}
