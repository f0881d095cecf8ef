// Package quota limits the bytes below a folder with a project quota, as XFS and ext4 have when they
// are mounted with prjquota. statfs(2) of the folder, and so df, then shows the limit as the size.
//
// Files take the project of their folder when they are made. Those that are there already keep theirs,
// and can then no longer be renamed. So only an empty folder joins a project.
package quota

import (
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Project is a number that all users of a file system share.
type Project uint32

// attributes is struct fsxattr.
type attributes struct {
	flags, _, _ uint32
	project     Project
	_           [3]uint32
}

// record is struct if_dqblk. Its limit is in KiB.
type record struct {
	limit, _, _, _, _, inodes, _, _ uint64
	valid                           uint32
}

const (
	getAttributes, setAttributes = 0x801c581f, 0x401c5820 // FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR
	inheritsProject              = 0x200                  // FS_XFLAG_PROJINHERIT
	getRecord, setRecord         = 0x800007, 0x800008     // Q_GETQUOTA, Q_SETQUOTA
	ofProject, limitIsValid      = 2, 1                   // PRJQUOTA, QIF_BLIMITS
)

// Join gives an empty folder a project that has no files. The limit comes first, so that no crash
// leaves a project without one. It needs CAP_SYS_ADMIN and Linux 5.14.
func (p Project) Join(folder *os.File, limit int64) error {
	var now attributes
	if err := now.ioctl(folder, getAttributes); err != nil || now.project == p {
		return err
	}
	if now.project != 0 {
		return fmt.Errorf("the folder is in the project %d, whose limit it must not escape", now.project)
	}
	var found record
	if err := p.control(folder, getRecord, &found); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	if found.inodes > 0 {
		return fmt.Errorf("the project %d has other files", p)
	}
	if _, err := folder.Readdirnames(1); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the folder is not empty"), err)
	}
	if err := p.setLimit(folder, limit); err != nil {
		return err
	}
	now.project, now.flags = p, now.flags|inheritsProject
	return now.ioctl(folder, setAttributes)
}

// Limit sets the limit of a folder that has joined the project, and says whether the kernel enforces it.
func (p Project) Limit(folder *os.File, limit int64) (enforced bool) {
	var found record
	if !p.has(folder) || p.control(folder, getRecord, &found) != nil || found.limit != kibibytes(limit) && p.setLimit(folder, limit) != nil {
		return false
	}
	_, enforced = p.Used(folder, limit)
	return enforced
}

// Used needs no privilege. It knows the bytes only while such a limit is enforced, and not merely counted.
func (p Project) Used(folder *os.File, limit int64) (used int64, known bool) {
	var stat unix.Statfs_t
	if !p.has(folder) || unix.Fstatfs(int(folder.Fd()), &stat) != nil || int64(stat.Blocks)*stat.Bsize > limit {
		return 0, false
	}
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize, true
}

func (p Project) has(folder *os.File) bool {
	var now attributes
	return now.ioctl(folder, getAttributes) == nil && now.project == p && now.flags&inheritsProject != 0
}

func kibibytes(bytes int64) uint64 { return uint64(bytes) >> 10 }

func (p Project) setLimit(folder *os.File, limit int64) error {
	return p.control(folder, setRecord, &record{limit: kibibytes(limit), valid: limitIsValid})
}

func (p Project) control(folder *os.File, command uintptr, r *record) error {
	if _, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, folder.Fd(), command<<8|ofProject, uintptr(p), uintptr(unsafe.Pointer(r)), 0, 0); errno != 0 {
		return fmt.Errorf("use the file system's project quotas: %w", errno)
	}
	return nil
}

func (a *attributes) ioctl(folder *os.File, request uintptr) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, folder.Fd(), request, uintptr(unsafe.Pointer(a))); errno != 0 {
		return fmt.Errorf("use the folder's project: %w", errno)
	}
	return nil
}
