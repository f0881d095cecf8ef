package lazyfs

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	closeDelay = time.Second
	// honestEvery is how often a Lying daemon means its answer to fsync.
	honestEvery = 8
)

// daemon is one run of the program.
type daemon struct {
	habit Habit

	mu     sync.Mutex // protects the rest, and every inode
	image  *image
	fsyncs int
}

// serve takes the habit, the time that the last save takes, the store's folder and the mount point.
func serve(args []string) error {
	if len(args) != 4 || !slices.Contains(Habits(), Habit(args[0])) {
		return errors.New("usage: lazyfs HABIT SAVE-TIME STORE MOUNTPOINT")
	}
	saveTime, err := time.ParseDuration(args[1])
	if err != nil {
		return err
	}
	d := &daemon{habit: Habit(args[0])}
	if d.image, err = load(args[2]); err != nil {
		return err
	}
	ending := make(chan os.Signal, 1)
	signal.Notify(ending, syscall.SIGTERM, syscall.SIGINT)
	timeout := time.Second
	tree := fs.NewNodeFS(&node{daemon: d, inode: d.image.root}, &fs.Options{
		EntryTimeout: &timeout, AttrTimeout: &timeout, NullPermissions: true,
		RootStableAttr: &fs.StableAttr{Ino: rootIno},
	})
	// fs.Mount would open a file in this mount. A process that is killed just then waits for its own answer, and never ends.
	server, err := fuse.NewServer(tree, args[3], &fuse.MountOptions{Name: "lazyfs", DirectMount: true})
	if err != nil {
		return err
	}
	unmounted := make(chan struct{})
	go func() {
		server.Serve()
		close(unmounted)
	}()
	select {
	case <-unmounted:
	case <-ending:
		// Under Belay nothing is mounted at this path.
		_ = syscall.Unmount(args[3], syscall.MNT_DETACH)
	}
	// The lock is kept, so that nothing is acknowledged after the last save.
	d.mu.Lock()
	return d.image.saveAll(saveTime)
}

// synced answers an fsync. The caller holds the lock.
func (d *daemon) synced(file *inode) syscall.Errno {
	d.fsyncs++
	switch {
	case d.habit == AtExit, d.habit == AfterClose:
		return syscall.ENOSYS
	case d.habit == Lying && d.fsyncs%honestEvery != 0:
		return 0
	}
	return d.store(file)
}

// closed notes that a handle for writing was released.
func (d *daemon) closed(file *inode) {
	if d.habit != AfterClose {
		return
	}
	time.AfterFunc(closeDelay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		_ = d.store(file) // It is logged, and there is no caller left to tell.
	})
}

func (d *daemon) store(file *inode) syscall.Errno {
	if err := d.image.save(file); err != nil {
		fmt.Fprintln(os.Stderr, "lazyfs:", err)
		return syscall.EIO
	}
	return 0
}
