package onhost

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

const (
	// folderTick is how soon a holder sees that its folder was deleted.
	folderTick = 500 * time.Millisecond
	// folderPatrol is how soon it sees what the kernel does not report, such as a mount over the folder.
	folderPatrol = 15 * time.Second
)

// guardFolder makes the mount's folder again if it is deleted, or no command could reach the mount.
func (h *holder) guardFolder() {
	failing := false
	removals := make(chan os.Signal, 1)
	signal.Notify(removals, unix.SIGIO)
	for {
		h.folder.awaitRemoval(removals)
		time.Sleep(folderTick) // Whoever deletes it would find it not empty.
		if h.folder.hasControl() {
			continue
		}
		err := h.remakeFolder()
		if err == nil {
			h.log.Warn("the mount's state folder was deleted, and is made again", "folder", h.folder)
		} else if !failing {
			h.log.Error("the mount's state folder is gone: the mount goes on, and SIGTERM or umount ends it", "error", err)
		}
		failing = err != nil
	}
}

// awaitRemoval sleeps until a name leaves the folder or the one above it. It returns at once if the
// control socket is gone, or the kernel will not report that. It uses dnotify, because a user has
// only 128 instances of inotify for all programs.
func (f folder) awaitRemoval(removals <-chan os.Signal) {
	const dnDelete = 8
	for _, path := range []string{string(f), filepath.Dir(string(f))} {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		defer link.CloseAll(fd)
		// Without an owner the signal would go to this thread's ID, which names no process.
		_, ownerErr := unix.FcntlInt(uintptr(fd), unix.F_SETOWN, os.Getpid())
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_NOTIFY, dnDelete); err != nil || ownerErr != nil {
			return
		}
	}
	if f.hasControl() {
		select {
		case <-removals:
		case <-time.After(folderPatrol):
		}
	}
}

func (h *holder) remakeFolder() error {
	h.control.guarding.Lock()
	defer h.control.guarding.Unlock()
	if h.holds(func() bool { return h.upgrading }) {
		return errors.New("an upgrade is under way")
	}
	if err := makeStateDir(filepath.Dir(string(h.folder)), h.mountpoint); err != nil {
		return err
	}
	_, files := h.snapshot()
	var held, named unix.Stat_t
	if unix.Fstat(files.lock, &held) != nil || unix.Lstat(string(h.folder), &named) != nil || held.Dev != named.Dev || held.Ino != named.Ino {
		lock, err := h.folder.tryLock()
		if err != nil {
			return err
		}
		files.lock = lock
		h.Update(func() { h.files.lock, h.reported = lock, nil })
	}
	socket, err := h.folder.listen(files.lock)
	if err != nil {
		return err
	}
	listener, err := adoptListener(socket)
	if err != nil {
		link.CloseAll(socket)
		return errors.Join(err, h.folder.unlink(controlName))
	}
	h.Update(func() {
		h.files.listener, h.reported = socket, nil
		h.noteRemains()
	})
	_ = h.control.listener.Swap(listener).Close()
	go h.serveControl(listener)
	h.folder.advertise(h.mountpoint)
	return nil
}
