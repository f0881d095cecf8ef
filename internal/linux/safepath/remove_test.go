package safepath_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/safepath"
	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Isolate(harness.Config{NoBinary: true}, m.Run)) }

func precious() harness.Tree {
	return harness.Tree{"sub/": nil, "sub/file": []byte("text"), "empty/": nil}
}

// folders returns a root with the folder "doomed" in it, and a folder beside it that must not change.
func folders(t *testing.T) (root, outside string) {
	t.Helper()
	root, outside = t.TempDir(), t.TempDir()
	harness.Check(t, errors.Join(precious().Write(outside), precious().Write(filepath.Join(root, "doomed"))))
	t.Cleanup(func() { holds(t, outside, precious()) })
	return root, outside
}

func holds(t *testing.T, dir string, want harness.Tree) {
	t.Helper()
	got, err := harness.ReadTree(dir)
	harness.Check(t, errors.Join(err, got.Match(want)))
}

func TestRemovalFollowsNoLink(t *testing.T) {
	root, outside := folders(t)
	harness.Check(t, os.Symlink(outside, filepath.Join(root, "doomed/link")))
	for _, path := range []string{"doomed/link/sub", "../" + filepath.Base(outside), outside, ".", "doomed/.."} {
		if safepath.RemoveTree(root, path) == nil {
			t.Errorf("%s was accepted", path)
		}
	}
	harness.Check(t, errors.Join(safepath.RemoveTree(root, "doomed"), safepath.RemoveTree(root, "doomed/sub")))
	holds(t, root, nil)
}

func TestRemovalStopsAtABindMountOfTheSameDisk(t *testing.T) {
	harness.Require(t)
	root, outside := folders(t)
	mountpoint := filepath.Join(root, "doomed/empty")
	harness.Check(t, unix.Mount(outside, mountpoint, "", unix.MS_BIND, ""))
	err := errors.Join(safepath.RemoveEmpty(root, "doomed"), safepath.RemoveTree(root, "doomed"), safepath.RemoveTree(root, "doomed/empty/sub"))
	harness.Check(t, unix.Unmount(mountpoint, 0))
	if !errors.Is(err, unix.EXDEV) {
		t.Errorf("got %v, want EXDEV", err)
	}
	holds(t, root, harness.Tree{"doomed/": nil, "doomed/empty/": nil})
}

func TestRemoveEmptyLeavesEveryFile(t *testing.T) {
	root, _ := folders(t)
	harness.Check(t, safepath.RemoveEmpty(root, "doomed"))
	holds(t, root, harness.Tree{"doomed/": nil, "doomed/sub/": nil, "doomed/sub/file": []byte("text")})
}

func TestRacingRenamesCannotLeadRemovalAway(t *testing.T) {
	root, outside := folders(t)
	sub, link := filepath.Join(root, "doomed/sub"), filepath.Join(root, "link")
	var stop atomic.Bool
	var swapper sync.WaitGroup
	swapper.Go(func() {
		for !stop.Load() {
			_ = unix.Renameat2(unix.AT_FDCWD, sub, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE) // Either may be gone.
		}
	})
	for range 300 {
		// Each step may lose its race. Only the folder outside is judged.
		_, _ = os.Symlink(outside, link), os.MkdirAll(sub, 0o700)
		_, _ = safepath.RemoveTree(root, "doomed"), safepath.RemoveTree(root, "link")
	}
	stop.Store(true)
	swapper.Wait()
}

func TestEmptyKeepsItsFolderAndStopsAtAMount(t *testing.T) {
	harness.Require(t)
	root, outside := folders(t)
	inner := filepath.Join(root, "doomed/empty")
	harness.Check(t, unix.Mount(outside, inner, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(inner, unix.MNT_DETACH) })
	if err := safepath.Empty(root); !errors.Is(err, unix.EXDEV) {
		t.Errorf("the mount gives %v", err)
	}
	harness.Check(t, unix.Unmount(inner, 0))
	holds(t, root, harness.Tree{"doomed/": nil, "doomed/empty/": nil})
	harness.Check(t, safepath.Empty(root))
	holds(t, root, harness.Tree{})
}
