package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// giveTo makes a user other than root the owner of everything at and below some paths.
func giveTo(user uint32, roots ...string) error {
	if user == 0 {
		return nil
	}
	var err error
	for _, root := range roots {
		err = errors.Join(err, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, unix.Lchown(path, int(user), int(user)))
		}))
	}
	return err
}

// AsOwner calls use as the user who made the mount. The kernel keeps even root out of an ordinary user's.
func (m *Mount) AsOwner(use func() error) error {
	if m.user == 0 {
		return use()
	}
	done := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine. The raw calls change no other.
		runtime.LockOSThread()
		id := uintptr(m.user)
		for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
			if _, _, errno := unix.RawSyscall(call, id, id, id); errno != 0 {
				done <- fmt.Errorf("become user %d: %w", id, errno)
				return
			}
		}
		done <- use()
	}()
	return <-done
}
