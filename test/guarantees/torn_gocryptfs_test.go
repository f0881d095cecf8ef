package guarantees

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// An encrypted file is a header, and then each block with its nonce and tag.
const (
	plainBlock   = 4096
	cipherHeader = 18
	cipherBlock  = plainBlock + 32
	folderIV     = "gocryptfs.diriv"
)

func cipherOffset(block int) int { return cipherHeader + block*cipherBlock }

// vault is a kept gocryptfs whose encrypted folder is a plain mount of the scripted
// daemon, which can hold gocryptfs at any one step of a change.
type vault struct {
	scene
	below  scripted.Control
	cipher string // the encrypted folder, without the scripted daemon
}

func newVault(t *testing.T, seed harness.Tree) vault {
	t.Helper()
	store := harness.NewStore(t, gated(harness.Gocryptfs()), seed)
	cipher := filepath.Join(store.Home, "cipher")
	lower := harness.NewStore(t, scripted.Daemon(scripted.NoPassthrough), nil)
	lower.Argv[slices.Index(lower.Argv, lower.Dir)] = cipher
	store.Argv[slices.Index(store.Argv, cipher)] = harness.NewMount(t, lower, harness.Options{Plain: true}).Dir
	s := scene{Mount: harness.NewMount(t, store, harness.Options{}), t: t, victim: harness.RoleDaemon}
	return vault{scene: s, below: scripted.ControlOf(lower), cipher: cipher}
}

// onlyEntry returns the encrypted path of the one entry in the root.
func (v vault) onlyEntry() string {
	v.t.Helper()
	entries, err := os.ReadDir(v.cipher)
	v.must(err)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "gocryptfs.") })
	if len(entries) != 1 {
		v.t.Fatalf("the encrypted folder holds %v, want one entry", entries)
	}
	return filepath.Join(v.cipher, entries[0].Name())
}

func (v vault) ciphertext() []byte {
	v.t.Helper()
	data, err := harness.ReadFile(v.onlyEntry())
	v.must(err)
	return data
}

func (v vault) lacksFolderIV() {
	v.t.Helper()
	_, err := os.Stat(filepath.Join(v.onlyEntry(), folderIV))
	v.fails("stat of the folder's "+folderIV, err, unix.ENOENT)
}

// overlay returns a copy of old after a write that starts within it or at its end.
func overlay(old []byte, offset int, data []byte) []byte {
	return slices.Concat(old[:offset], data, old[min(len(old), offset+len(data)):])
}

// tearWrite kills gocryptfs in a write, and leaves one block of it half written.
func (v vault) tearWrite(file *os.File, offset int, data []byte, block int) {
	v.t.Helper()
	before := v.ciphertext()
	write := func() error { _, err := file.WriteAt(data, int64(offset)); return err }
	v.cutShort(v.below, scripted.Trap{Op: scripted.Write}, write, func() {
		// A kill ends a write at a page's edge. Noise stands for the new ciphertext up to there.
		const page = 4096
		start := cipherOffset(block)
		v.must(harness.WriteFile(v.onlyEntry(), overlay(before, start, harness.Noise(3, page-start%page))))
	})
}

func TestTornEncryptedBlockIsRebuiltWithTheBytesAroundAWrite(t *testing.T) {
	old := harness.Noise(1, 3*plainBlock+1000)
	for _, c := range []struct {
		title              string
		offset, size, torn int
	}{
		{"within a block", plainBlock + 100, 200, 1},
		{"first of two blocks", 2*plainBlock - 100, 200, 1},
		{"second of two blocks", 2*plainBlock - 100, 200, 2},
		{"append to the last block", len(old), 3000, 3},
	} {
		t.Run(c.title, func(t *testing.T) {
			v := newVault(t, harness.Tree{"file": old})
			// Through the page cache, a write to two pages would be two requests.
			file, data := v.open("file", unix.O_WRONLY|unix.O_DIRECT), harness.Noise(2, c.size)
			v.tearWrite(file, c.offset, data, c.torn)
			v.must(file.Close())
			v.endsAs(harness.Tree{"file": overlay(old, c.offset, data)})
		})
	}
}

// The journal has no whole block to write over this one, so it must be blanked first.
func TestTornEncryptedBlockInAHoleIsRebuilt(t *testing.T) {
	const size, offset = 3 * plainBlock, plainBlock + 100
	v := newVault(t, nil)
	file, data := v.open("file", unix.O_WRONLY|unix.O_CREAT), harness.Noise(1, 200)
	_, err := file.WriteAt(data, size)
	v.must(err)
	v.tearWrite(file, offset, data, 1)
	v.must(file.Close())
	v.endsAs(harness.Tree{"file": slices.Concat(overlay(make([]byte, size), offset, data), data)})
}

// Blanking a last block cuts it off, and the write alone would not bring the size back.
func TestFileKeepsItsSizeWhenATornLastBlockIsBlanked(t *testing.T) {
	const offset = plainBlock + 100
	for title, size := range map[string]int{"whole block": 2 * plainBlock, "part of a block": 2*plainBlock - 10} {
		t.Run(title, func(t *testing.T) {
			v := newVault(t, nil)
			file, data := v.open("file", unix.O_WRONLY|unix.O_CREAT), harness.Noise(1, 200)
			v.must(file.Truncate(int64(size)))
			v.tearWrite(file, offset, data, 1)
			v.must(file.Close())
			v.endsAs(harness.Tree{"file": overlay(make([]byte, size), offset, data)})
		})
	}
}

// gocryptfs shortens a file by cutting off the whole of its new last block, and then
// writing back the part that is to stay.
func TestEncryptedBlockCutOffByATruncationIsRebuilt(t *testing.T) {
	const size = plainBlock + 1000
	old := harness.Noise(1, 3*plainBlock)
	for title, truncate := range map[string]func(path string) error{
		"by path": func(path string) error { return unix.Truncate(path, size) },
		"by descriptor": func(path string) error {
			file, err := harness.Open(path, unix.O_WRONLY, 0)
			if err != nil {
				return err
			}
			return errors.Join(file.Truncate(size), file.Close())
		},
	} {
		t.Run(title, func(t *testing.T) {
			v := newVault(t, harness.Tree{"file": old})
			v.cutShort(v.below, scripted.Trap{Op: scripted.Setattr}, func() error { return truncate(v.Path("file")) }, func() {
				if got := len(v.ciphertext()); got != cipherOffset(1) {
					t.Fatalf("the kill left %d encrypted bytes, want the %d of one block", got, cipherOffset(1))
				}
			})
			v.endsAs(harness.Tree{"file": old[:size]})
			v.await(func(now harness.Status) bool { return now.Handles == 0 && nothingAtRisk(now) })
		})
	}
}

func TestHalfMadeEncryptedFolderIsMadeSound(t *testing.T) {
	v := newVault(t, nil)
	mkdir := func() error { return unix.Mkdir(v.Path("folder"), 0o700) }
	v.cutShort(v.below, scripted.Trap{Op: scripted.Mkdir}, mkdir, v.lacksFolderIV)
	v.must(harness.WriteFile(v.Path("folder/file"), []byte("text")))
	v.endsAs(files("folder/", "", "folder/file", "text"))
}

// gocryptfs moves a folder's IV out to its parent, and then removes the folder.
func TestHalfRemovedEncryptedFolderIsRemoved(t *testing.T) {
	v := newVault(t, files("folder/", ""))
	rmdir := func() error { return unix.Rmdir(v.Path("folder")) }
	v.cutShort(v.below, scripted.Trap{Op: scripted.Rename, Name: folderIV}, rmdir, v.lacksFolderIV)
	v.endsAs(nil)
}
