package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Elsewhere returns a process of another mount namespace that has a wanted mount, or zero.
// It knows the processes that the proc file system at procDir shows.
func Elsewhere(procDir string, wanted func(Mount) bool) (pid int, err error) {
	return search(procDir, wanted, func(string, Table) bool { return true })
}

// BusyElsewhere is Elsewhere for a process that has a file open on the mount, or its working folder there.
func BusyElsewhere(procDir string, wanted func(Mount) bool) (pid int, err error) {
	return search(procDir, wanted, func(process string, mounts Table) bool {
		files, _ := os.ReadDir(filepath.Join(process, "fdinfo")) // It may have ended.
		for _, file := range files {
			info, _ := os.ReadFile(filepath.Join(process, "fdinfo", file.Name()))
			if slices.ContainsFunc(mounts, func(m Mount) bool { return bytes.Contains(info, fmt.Appendf(nil, "\nmnt_id:\t%d\n", m.ID)) }) {
				return true
			}
		}
		return slices.ContainsFunc([]string{"cwd", "root"}, func(link string) bool {
			var stat unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, filepath.Join(process, link), unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat)
			return err == nil && slices.ContainsFunc(mounts, func(m Mount) bool { return uint64(m.ID) == stat.Mnt_id })
		})
	})
}

// EachElsewhere calls visit for each such process, with its folder in procDir and the wanted mounts.
func EachElsewhere(procDir string, wanted func(Mount) bool, visit func(process string, mounts Table)) error {
	_, err := search(procDir, wanted, func(process string, mounts Table) bool {
		visit(process, mounts)
		return false
	})
	return err
}

// search puts a question about each process whose namespace has wanted mounts.
func search(procDir string, wanted func(Mount) bool, uses func(process string, mounts Table) bool) (pid int, err error) {
	own, err := os.Readlink("/proc/thread-self/ns/mnt")
	entries, listErr := os.ReadDir(procDir)
	if err := errors.Join(err, listErr); err != nil {
		return 0, fmt.Errorf("list the node's processes: %w", err)
	}
	byNamespace := map[string]Table{own: nil}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process whose namespace may not be named is read all the same.
		process := filepath.Join(procDir, entry.Name())
		namespace, err := os.Readlink(filepath.Join(process, "ns/mnt"))
		mounts, seen := byNamespace[namespace]
		if err != nil || !seen {
			table, err := readFrom(filepath.Join(process, "mountinfo"))
			if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) {
				continue // It has ended.
			}
			if err != nil {
				return 0, err
			}
			mounts = slices.DeleteFunc(table, func(m Mount) bool { return !wanted(m) })
			byNamespace[namespace] = mounts
		}
		if len(mounts) > 0 && uses(process, mounts) {
			return pid, nil
		}
	}
	return 0, nil
}
