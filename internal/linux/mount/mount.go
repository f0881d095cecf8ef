// Package mount reads the mount table, and makes and removes bind mounts.
//
// This process sends no file system a request, so a FUSE mount that hangs holds no caller.
// A bind mount gets its restrictions before it appears: one that is made and then remounted
// is writable for a moment, and for good in the namespaces that it has spread to.
package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount is a line of the mount table.
type Mount struct {
	ID                 int
	Path, Source, Type string
	// Device is the same in all mounts of one file system, and in no other while any of them exists.
	Device   uint64
	ReadOnly bool
	// Root is the start of the path, inside the file system, of what is mounted.
	Root string
	// Stopped says that the file system takes no writes through any mount.
	Stopped bool
	// Covered says that Path does not lead to it, because of another mount there or on a folder above.
	Covered bool
}

// Table lists mounts, each after any that it covers.
type Table []Mount

// Infos is mountinfo.GetMounts, but with only the start of a long root. Anyone who can rename a folder
// that is bound elsewhere can make that longer than the library takes a line to be.
func Infos(filter mountinfo.FilterFunc) ([]*mountinfo.Info, error) {
	return infosFrom(ownTable, filter)
}

const ownTable = "/proc/thread-self/mountinfo"

func infosFrom(path string, filter mountinfo.FilterFunc) ([]*mountinfo.Info, error) {
	const rootField, longestRoot, longest = 3, 4 << 10, 60 << 10
	text, err := os.ReadFile(path)
	var short []byte
	for line := range bytes.Lines(text) {
		if fields := bytes.SplitN(line, []byte(" "), rootField+2); len(fields) > rootField && len(fields[rootField]) > longestRoot {
			// A cut at a slash splits no escape.
			root := fields[rootField][:longestRoot]
			fields[rootField] = root[:bytes.LastIndexByte(root, '/')+1]
			line = bytes.Join(fields, []byte(" "))
		}
		// No call can name a mount point that is this long.
		if len(line) <= longest {
			short = append(short, line...)
		}
	}
	infos, parseErr := mountinfo.GetMountsFromReader(bytes.NewReader(short), filter)
	if err := errors.Join(err, parseErr); err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return infos, nil
}

// Read returns this process's mount table.
func Read() (Table, error) { return readFrom(ownTable) }

// ReadOf returns another process's.
func ReadOf(pid int) (Table, error) { return readFrom(fmt.Sprintf("/proc/%d/mountinfo", pid)) }

func readFrom(path string) (Table, error) {
	infos, err := infosFrom(path, nil)
	if err != nil {
		return nil, err
	}
	stacks := Stacks(infos)
	height := func(info *mountinfo.Info) int {
		stack := stacks[info.Mountpoint]
		if depth := slices.Index(stack, info); depth >= 0 {
			return len(stack) - 1 - depth
		}
		return 0
	}
	slices.SortStableFunc(infos, func(a, b *mountinfo.Info) int { return height(a) - height(b) })
	table := make(Table, len(infos))
	for i, info := range infos {
		table[i] = Mount{
			ID: info.ID, Path: info.Mountpoint, Source: info.Source, Type: info.FSType, Root: info.Root,
			Covered:  slices.Index(stacks[info.Mountpoint], info) != 0,
			Device:   DeviceOf(info),
			ReadOnly: slices.Contains(strings.Split(info.Options+","+info.VFSOptions, ","), "ro"),
			Stopped: slices.ContainsFunc(strings.Split(info.VFSOptions, ","), func(option string) bool {
				return option == "ro" || option == "emergency_ro" || option == "shutdown"
			}),
		}
	}
	return table, nil
}

// Top returns the mount that is visible at a canonical path.
func (t Table) Top(path string) (Mount, bool) {
	for _, mount := range t {
		if mount.Path == path && !mount.Covered {
			return mount, true
		}
	}
	return Mount{}, false
}

// Restrictions are what a mount may take away.
type Restrictions struct {
	ReadOnly bool `json:"readOnly,omitempty"`
	NoExec   bool `json:"noExec,omitempty"`
	NoATime  bool `json:"noATime,omitempty"`
}

// Flags returns the restrictions as flags of mount(2).
func (r Restrictions) Flags() uintptr {
	return uintptr(r.bits(unix.MS_RDONLY, unix.MS_NOEXEC, unix.MS_NOATIME))
}

func (r Restrictions) bits(readOnly, noExec, noATime uint64) (bits uint64) {
	for bit, set := range map[uint64]bool{readOnly: r.ReadOnly, noExec: r.NoExec, noATime: r.NoATime} {
		if set {
			bits |= bit
		}
	}
	return bits
}

// Bind makes the mount at source appear at target too.
func Bind(source, target string, restrictions Restrictions) error {
	return attach(source, target, restrictions, 0)
}

// Replace puts the mount at source in place of the one at target. From Linux 6.5 on, the folder
// underneath never shows, where a container that started just then would put its writes.
func Replace(source, target string, restrictions Restrictions) error {
	const beneath = 0x200 // MOVE_MOUNT_BENEATH
	err := attach(source, target, restrictions, beneath)
	if !errors.Is(err, unix.EINVAL) {
		if err != nil {
			return err
		}
		return Detach(target)
	}
	if err := Detach(target); err != nil {
		return err
	}
	return Bind(source, target, restrictions)
}

func attach(source, target string, restrictions Restrictions, flags int) error {
	tree, err := Copy(source)
	if err != nil {
		return err
	}
	defer tree.Close()
	return tree.attach(target, restrictions, flags)
}

// Unmount removes the top mount at path. The error is EBUSY if it is in use.
func Unmount(path string) error { return unmount(path, 0) }

// Detach takes the top mount at path out of view. Files open on it stay open.
func Detach(path string) error { return unmount(path, unix.MNT_DETACH) }

func unmount(path string, flags int) error {
	if err := unix.Unmount(path, flags|unix.UMOUNT_NOFOLLOW); err != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return nil
}
