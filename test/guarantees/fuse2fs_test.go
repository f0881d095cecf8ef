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
)

func checkImage(store *harness.Store) error {
	_, err := harness.Run(harness.Command{Argv: []string{"e2fsck", "-fn", filepath.Join(store.Home, "image")}})
	return err
}

func TestFuse2fsGivesNoBlockToTwoFilesAfterAKill(t *testing.T) {
	harness.Require(t, "e2fsck")
	acrossKills(t, []harness.Daemon{harness.Fuse2fs()}, nil, func(s scene) {
		want := files("a", strings.Repeat("a", 64<<10), "b", strings.Repeat("b", 64<<10))
		a := s.open("a", unix.O_RDWR|unix.O_CREAT)
		s.write(a, string(want["a"]))
		s.crash()
		s.must(harness.WriteFile(s.Path("b"), want["b"]))
		s.reads(a, string(want["a"]))
		s.must(errors.Join(a.Close(), s.Unmount()))
		s.must(checkImage(s.Store))
		s.must(s.Store.Holds(want))
	})
}

func TestFuse2fsThatGoesIntoTheBackgroundIsCheckedToo(t *testing.T) {
	harness.Require(t, "e2fsck")
	store := harness.NewStore(t, harness.Fuse2fs(), nil)
	foreground := store.Argv
	store.Argv = slices.DeleteFunc(slices.Clone(foreground), func(arg string) bool { return arg == "-f" })
	m := harness.NewMount(t, store, harness.Options{})
	harness.Check(t, harness.WriteFile(m.Path("a"), []byte("one")))
	_, err := m.Kill(harness.RoleDaemon)
	harness.Check(t, errors.Join(err, harness.WriteFile(m.Path("b"), []byte("two")), m.Unmount()))
	store.Argv = foreground
	harness.Check(t, errors.Join(checkImage(store), store.Holds(files("a", "one", "b", "two"))))
}

func TestFuse2fsIsRefusedAnImageThatWasNotUnmountedCleanly(t *testing.T) {
	harness.Require(t, "debugfs")
	store := harness.NewStore(t, harness.Fuse2fs(), nil)
	_, err := harness.Run(harness.Command{Argv: []string{"debugfs", "-w", "-R", "dirty", filepath.Join(store.Home, "image")}})
	harness.Check(t, err)
	// The second attempt shows that the first has not marked the image as sound.
	for range 2 {
		m, err := harness.Start(store, harness.Options{})
		if err == nil {
			t.Fatal(errors.Join(errors.New("the image was mounted"), m.Close()))
		} else if !strings.Contains(err.Error(), "run e2fsck -f") {
			t.Fatal(err)
		}
	}
}

func TestFuse2fsStaysDownUntilItsImageIsChecked(t *testing.T) {
	harness.Require(t, "e2fsck")
	programs := t.TempDir()
	failing := filepath.Join(programs, "e2fsck")
	harness.Check(t, os.WriteFile(failing, []byte("#!/bin/sh\nexit 4\n"), 0o755))
	s := newScene(t, harness.Fuse2fs(), files("file", "content"), harness.Options{Env: []string{"PATH=" + programs + ":" + os.Getenv("PATH")}})
	before, err := s.Kill(harness.RoleDaemon)
	s.must(err)
	s.logs("e2fsck could not repair")
	if state := s.status().State; state == harness.Serving {
		t.Fatalf("the mount is %s", state)
	}
	s.must(os.Remove(failing))
	_, err = s.AwaitRecovery(before)
	s.must(err)
	s.shows("file", "content")
}
