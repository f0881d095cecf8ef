package filecopy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Tree is the work of copying a folder that may be in use.
//
// Each name is stamped, then read once the clock has ticked, and later stamped again. If the stamps
// agree, what was read held for all the time between. So if one instant lies after every reading and
// before every second stamp, the copy is the folder at that instant. Whatever has changed is read
// again until that is so.
type Tree struct {
	// To and Spare are empty folders on one mount, which nobody else can reach. Spare is left empty.
	From, To, Spare *os.File
	// Room is told how many bytes the copy is about to take in all, and may refuse.
	Room func(total int64) error
	// Changing is told a path that has changed since it was read, and may wait or give up.
	Changing func(unsafePath string) error
}

// Result describes a finished copy.
type Result struct {
	// Instant is when the original was as the copy is.
	Instant time.Time
	// Shared is how many of its bytes are reflinked.
	Shared int64
}

// entry is a name in the original.
type entry struct {
	unsafePath string
	parent     *entry
	status     status
	// read says that the fields below were read under the present stamp, and dropped that no folder lists the name any more.
	read, dropped bool
	// A folder has children and xattrs, and anything else a part.
	children map[string]*entry
	xattrs   map[string][]byte
	part     *part
}

type copier struct {
	Tree
	parts
	// restless has the entries that have changed during the copy. They are checked before
	// the others, so they need to be still only for a moment.
	restless map[*entry]bool
	buffer   []byte
	// syncEach says that syncfs is not enough: the kernel does not pass it on to a FUSE daemon.
	syncEach bool
}

// Copy returns once the copy is durable. It keeps owners, modes, times, extended attributes, hard links and holes.
func (t Tree) Copy(ctx context.Context) (Result, error) {
	var target unix.Statfs_t
	if err := errors.Join(dropACLs(t.To), dropACLs(t.Spare), unix.Fstatfs(int(t.To.Fd()), &target)); err != nil {
		return Result{}, err
	}
	c := &copier{Tree: t, parts: newParts(t.Spare, t.Room), restless: map[*entry]bool{}, buffer: make([]byte, largestXattr)}
	c.syncEach = target.Type == unix.FUSE_SUPER_MAGIC
	top := &entry{unsafePath: "."}
	stale, err := c.stale(ctx, []*entry{top})
	var instant time.Time
	for first := true; err == nil && len(stale) > 0; first = false {
		if err = c.catchUp(ctx, stale, first); err == nil && !first {
			err = t.Changing(stale[len(stale)-1].unsafePath)
		}
		if err == nil {
			instant = time.Now()
			stale, err = c.check(ctx, top)
		}
	}
	if err == nil {
		err = c.assemble(ctx, top, t.To)
	}
	if err == nil {
		err = unix.Syncfs(int(t.To.Fd()))
	}
	return Result{Instant: instant, Shared: c.shared}, err
}

func (e *entry) failed(err error) error {
	const longest = 200
	return fmt.Errorf("copy %q: %w", e.unsafePath[:min(len(e.unsafePath), longest)], err)
}

// stale stamps entries anew, and returns those that must be read.
func (c *copier) stale(ctx context.Context, entries []*entry) (stale []*entry, err error) {
	for _, e := range entries {
		found, now, err := find(c.From, e.unsafePath)
		switch {
		case err == nil:
			found.Close()
		case !vanished(err) || e.parent == nil:
			return nil, e.failed(err)
		}
		if now.stamp != e.status.stamp {
			e.status, e.read = now, false
		}
		if !e.read {
			stale = append(stale, e)
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return stale, nil
}

// check returns the entries that must be read again. A folder is stamped before what is in it, which
// makes a client of NFS look its names up afresh.
func (c *copier) check(ctx context.Context, top *entry) ([]*entry, error) {
	restless := slices.SortedFunc(maps.Keys(c.restless), func(a, b *entry) int { return len(a.unsafePath) - len(b.unsafePath) })
	if stale, err := c.verify(ctx, restless); err != nil || len(stale) > 0 {
		return stale, err
	}
	var others []*entry
	top.walk(func(e *entry) {
		if !c.restless[e] {
			others = append(others, e)
		}
	})
	return c.verify(ctx, others)
}

// verify also compares the bytes of files that were written lately. A write sets the ctime as it
// begins, so one that a slow disk held up may have landed since, without a trace.
func (c *copier) verify(ctx context.Context, entries []*entry) ([]*entry, error) {
	stale, err := c.stale(ctx, entries)
	if err != nil || len(stale) > 0 {
		// Only its folder's listing can drop a name that is gone.
		added := map[*entry]bool{}
		for i := 0; i < len(stale) && err == nil; i++ {
			if e := stale[i]; e.status.stamp == (stamp{}) && !added[e.parent] {
				e.parent.read, added[e.parent], stale = false, true, append(stale, e.parent)
				_, err = c.stale(ctx, []*entry{e.parent})
			}
		}
		return stale, err
	}
	for _, e := range entries {
		if e.part == nil || e.part.stamp == e.status.stamp && !e.part.doubtful {
			continue
		}
		same := false
		err := c.with(e, func(found *os.File) (err error) {
			same, err = c.matches(ctx, e.part, found, e.status.stamp)
			return err
		})
		if err != nil {
			return nil, err
		}
		if !same {
			e.read, stale = false, append(stale, e)
		}
	}
	return stale, nil
}

func (e *entry) walk(visit func(*entry)) {
	visit(e)
	for _, child := range e.children {
		child.walk(visit)
	}
}

// with does nothing if the entry has changed since its stamp, and so leaves it to the next check.
func (c *copier) with(e *entry, work func(found *os.File) error) error {
	found, now, err := find(c.From, e.unsafePath)
	if err == nil {
		defer found.Close()
		if now.stamp == e.status.stamp {
			err = work(found)
		}
	}
	if err != nil && !vanished(err) {
		return e.failed(err)
	}
	return nil
}

// catchUp reads stale entries, and then whatever is stale in the folders among them.
func (c *copier) catchUp(ctx context.Context, stale []*entry, first bool) error {
	for len(stale) > 0 {
		if err := awaitTick(ctx, stale); err != nil {
			return err
		}
		var listed []*entry
		for _, e := range stale {
			if e.read || e.dropped {
				continue
			}
			if !first && e.status.recent() {
				c.restless[e] = true
			}
			if err := c.with(e, func(found *os.File) error { return c.readEntry(ctx, e, found) }); err != nil {
				return err
			}
			if e.read {
				listed = slices.AppendSeq(listed, maps.Values(e.children))
			}
		}
		var err error
		listed = slices.DeleteFunc(listed, func(e *entry) bool { return e.dropped })
		if stale, err = c.stale(ctx, listed); err != nil {
			return err
		}
	}
	return c.removeUnused()
}

func awaitTick(ctx context.Context, entries []*entry) error {
	var longest time.Duration
	for _, e := range entries {
		if e.status.stamp != (stamp{}) {
			longest = max(longest, e.status.tick())
		}
	}
	select {
	case <-time.After(longest):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *copier) readEntry(ctx context.Context, e *entry, found *os.File) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	xattrs, err := readXattrs(found, c.buffer)
	if err != nil {
		return err
	}
	c.release(e.part)
	e.part = nil
	var names []string
	if e.status.is(unix.S_IFDIR) {
		e.xattrs = xattrs
		names, err = list(found)
	} else {
		e.part, err = c.take(ctx, found, e.status, xattrs)
	}
	if err == nil {
		err = c.setChildren(e, names)
	}
	e.read = err == nil
	return err
}

func list(found *os.File) ([]string, error) {
	folder, err := reopen(found)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(-1)
}

func (c *copier) setChildren(e *entry, names []string) error {
	before := e.children
	if e.children = nil; len(names) > 0 {
		e.children = make(map[string]*entry, len(names))
	}
	added := 0
	for _, name := range names {
		if strings.Contains(name, "/") {
			return fmt.Errorf("it lists the name %q", name)
		}
		if e.children[name] != nil {
			continue // A listing can repeat a name that is made anew meanwhile.
		}
		if e.children[name] = before[name]; before[name] == nil {
			e.children[name] = &entry{unsafePath: path.Join(e.unsafePath, name), parent: e}
			added++
		}
	}
	for name, child := range before {
		if e.children[name] == nil {
			child.walk(func(gone *entry) {
				gone.dropped, added = true, added-1
				c.release(gone.part)
				delete(c.restless, gone)
			})
		}
	}
	return c.grow(int64(added) * roomOfName)
}

// assemble moves the parts into place. A folder gets its attributes last, or its files would inherit
// its ACL and change its times.
func (c *copier) assemble(ctx context.Context, e *entry, folder *os.File) error {
	for name, child := range e.children {
		err := ctx.Err()
		if err == nil && child.part != nil {
			err = c.place(child.part, folder, name)
			if err == nil && c.syncEach && child.status.is(unix.S_IFREG) {
				err = syncFile(pathOf(folder) + "/" + name)
			}
		} else if err == nil {
			var below *os.File
			if below, err = makeFolder(folder, name); err == nil {
				if err := errors.Join(c.assemble(ctx, child, below), below.Close()); err != nil {
					return err
				}
			}
		}
		if err != nil {
			return child.failed(err)
		}
	}
	if err := setAttributes(pathOf(folder)+"/.", e.status, e.xattrs); err != nil {
		return e.failed(err)
	}
	if c.syncEach {
		return syncFile(pathOf(folder) + "/.")
	}
	return nil
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func makeFolder(parent *os.File, name string) (*os.File, error) {
	if err := unix.Mkdirat(int(parent.Fd()), name, 0o700); err != nil {
		return nil, err
	}
	return os.Open(pathOf(parent) + "/" + name)
}
