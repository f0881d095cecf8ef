package scripted

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const pollInterval = 5 * time.Millisecond

// serve takes the control folder, the backing folder, the mount point and options.
func serve(args []string) error {
	control := Control{args[0]}
	root, err := fs.NewLoopbackRoot(args[1])
	if err != nil {
		return err
	}
	calls, err := os.OpenFile(control.path(callsBox), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	var timeout time.Duration
	opts := &fs.Options{
		EntryTimeout: &timeout, AttrTimeout: &timeout, NegativeTimeout: &timeout, NullPermissions: true,
		MountOptions: fuse.MountOptions{Name: "scripted", DirectMount: true, EnableLocks: true},
	}
	for _, option := range args[3:] {
		switch Option(option) {
		case LongCache:
			timeout = time.Hour
		case NoPassthrough:
			opts.DisabledCapabilities |= fuse.CAP_PASSTHROUGH
		case StreamsOnly:
			opts.ExtraCapabilities |= fuse.CAP_ATOMIC_O_TRUNC
		case StableInodes:
			opts.RootStableAttr = &fs.StableAttr{Ino: 1 << 30}
		case AllowOther:
			opts.AllowOther = true
		default:
			opts.Options = append(opts.Options, option)
		}
	}
	syscall.Umask(0)
	daemon := &trapped{RawFileSystem: fs.NewNodeFS(root, opts), control: control, calls: calls, keepPages: timeout > 0}
	daemon.streamsOnly, daemon.streams = slices.Contains(args[3:], string(StreamsOnly)), map[uint64]bool{}
	server, err := fuse.NewServer(daemon, args[2], &opts.MountOptions)
	if err != nil {
		return err
	}
	go sendNotices(control, root.EmbeddedInode())
	server.Serve()
	if daemon.atExit != nil {
		daemon.atExit()
	}
	return nil
}

func sendNotices(control Control, root *fs.Inode) {
	for range time.Tick(pollInterval) {
		notice, err := peek[Notice](control, noticeBox)
		if err != nil || os.Remove(control.path(noticeBox)) != nil {
			continue
		}
		var result noticeResult
		if result.Data, err = notify(root, notice); err != nil {
			result.Error = fmt.Sprintf("notify %s of %s: %v", notice.Kind, notice.Path, err)
		}
		if err := post(control, resultBox, result); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

func notify(root *fs.Inode, notice Notice) ([]byte, error) {
	var parent *fs.Inode
	var name string
	node := root
	for name = range strings.SplitSeq(notice.Path, "/") {
		if node == nil {
			return nil, errors.New("the folder has not been looked up")
		}
		parent, node = node, node.GetChild(name)
	}
	if node == nil && notice.Kind != InvalidateEntry {
		return nil, errors.New("the file has not been looked up")
	}
	var errno syscall.Errno
	var data []byte
	switch notice.Kind {
	case InvalidateContent:
		errno = node.NotifyContent(0, 0)
	case InvalidateEntry:
		errno = parent.NotifyEntry(name)
	case Delete:
		errno = parent.NotifyDelete(name, node)
	case StoreData:
		errno = node.WriteCache(0, notice.Data)
	case RetrieveData:
		var n int
		data = make([]byte, 4096)
		n, errno = node.ReadCache(0, data)
		data = data[:n]
	}
	if errno != 0 {
		return nil, errno
	}
	return data, nil
}
