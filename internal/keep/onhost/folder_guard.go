package onhost

import (
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

// folderTick is how often a holder looks whether its folder is still there.
const folderTick = 500 * time.Millisecond

// guardFolder makes the mount's folder again if it is deleted, or no command could reach the mount.
func (h *holder) guardFolder() {
	failing := false
	for range time.Tick(folderTick) {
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
