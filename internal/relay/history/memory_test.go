package history

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

type inode struct {
	attr   Attr
	data   []byte
	target string
	names  map[string]Node
	xattrs map[string]string
}

// memory is a Store in memory that can die after a number of changes.
type memory struct {
	inodes map[Node]*inode
	clock  *int64
	// budget is how many more changes it takes, or negative for any number.
	budget int
	// room is how many more bytes it takes, or negative for any number.
	room    int
	changes int
}

var errDied = errors.New("the store died")

func newMemory() *memory {
	clock := int64(1e18 + 1)
	root := &inode{attr: Attr{Mode: unix.S_IFDIR | 0o755}, names: map[string]Node{}, xattrs: map[string]string{}}
	return &memory{inodes: map[Node]*inode{Root: root}, clock: &clock, budget: -1, room: -1}
}

func (m *memory) now() int64 {
	*m.clock += 1002
	return *m.clock
}

func (m *memory) clone() *memory {
	twin := &memory{inodes: map[Node]*inode{}, clock: m.clock, budget: -1, room: -1}
	for node, i := range m.inodes {
		twin.inodes[node] = &inode{i.attr, slices.Clone(i.data), i.target, maps.Clone(i.names), maps.Clone(i.xattrs)}
	}
	return twin
}

func (m *memory) spend() error {
	if m.budget == 0 {
		return errDied
	}
	m.budget--
	m.changes++
	return nil
}

// describe returns all that an application could see, by path.
func (m *memory) describe() map[string]string {
	seen, first := map[string]string{}, map[Node]string{}
	var walk func(string, Node)
	walk = func(path string, node Node) {
		i := m.inodes[node]
		first[node] = cmp.Or(first[node], path)
		seen[path] = fmt.Sprintf("%o %d %q %q %v", i.attr.Mode, i.attr.UID, i.data, i.target, i.xattrs)
		if first[node] != path {
			seen[path] += " linked to " + first[node]
		}
		for _, name := range slices.Sorted(maps.Keys(i.names)) {
			walk(path+"/"+name, i.names[name])
		}
	}
	walk("", Root)
	return seen
}

// resolve returns the node at a path, or zero, with its folder and name.
func (m *memory) resolve(path string) (node, folder Node, name string) {
	node = Root
	for name = range strings.SplitSeq(path, "/") {
		if node == 0 || !m.inodes[node].attr.isFolder() {
			return 0, 0, ""
		}
		folder, node = node, m.inodes[node].names[name]
	}
	return node, folder, name
}

func (m *memory) links(node Node) (count int) {
	for _, i := range m.inodes {
		for _, child := range i.names {
			count += int(bit(child == node))
		}
	}
	return count
}

func (*memory) ActAs(Caller)               {}
func (*memory) TakeOver(string, File) bool { return false }

func (m *memory) Each(count int, job func(Store, int) error) error {
	for i := range count {
		if err := job(m, i); err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) Lookup(folder Node, name string) (Node, Attr, error) {
	node := m.inodes[folder].names[name]
	if node == 0 {
		return 0, Attr{}, unix.ENOENT
	}
	attr, err := m.Stat(node)
	return node, attr, err
}

func (m *memory) Stat(node Node) (Attr, error) {
	attr := m.inodes[node].attr
	attr.Size, attr.Ino = uint64(len(m.inodes[node].data)), uint64(node)
	attr.Links = uint32(m.links(node))
	return attr, nil
}

func (m *memory) List(folder Node) ([]string, error) {
	return slices.Sorted(maps.Keys(m.inodes[folder].names)), nil
}

func (m *memory) Readlink(node Node) (string, error) { return m.inodes[node].target, nil }

func (m *memory) GetXattr(node Node, name string) (string, error) {
	if value, ok := m.inodes[node].xattrs[name]; ok {
		return value, nil
	}
	return "", unix.ENODATA
}

func (m *memory) SetXattr(node Node, name, value string) error {
	err := m.spend()
	if err == nil {
		m.inodes[node].xattrs[name] = value
	}
	return err
}

func (m *memory) RemoveXattr(node Node, name string) error {
	err := m.spend()
	if err == nil {
		delete(m.inodes[node].xattrs, name)
	}
	return err
}

func (m *memory) Open(node Node, _ uint32) (File, error) { return memoryFile{m, m.inodes[node]}, nil }

func (m *memory) Create(folder Node, name string, mode uint32) (Node, File, error) {
	node, err := m.Make(folder, name, Attr{Mode: mode}, "")
	return node, memoryFile{m, m.inodes[node]}, err
}

func (m *memory) Make(folder Node, name string, attr Attr, target string) (Node, error) {
	node := Node(m.now())
	if _, err := m.Link(node, folder, name); err != nil {
		return 0, err
	}
	m.inodes[node] = &inode{attr: Attr{Mode: attr.Mode, Mtime: m.now()}, target: target, names: map[string]Node{}, xattrs: map[string]string{}}
	return node, nil
}

func (m *memory) Link(node, folder Node, name string) (Node, error) {
	if m.inodes[folder].names[name] != 0 {
		return 0, unix.EEXIST
	} else if err := m.spend(); err != nil {
		return 0, err
	}
	m.inodes[folder].names[name], m.inodes[folder].attr.Mtime = node, m.now()
	return node, nil
}

func (m *memory) holds(top, node Node) bool {
	return top == node || slices.ContainsFunc(slices.Collect(maps.Values(m.inodes[top].names)), func(child Node) bool { return m.holds(child, node) })
}

func (m *memory) Rename(folder Node, name string, toFolder Node, toName string) error {
	source, target := m.inodes[folder].names[name], m.inodes[toFolder].names[toName]
	switch {
	case source == 0:
		return unix.ENOENT
	case source == target:
		return nil
	case m.holds(source, toFolder):
		return unix.EINVAL
	case target != 0 && m.inodes[source].attr.isFolder() != m.inodes[target].attr.isFolder():
		return unix.EISDIR
	case target != 0 && len(m.inodes[target].names) > 0:
		return unix.ENOTEMPTY
	}
	err := m.spend()
	if err == nil {
		delete(m.inodes[folder].names, name)
		m.inodes[toFolder].names[toName] = source
		m.inodes[folder].attr.Mtime, m.inodes[toFolder].attr.Mtime = m.now(), m.now()
	}
	return err
}

func (m *memory) Unlink(folder Node, name string) error { return m.Rmdir(folder, name) }

func (m *memory) Rmdir(folder Node, name string) error {
	if node := m.inodes[folder].names[name]; node == 0 {
		return unix.ENOENT
	} else if len(m.inodes[node].names) > 0 {
		return unix.ENOTEMPTY
	}
	err := m.spend()
	if err == nil {
		delete(m.inodes[folder].names, name)
		m.inodes[folder].attr.Mtime = m.now()
	}
	return err
}

func (m *memory) SetAttr(node Node, fields Fields, attr Attr) error {
	err := m.spend()
	if err == nil {
		m.inodes[node].attr = m.inodes[node].attr.with(fields, attr)
	}
	return err
}

type memoryFile struct {
	store *memory
	*inode
}

func (f memoryFile) Read(b []byte, offset uint64) (int, error) {
	return copy(b, f.data[min(int(offset), len(f.data)):]), nil
}

func (f memoryFile) Write(b []byte, offset uint64) error {
	if f.store.room >= 0 && f.store.room < len(b) {
		return unix.ENOSPC
	} else if f.store.room >= 0 {
		f.store.room -= len(b)
	}
	err := f.Truncate(max(uint64(len(f.data)), offset+uint64(len(b))))
	if err == nil {
		copy(f.data[offset:], b)
	}
	return err
}

func (f memoryFile) Truncate(size uint64) error {
	err := f.store.spend()
	if err == nil {
		f.data, f.attr.Mtime = append(f.data, make([]byte, max(0, int(size)-len(f.data)))...)[:size], f.store.now()
	}
	return err
}

func (f memoryFile) Punch(offset, length uint64) error {
	err := f.Truncate(uint64(len(f.data)))
	if size := uint64(len(f.data)); err == nil {
		clear(f.data[min(offset, size):min(offset+length, size)])
	}
	return err
}

func (memoryFile) Sync() error  { return nil }
func (memoryFile) Close() error { return nil }
