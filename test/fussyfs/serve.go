package fussyfs

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// daemon is one process of the program.
type daemon struct {
	habit                    Habit
	home, store, mountpoint  string
	passwordFile, tempFolder string
	// child says that another process of this run started this one.
	child bool
	// device is the descriptor of /dev/fuse that a parent and its child share, or -1.
	device int
	// doomed makes the next request for the root's attributes kill the process.
	doomed atomic.Bool
}

func run(args []string) error {
	d := &daemon{}
	flags := flag.NewFlagSet("fussyfs", flag.ContinueOnError)
	flags.StringVar((*string)(&d.habit), "habit", "", "")
	flags.StringVar(&d.home, "home", "", "")
	flags.StringVar(&d.passwordFile, "password-file", "", "")
	flags.StringVar(&d.tempFolder, "tmp-path", "", "")
	flags.BoolVar(&d.child, "child", false, "")
	flags.IntVar(&d.device, "device", -1, "")
	if flags.Parse(args) != nil || flags.NArg() != 2 || !slices.Contains(Habits(), d.habit) {
		return errors.New("usage: fussyfs --habit HABIT --home FOLDER STORE MOUNTPOINT")
	}
	d.store, d.mountpoint = flags.Arg(0), flags.Arg(1)
	switch {
	case d.habit == Daemonizes && !d.child:
		return d.daemonize(args)
	case d.habit == SupervisesItsServer && !d.child:
		return d.supervise(args)
	case d.habit == MountsFromAChild && d.child:
		return d.mountDevice()
	}
	if err := d.beforeMount(); err != nil {
		return err
	}
	return d.serve(args)
}

func (d *daemon) serve(args []string) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	server, err := d.mount(args)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		server.Wait()
		ended <- nil
	}()
	go func() {
		if err := d.afterMount(); err != nil {
			ended <- err
		}
	}()
	select {
	case err = <-ended:
	case <-terminated:
		err = errors.New("terminated")
		if d.habit == CleansUp {
			d.cleanUp()
		}
	}
	if d.tempFolder != "" {
		err = errors.Join(err, os.Remove(d.tempFile()))
	}
	return err
}

func (d *daemon) mount(args []string) (*fuse.Server, error) {
	if d.habit == MountsFromAChild {
		if err := d.mountFromChild(args); err != nil {
			return nil, err
		}
	}
	target := d.mountpoint
	if d.device >= 0 {
		// go-fuse takes this for a descriptor that is mounted already.
		target = fmt.Sprintf("/dev/fd/%d", d.device)
	}
	var store syscall.Stat_t
	if err := syscall.Stat(d.store, &store); err != nil {
		return nil, fmt.Errorf("find the store: %w", err)
	}
	loopback := &fs.LoopbackRoot{Path: d.store, Dev: store.Dev}
	top := &root{LoopbackNode: fs.LoopbackNode{RootData: loopback}, daemon: d}
	loopback.RootNode = top
	timeout := time.Second
	return fs.Mount(target, top, &fs.Options{
		EntryTimeout: &timeout, AttrTimeout: &timeout, RootStableAttr: &fs.StableAttr{Ino: 1},
		MountOptions: fuse.MountOptions{
			Name: "fussyfs", FsName: d.store, DirectMount: d.device < 0,
			// With passthrough, files would go on working on a plain mount whose daemon has gone.
			DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		},
	})
}

// root is the top folder.
type root struct {
	fs.LoopbackNode
	daemon *daemon
}

func (r *root) Getattr(ctx context.Context, file fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	if r.daemon.doomed.Load() {
		die("doomed")
	}
	return r.LoopbackNode.Getattr(ctx, file, out)
}

func die(reason string) {
	fmt.Fprintln(os.Stderr, "fussyfs: killing myself:", reason)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

func (d *daemon) inHome(name string) string { return filepath.Join(d.home, name) }

func (d *daemon) approve() error {
	file, err := os.OpenFile(d.inHome(approvalsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, os.Getpid())
	return errors.Join(err, file.Close())
}
