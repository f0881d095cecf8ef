// Package utab edits the file in which libmount keeps what the kernel does not know about a mount.
//
// Its option helper=NAME makes umount(8) run /sbin/umount.NAME, whatever the mount's type. libmount
// takes an entry for the mount with the same source, target and root. Writers lock a file beside
// the table and replace the table by a rename; readers take no lock.
//
// `mount -i -f` and `umount -i --fake` make the same changes, but cannot check under that lock that
// the mount is gone, and a process that has a proc.Reaper must not run them.
package utab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// Path is where libmount looks for the table.
const Path = "/run/mount/utab"

// Helper edits the entries that name one unmount helper, and leaves all others as they are.
type Helper struct {
	Name string
	// Table is the table's path.
	Table string
}

// Add has umount(8) run the helper for the top mount at a canonical path. It replaces an
// earlier entry of the helper's there. options are recorded with it.
func (h Helper) Add(target string, options ...string) error {
	return h.edit(func(lines []string, mounts mount.Table) ([]string, error) {
		top, found := mounts.Top(target)
		if !found {
			return nil, fmt.Errorf("nothing is mounted at %s", target)
		}
		lines = slices.DeleteFunc(lines, func(line string) bool { return h.owns(line, target) })
		all := strings.Join(slices.Concat(options, []string{h.option()}), ",")
		return append(lines, strings.Join([]string{field("SRC", top.Source), field("TARGET", target), "ROOT=/", field("OPTS", all)}, " ")+"\n"), nil
	})
}

// Prune removes the helper's entry for a canonical path, unless its mount is still there.
// It needs no right to write if there is no such entry.
func (h Helper) Prune(target string) error {
	if lines, err := h.read(); !slices.ContainsFunc(lines, func(line string) bool { return h.owns(line, target) }) {
		return err
	}
	return h.edit(func(lines []string, mounts mount.Table) ([]string, error) {
		return slices.DeleteFunc(lines, func(line string) bool {
			return h.owns(line, target) && !slices.ContainsFunc(mounts, func(m mount.Mount) bool {
				return m.Path == target && slices.Contains(fields(line), field("SRC", m.Source))
			})
		}), nil
	})
}

func (h Helper) option() string { return "helper=" + h.Name }

func (h Helper) owns(line, target string) bool {
	all := fields(line)
	return slices.Contains(all, field("TARGET", target)) && slices.ContainsFunc(all, func(field string) bool {
		options, found := strings.CutPrefix(field, "OPTS=")
		return found && slices.Contains(strings.Split(options, ","), h.option())
	})
}

// fields is not strings.Fields, which would also split at the wide spaces that a path may have.
func fields(line string) []string { return strings.Split(strings.TrimSuffix(line, "\n"), " ") }

func field(name, value string) string {
	return name + "=" + strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(value)
}

// read returns the table's lines, each with its newline.
func (h Helper) read() (lines []string, err error) {
	text, err := os.ReadFile(h.Table)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.TrimSuffix(line, "\n")+"\n")
	}
	return lines, nil
}

func (h Helper) edit(change func(lines []string, mounts mount.Table) ([]string, error)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("update %s: %w", h.Table, err)
		}
	}()
	lock, err := h.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	lines, readErr := h.read()
	mounts, err := mount.Read()
	if err := errors.Join(readErr, err); err != nil {
		return err
	}
	if lines, err = change(lines, mounts); err != nil {
		return err
	}
	draft := h.Table + "." + h.Name
	err = os.WriteFile(draft, []byte(strings.Join(lines, "")), 0o600)
	if err == nil {
		err = os.Chmod(draft, readable)
	}
	if err == nil {
		err = os.Rename(draft, h.Table)
	}
	if err != nil {
		_ = os.Remove(draft) // It may not have been made.
	}
	return err
}

// Every user's findmnt reads the table.
const readable, searchable = 0o644, 0o755

func (h Helper) lock() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(h.Table), searchable); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(h.Table+".lock", os.O_RDONLY|os.O_CREATE, readable)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}
