package fusemount

import (
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// ServeEmpty takes over a mounted device, and serves an empty folder with inode 1 in which nothing
// can be made, until the mount is gone.
func ServeEmpty(device int) error {
	tree := fs.NewNodeFS(&fs.Inode{}, &fs.Options{RootStableAttr: &fs.StableAttr{Ino: 1}, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())})
	server, err := fuse.NewServer(tree, "/dev/fd/"+strconv.Itoa(device), &fuse.MountOptions{
		MaxWrite: unix.Getpagesize(), DisableSplice: true, Logger: log.New(io.Discard, "", 0),
	})
	if err != nil {
		return fmt.Errorf("serve an empty mount: %w", err)
	}
	go server.Serve()
	return nil
}
