package history

import (
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"
)

// application changes a store, and keeps the history as a relay would.
type application struct {
	*rand.Rand
	store *memory
	tree  *Tree
	log   []Change
	data  [][]byte
	// doubtful makes the next change one that is never answered.
	doubtful bool
}

func newApplication(seed uint64) *application {
	return &application{Rand: rand.New(rand.NewPCG(seed, 0)), store: newMemory(), tree: NewTree()}
}

// begin makes all that is in the store old.
func (a *application) begin() { a.tree, a.log = NewTree(), nil }

func (a *application) record(c Change) {
	c.At, c.Doubtful = a.store.now(), a.doubtful && c.Kind >= Made && c.Kind < Released
	a.log = append(a.log, c)
	a.tree.Apply(c)
}

func (a *application) keep(data []byte) Ref {
	a.data = append(a.data, slices.Clone(data))
	return Ref(len(a.data))
}

func (a *application) conditions() Conditions {
	return Conditions{Source: func(ref Ref) ([]byte, error) { return a.data[ref-1], nil }, Record: a.record, SparePrefix: ".spare-", Fresh: true}
}

func (a *application) see(path string) Node {
	node, _, _ := a.store.resolve(path)
	if node != 0 && !a.tree.Knows(path) {
		attr, _ := a.store.Stat(node)
		if !attr.isFolder() && a.store.links(node) > 1 {
			attr.Shared = uint64(node)
		}
		a.record(Change{Kind: Seen, Path: path, Attr: attr})
	}
	return node
}

func (a *application) noise(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte('a' + a.IntN(26))
	}
	return data
}

func (a *application) make(path string, mode uint32, target string) {
	if _, folder, name := a.store.resolve(path); folder != 0 {
		if _, err := a.store.Make(folder, name, Attr{Mode: mode}, target); err == nil {
			a.record(Change{Kind: Made, Path: path, Attr: Attr{Mode: mode}, Name: target})
		}
	}
}

func (a *application) file(path string) (memoryFile, bool) {
	node := a.see(path)
	return memoryFile{a.store, a.store.inodes[node]}, node != 0 && a.store.inodes[node].attr.isFile()
}

func (a *application) seeBytes(file memoryFile, c Change) {
	for _, r := range a.tree.Unseen(c) {
		a.record(Change{Kind: SawBytes, Path: c.Path, Offset: r.From, Length: r.To - r.From, Data: a.keep(file.data[r.From:r.To])})
	}
}

func (a *application) write(path string, offset uint64, data []byte) {
	file, ok := a.file(path)
	if !ok {
		return
	}
	a.seeBytes(file, Change{Kind: Wrote, Path: path, Offset: offset, Length: uint64(len(data))})
	_ = file.Write(data, offset)
	a.record(Change{Kind: Wrote, Path: path, Offset: offset, Length: uint64(len(data)), Data: a.keep(data)})
}

func (a *application) put(path, text string) {
	a.make(path, unix.S_IFREG|0o644, "")
	a.write(path, 0, []byte(text))
}

func (a *application) truncate(path string, size uint64) {
	if file, ok := a.file(path); ok {
		a.seeBytes(file, Change{Kind: Resized, Path: path, Offset: size})
		_ = file.Truncate(size)
		a.record(Change{Kind: Resized, Path: path, Offset: size})
	}
}

func (a *application) punch(path string, offset, length uint64) {
	if file, ok := a.file(path); ok {
		a.seeBytes(file, Change{Kind: Zeroed, Path: path, Offset: offset, Length: length})
		_ = file.Punch(offset, length)
		a.record(Change{Kind: Zeroed, Path: path, Offset: offset, Length: length})
	}
}

func (a *application) remove(path string) {
	if _, folder, name := a.store.resolve(path); a.see(path) != 0 && a.store.Rmdir(folder, name) == nil {
		a.record(Change{Kind: Removed, Path: path})
	}
}

func (a *application) rename(from, to string) {
	source, folder, name := a.store.resolve(from)
	target, toFolder, toName := a.store.resolve(to)
	if source == 0 || toFolder == 0 || source == target {
		return
	}
	a.see(from)
	a.see(to)
	a.sample(source, from, to)
	if a.store.Rename(folder, name, toFolder, toName) == nil {
		a.record(Change{Kind: Renamed, Path: from, Name: to})
	}
}

func (a *application) sample(source Node, from, to string) {
	if a.tree.NeedsSample(from, to) {
		sum, _ := Sample(a.store, source, a.store.inodes[source].attr.isFolder())
		a.record(Change{Kind: Sampled, Path: from, Sum: sum})
	}
}

func (a *application) link(from, to string) {
	file, ok := a.file(from)
	source, _, _ := a.store.resolve(from)
	if _, folder, name := a.store.resolve(to); ok && folder != 0 {
		a.sample(source, from, to)
		if _, err := file.store.Link(source, folder, name); err == nil {
			a.record(Change{Kind: Linked, Path: from, Name: to, Fields: LinkCount | SameIno})
		}
	}
}

func (a *application) setAttr(path string, fields Fields, attr Attr) {
	if node := a.see(path); node != 0 && a.store.inodes[node].target == "" {
		_ = a.store.SetAttr(node, fields, attr)
		a.record(Change{Kind: SetAttr, Path: path, Fields: fields, Attr: attr})
	}
}

func (a *application) setXattr(path, value string) {
	node := a.see(path)
	if node == 0 {
		return
	}
	if old, err := a.store.GetXattr(node, "x"); err == nil && !a.tree.KnowsXattr(path, "x") {
		a.record(Change{Kind: SawXattr, Path: path, Name: "x", Value: old})
	}
	if value == "" {
		_ = a.store.RemoveXattr(node, "x")
		a.record(Change{Kind: RemovedXattr, Path: path, Name: "x"})
	} else {
		_ = a.store.SetXattr(node, "x", value)
		a.record(Change{Kind: SetXattr, Path: path, Name: "x", Value: value})
	}
}

func (a *application) path() string {
	paths := []string{"a", "b", "c", "d", "e", "d/a", "d/b", "e/a", "d/e", "d/e/a"}
	return paths[a.IntN(len(paths))]
}

// step makes one random change, or fails to.
func (a *application) step(links bool) {
	switch path, choice := a.path(), a.IntN(20); {
	case choice < 3:
		a.make(path, unix.S_IFREG|0o644, "")
	case choice < 5:
		a.make([]string{"d", "e", "d/e"}[a.IntN(3)], unix.S_IFDIR|0o755, "")
	case choice < 9:
		a.write(path, uint64(8*a.IntN(4)), a.noise(8+8*a.IntN(2)))
	case choice < 10:
		a.truncate(path, uint64(8*a.IntN(5)))
	case choice < 11:
		a.punch(path, uint64(8*a.IntN(3)), 8)
	case choice < 13:
		a.remove(path)
	case choice < 16:
		a.rename(path, a.path())
	case choice < 17 && links:
		a.link(path, a.path())
	case choice < 17:
		a.make(path, unix.S_IFLNK|0o777, string(a.noise(4)))
	case choice < 19:
		a.setAttr(path, Fields(1+a.IntN(3)), Attr{Mode: 0o700 + uint32(a.IntN(64)), UID: uint32(a.IntN(3))})
	default:
		a.setXattr(path, string(a.noise(a.IntN(3))))
	}
}
