package filecopy

import (
	"sync/atomic"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/belay-storage/belay/test/harness"
)

// syncCounter is a daemon that counts what it is asked to make durable.
type syncCounter struct {
	fuse.RawFileSystem
	files, folders atomic.Int32
}

func (s *syncCounter) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	s.files.Add(1)
	return fuse.OK
}

func (s *syncCounter) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	s.folders.Add(1)
	return fuse.OK
}

func TestACopyOnFUSEAsksTheDaemonToStoreEachFileAndFolder(t *testing.T) {
	harness.Require(t)
	root, err := fs.NewLoopbackRoot(t.TempDir())
	harness.Check(t, err)
	daemon, dir := &syncCounter{RawFileSystem: fs.NewNodeFS(root, &fs.Options{})}, t.TempDir()
	server, err := fuse.NewServer(daemon, dir, &fuse.MountOptions{DirectMountStrict: true})
	harness.Check(t, err)
	go server.Serve()
	t.Cleanup(func() { harness.Check(t, server.Unmount()) })
	harness.Check(t, server.WaitMount())

	j := newJob(t, dir)
	sh(t, j.from, `mkdir below; echo a >a; echo b >below/b; ln -s nowhere link; mkfifo pipe`)
	j.run()
	if files, folders := daemon.files.Load(), daemon.folders.Load(); files != 2 || folders != 2 {
		t.Errorf("the daemon was asked to store %d files and %d folders, want 2 of each", files, folders)
	}
}
