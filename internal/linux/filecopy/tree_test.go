package filecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Isolate(harness.Config{NoBinary: true}, m.Run)) }

// job is a copy from the folder "from" to "to", on a file system of its own, since a copy syncs all of that.
type job struct {
	Tree
	t              *testing.T
	home, from, to string
}

func sh(t *testing.T, dir, script string) {
	t.Helper()
	if result, err := harness.Run(harness.Command{Argv: []string{"sh", "-ec", `cd "$0"; ` + script, dir}}); err != nil {
		t.Fatal(err, result.Stderr)
	}
}

// disk mounts a new file system, in memory.
func disk(t *testing.T, kind string) string {
	t.Helper()
	harness.Require(t, "mkfs."+kind)
	dir := t.TempDir()
	sh(t, dir, `mount -t tmpfs memory "$0"; cd "$0"; truncate -s 320M image; mkfs.`+kind+` -q image; mkdir disk; mount -o loop image disk`)
	t.Cleanup(func() { harness.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return filepath.Join(dir, "disk")
}

func newJob(t *testing.T, disk string) *job {
	t.Helper()
	home, err := os.MkdirTemp(disk, "")
	harness.Check(t, err)
	j := &job{t: t, home: home, from: home + "/from", to: home + "/to"}
	j.Room, j.Changing = func(int64) error { return nil }, func(string) error { return nil }
	for name, into := range map[string]**os.File{"from": &j.From, "to": &j.To, "spare": &j.Spare} {
		harness.Check(t, os.Mkdir(filepath.Join(home, name), 0o700))
		folder, err := os.Open(filepath.Join(home, name))
		harness.Check(t, err)
		*into = folder
		t.Cleanup(func() { folder.Close() })
	}
	return j
}

func (j *job) run() Result {
	j.t.Helper()
	result, err := j.Copy(j.t.Context())
	left, listErr := os.ReadDir(j.home + "/spare")
	if err := errors.Join(err, listErr); err != nil || len(left) > 0 {
		j.t.Fatal(err, left)
	}
	return result
}

// describe returns all that a copy must keep, by path. A hard link shows as the first name of its inode.
func describe(t *testing.T, top string) map[string]string {
	t.Helper()
	all, first, buffer := map[string]string{}, map[uint64]string{}, make([]byte, largestXattr)
	harness.Check(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err := errors.Join(err, unix.Lstat(path, &stat)); err != nil {
			return err
		}
		name := strings.TrimPrefix(path, top)
		if first[stat.Ino] == "" {
			first[stat.Ino] = name
		}
		all[name] = fmt.Sprintf("%o %d:%d %v device %d as %q", stat.Mode, stat.Uid, stat.Gid, stat.Mtim, stat.Rdev, first[stat.Ino])
		n, err := unix.Llistxattr(path, buffer)
		for _, key := range slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(string(buffer[:max(0, n)]), "\x00", " "))) {
			n, _ := unix.Lgetxattr(path, key, buffer)
			all[name] += fmt.Sprintf(" %s=%x", key, buffer[:n])
		}
		if entry.Type().IsRegular() && stat.Size < 1<<20 {
			content, _ := os.ReadFile(path) //nolint:gosec // The test has made this tree.
			all[name] += fmt.Sprintf(" %q", content)
		}
		target, _ := os.Readlink(path)
		all[name] += fmt.Sprint(" ", target)
		return err
	}))
	return all
}

func (j *job) wantSame() {
	j.t.Helper()
	if diff := cmp.Diff(describe(j.t, j.from), describe(j.t, j.to)); diff != "" {
		j.t.Fatal(diff)
	}
}

func TestACopyKeepsAllThatAFolderHas(t *testing.T) {
	for kind, shares := range map[string]bool{"ext4": false, "xfs": true} {
		t.Run(kind, func(t *testing.T) {
			j := newJob(t, disk(t, kind))
			sh(t, j.from, `mkdir -p a/b empty; echo one >a/file; ln a/file a/b/link; ln a/file link; : >nothing; printf x >"$(printf 'odd\n\377')"
				ln -s /etc/passwd out; ln -P out out2; mkfifo pipe; mknod null c 1 3; echo two >tool; truncate -s 1T sparse; echo end >>sparse
				chown -Rh 1000:2000 a out tool pipe .; chmod 6755 tool; chmod 3770 a .; chmod 0 a/b nothing; touch -hd 2001-01-01 out a/file a`)
			// This ACL gives the user 7 all rights.
			acl := "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x07\x00\x07\x00\x00\x00\x04\x00\x05\x00\xff\xff\xff\xff\x10\x00\x07\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"
			for _, x := range [][3]string{
				{"from/a/file", "user.note", "text"}, {"from/nothing", "user.empty", ""}, {"from/a", "system.posix_acl_default", acl}, {"from/link", "system.posix_acl_access", acl},
				{"from/tool", "security.capability", "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)},
				{"to", "system.posix_acl_default", acl}, {"spare", "system.posix_acl_default", acl},
			} {
				harness.Check(t, unix.Setxattr(filepath.Join(j.home, x[0]), x[1], []byte(x[2]), 0))
			}
			if result := j.run(); result.Shared > 0 != shares {
				t.Errorf("%d bytes are shared", result.Shared)
			}
			j.wantSame()
			sh(t, j.to, `[ $(du -k sparse | cut -f1) -lt 100 ]; [ "$(tail -c 4 sparse)" = end ]; [ $(stat -c %s sparse) = $(stat -c %s ../from/sparse) ]`)
		})
	}
}

// XFS, ZFS and tmpfs let anyone make such a file.
func TestAFileOfTheGreatestLengthIsCopiedAndCounted(t *testing.T) {
	harness.Require(t)
	on := t.TempDir()
	harness.Check(t, unix.Mount("memory", on, "tmpfs", 0, "size=8m"))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(on, unix.MNT_DETACH)) })
	j, room := newJob(t, on), int64(0)
	j.Room = func(total int64) error { room = total; return nil }
	const at = math.MaxInt64 - bufferSize/2
	file, err := os.Create(j.from + "/long")
	harness.Check(t, err)
	_, err = file.WriteAt([]byte("x"), at)
	harness.Check(t, errors.Join(err, file.Truncate(math.MaxInt64), file.Close()))
	j.run()
	j.wantSame()
	copied, err := os.Open(j.to + "/long")
	harness.Check(t, err)
	defer copied.Close()
	found := make([]byte, 1)
	if _, err := copied.ReadAt(found, at); err != nil || string(found) != "x" || room < blockSize {
		t.Errorf("the copy has %q, and asked for %d bytes: %v", found, room, err)
	}
}

// The changes come between the copies of files, and often within one tick of the clock.
func TestACopyIsTheFolderAtOneInstant(t *testing.T) {
	on := disk(t, "ext4")
	paths := rapid.SampledFrom([]string{"a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "e", "e/a"})
	type change struct{ kind, one, other string }
	changes := rapid.Custom(func(r *rapid.T) change {
		kind := rapid.SampledFrom([]string{"write", "write", "write", "move", "link", "remove", "folder", "mode", "none"})
		return change{kind.Draw(r, "kind"), paths.Draw(r, "one"), paths.Draw(r, "other")}
	})
	// Each case waits for the clock a few times, so they run side by side.
	var cases sync.WaitGroup
	defer cases.Wait()
	for seed := range 40 {
		j, todo := newJob(t, on), rapid.SliceOfN(changes, 12, 30).Example(seed)
		sh(t, j.from, `mkdir -p d/e; for f in a b c d/a d/b d/e/a; do echo 00 >$f; done`)
		states := []map[string]string{describe(t, j.from)}
		j.Room = func(int64) error {
			if len(todo) == 0 {
				return nil
			}
			one, other := filepath.Join(j.from, todo[0].one), filepath.Join(j.from, todo[0].other)
			// Many cannot be done, and are then left out.
			_ = map[string]func() error{
				"write": func() error { return os.WriteFile(one, fmt.Appendf(nil, "%02d\n", len(todo)), 0o644) },
				"move":  func() error { return os.Rename(one, other) }, "link": func() error { return os.Link(one, other) },
				"remove": func() error { return os.RemoveAll(one) }, "folder": func() error { return os.Mkdir(one, 0o755) },
				"mode": func() error { return os.Chmod(one, 0o700+fs.FileMode(len(todo))) }, "none": func() error { return nil },
			}[todo[0].kind]()
			todo, states = todo[1:], append(states, describe(t, j.from))
			return nil
		}
		cases.Go(func() {
			_, err := j.Copy(t.Context())
			if copied := describe(t, j.to); err != nil || !slices.ContainsFunc(states, func(state map[string]string) bool { return maps.Equal(state, copied) }) {
				t.Errorf("seed %d: the folder never was so: %v\n%s", seed, err, cmp.Diff(states[len(states)-1], copied))
			}
		})
	}
}

// The page is dirty from the start, and stores to a dirty page do not set the ctime.
func TestAWriteThroughAMappingIsNoticed(t *testing.T) {
	j := newJob(t, disk(t, "ext4"))
	sh(t, j.from, `echo 0 >mapped; mkdir later; echo 0 >later/file`)
	file, err := os.OpenFile(j.from+"/mapped", os.O_RDWR, 0)
	harness.Check(t, err)
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 0, 2, unix.PROT_WRITE, unix.MAP_SHARED)
	harness.Check(t, err)
	defer func() { harness.Check(t, unix.Munmap(page)) }()
	page[0] = '1'
	j.Room = func(int64) error {
		if copied, _ := os.ReadDir(j.home + "/spare"); len(copied) > 0 && page[0] == '1' {
			page[0] = '2'
		}
		return nil
	}
	j.run()
	sh(t, j.to, `[ $(cat mapped) = 2 ]`)
}

func TestAFolderThatNeverRestsGivesNoCopy(t *testing.T) {
	j, rounds, gaveUp := newJob(t, disk(t, "ext4")), 0, errors.New("gave up")
	write := func() { harness.Check(t, os.WriteFile(j.from+"/log", fmt.Append(nil, rounds), 0o600)) }
	write()
	j.Room = func(int64) error { write(); return nil }
	j.Changing = func(path string) error {
		if rounds++; rounds == 5 {
			return fmt.Errorf("%w at %s", gaveUp, path)
		}
		return nil
	}
	if _, err := j.Copy(t.Context()); !errors.Is(err, gaveUp) || !strings.HasSuffix(err.Error(), "log") {
		t.Fatal(err)
	}
}

func TestNothingLeadsACopyOutOfItsFolder(t *testing.T) {
	on := disk(t, "ext4")
	// The swap comes at each step in turn.
	for swapAt := range 5 {
		j, steps := newJob(t, on), 0
		sh(t, j.home, `mkdir -p outside/deep from/folder/deep; echo secret >outside/deep/file; echo own | tee from/file >from/folder/deep/file`)
		j.Room = func(int64) error {
			if steps++; steps == swapAt+1 {
				sh(t, j.from, `rm -r folder file; ln -s ../outside folder; mkfifo file`)
			}
			return nil
		}
		j.run()
		j.wantSame()
		sh(t, j.home, `! grep -rq -D skip secret to`)
	}
	j := newJob(t, on)
	sh(t, j.home, `mkdir outside from/folder; echo secret >outside/file; mount --bind outside from/folder`)
	if _, err := j.Copy(t.Context()); err == nil || !strings.Contains(err.Error(), `"folder": something is mounted`) {
		t.Fatal(err)
	}
}
