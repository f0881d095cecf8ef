package onhost

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

func TestHandoverKeepsEveryByteOfTheArguments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		args := []verbatim{verbatim(rapid.SliceOf(rapid.Byte()).Draw(t, "argument"))}
		files := descriptors{executable: 1, lock: 2, state: 3, spill: 4, listener: 5, workdir: 6, device: 7}
		text, err := json.Marshal(handover{Version: handoverVersion, Daemon: command{Args: args}, Mount: &mounted{}})
		hand, gotFiles, decodeErr := decodeHandover(text, files.list())
		if err := errors.Join(err, decodeErr); err != nil || !slices.Equal(hand.Daemon.Args, args) || !slices.Equal(gotFiles.list(), files.list()) {
			t.Fatalf("got %q, %+v, %v", hand.Daemon.Args, gotFiles, err)
		}
	})
}

func TestUnknownVersionIsNamedWhateverElseDiffers(t *testing.T) {
	_, _, err := decodeHandover([]byte(`{"mountpoint": 5, "version": 99}`), nil)
	if err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecodeHandover(f *testing.F) {
	f.Add([]byte(`{"version": 1, "mount": {}, "env": ["\"a\""]}`), uint8(7))
	f.Add([]byte(`{"version": 1, "mount": {}}`), uint8(6))
	f.Fuzz(func(t *testing.T, text []byte, count uint8) {
		hand, files, err := decodeHandover(text, make([]int, count))
		if err == nil && (hand.Version != handoverVersion || len(files.list()) != int(count) || (hand.Mount == nil) != (files.device < 0)) {
			t.Errorf("accepted %+v with %+v", hand, files)
		}
	})
}

func TestOnlyOurOwnMountCountsAsRemains(t *testing.T) {
	mount := func(id int, unique uint64, fsType string) *fusemount.Identity {
		return &fusemount.Identity{ID: id, Device: 50, Type: fsType, Unique: unique}
	}
	for name, c := range map[string]struct {
		recorded, visible *fusemount.Identity
		severed, want     bool
	}{
		"the same unique ID":              {mount(1, 9, "fuse"), mount(1, 9, "fuse"), false, true},
		"another's dead mount":            {mount(1, 9, "fuse"), mount(1, 10, "fuse"), true, false},
		"old kernel, alike and severed":   {mount(1, 0, "fuse"), mount(1, 0, "fuse"), true, true},
		"old kernel, alike and alive":     {mount(1, 0, "fuse"), mount(1, 0, "fuse"), false, false},
		"old kernel, another ID":          {mount(1, 0, "fuse"), mount(2, 0, "fuse"), true, false},
		"died while mounting":             {nil, mount(1, 9, "fuse.x"), true, true},
		"died while mounting, live mount": {nil, mount(1, 9, "fuse.x"), false, false},
		"died while mounting, not FUSE":   {nil, mount(1, 9, "nfs"), true, false},
	} {
		if got := isRemains(c.recorded, *c.visible, func() bool { return c.severed }); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestStateFolderThatOthersControlIsRefused(t *testing.T) {
	root := t.TempDir()
	open, alias := filepath.Join(root, "open"), filepath.Join(root, "alias")
	if err := errors.Join(os.Mkdir(open, 0o700), os.Chmod(open, 0o777), os.Symlink(root, alias)); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{open, alias, filepath.Join(root, "a:b")} {
		if makeStateDir(dir, "/mnt") == nil {
			t.Errorf("%s is accepted", dir)
		}
	}
	if _, err := folder(open).tryLock(); err == nil {
		t.Error("a mount's folder that others may enter is accepted")
	}
}

func TestFolderHasOneOwnerAtATime(t *testing.T) {
	f := folder(filepath.Join(t.TempDir(), folderName("/mnt")))
	for range 2 {
		lock, err := f.lock()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := f.tryLock(); !errors.Is(err, errLocked) {
			t.Errorf("a second lock gives %v", err)
		}
		link.CloseAll(lock)
	}
}
