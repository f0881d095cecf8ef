package fusemount

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// Identity tells one mount from another at the same place.
type Identity struct {
	// ID and Device are given out again as soon as the mount is gone.
	ID     int    `json:"id"`
	Device uint64 `json:"device"`
	Type   string `json:"type"`
	// Unique is never given out twice in one boot. It is zero before Linux 6.8, and for a
	// mount that another covers.
	Unique uint64 `json:"unique,omitempty"`
}

// Resembles says that nothing shows the two to be different mounts.
func (id Identity) Resembles(other Identity) bool {
	if id.Unique == 0 || other.Unique == 0 {
		id.Unique, other.Unique = 0, 0
	}
	return id == other
}

// At lists the mounts that a canonical path leads to, the visible one first. It leaves out
// those that a mount on a folder above hides.
func At(mountpoint string) ([]Identity, error) {
	mounts, err := mount.Infos(nil)
	if err != nil {
		return nil, err
	}
	var stack []Identity
	for _, info := range mount.Stacks(mounts)[mountpoint] {
		device := mount.DeviceOf(info)
		stack = append(stack, Identity{ID: info.ID, Device: device, Type: info.FSType})
	}
	if len(stack) > 0 {
		// With no attribute asked for and DONT_SYNC, the kernel sends the mount no request.
		const flags = unix.AT_STATX_DONT_SYNC | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
		var stat unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, mountpoint, flags, unix.STATX_MNT_ID_UNIQUE, &stat)
		if err == nil && stat.Mask&unix.STATX_MNT_ID_UNIQUE != 0 {
			stack[0].Unique = stat.Mnt_id
		}
	}
	return stack, nil
}

// Where returns the path of a mount that is known to be alive, if it is in the mount
// table. The path changes when a folder above it is renamed.
func Where(id Identity) (path string, found bool) {
	mounts, err := mount.Infos(func(info *mountinfo.Info) (bool, bool) {
		return info.ID != id.ID || mount.DeviceOf(info) != id.Device, false
	})
	if err != nil || len(mounts) == 0 {
		return "", false
	}
	return mounts[0].Mountpoint, true
}

// Severed says whether the mount has lost its server for good. Such a mount answers at
// once; one that does not answer is taken to be alive.
func Severed(mountpoint string) bool {
	const patience = 2 * time.Second
	answer := make(chan error, 1)
	go func() { answer <- unix.Statfs(mountpoint, new(unix.Statfs_t)) }()
	select {
	case err := <-answer:
		return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
	case <-time.After(patience):
		return false
	}
}

// Canonical returns the path that the mount table would give for a mount at path. It
// sends no request to a mount there, and the path need not exist.
func Canonical(path string) (string, error) {
	const maxLinks = 40
	if !filepath.IsAbs(path) {
		here, err := unix.Getwd() // os.Getwd would stat it.
		if err != nil {
			return "", fmt.Errorf("find the working directory: %w", err)
		}
		path = filepath.Join(here, path)
	}
	path = filepath.Clean(path)
	target := make([]byte, unix.PathMax)
	for range maxLinks {
		parent := filepath.Dir(path)
		if resolved, err := filepath.EvalSymlinks(parent); err == nil {
			parent = resolved
		}
		path = filepath.Join(parent, filepath.Base(path))
		size, _ := unix.Readlink(path, target)
		if size <= 0 {
			return path, nil
		}
		if path = filepath.Clean(string(target[:size])); !filepath.IsAbs(path) {
			path = filepath.Join(parent, path)
		}
	}
	return "", fmt.Errorf("resolve %s: %w", path, unix.ELOOP)
}
