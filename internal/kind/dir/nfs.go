package dir

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// A node's mount of the pool outlasts each volume's stay there, and on NFS so do its caches. So they are
// emptied by hand at both ends of a stay, as mounting and unmounting the export would do.

// OnNFS says whether an open folder is there.
func OnNFS(data *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(data.Fd()), &stat) == nil && stat.Type == unix.NFS_SUPER_MAGIC
}

// ForgetNames comes before Stage. Without it, a node that had the folder within the last minute may
// say that a file which another node has made since does not exist, or give its old size.
func ForgetNames(data *os.File) error {
	if !OnNFS(data) {
		return nil
	}
	tree, err := mount.CopyOpen(data)
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.ForgetNames()
}

// sendWrites leaves the node nothing to send later. A close does not send what is written to a mapping after it.
func sendWrites(data *os.File) error {
	if !OnNFS(data) {
		return nil
	}
	// An error is reported once, and may be an old one of any file on the pool.
	if unix.Syncfs(int(data.Fd())) == nil {
		return nil
	}
	if err := unix.Syncfs(int(data.Fd())); err != nil {
		return fmt.Errorf("the volume stays on this node until its last writes have reached the NFS server: %w", err)
	}
	return nil
}
