package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestNextMountClearsTheHiddenFilesOfADeadOne(t *testing.T) {
	dead := harness.Kept(t, harness.Bindfs())
	file := writeAndHold(t, dead.Path("unlinked"), []byte("data"))
	harness.Check(t, os.Remove(dead.Path("unlinked")))
	harness.Eventually(t, func() error { _, err := os.Stat(filepath.Join(folderOf(t, dead), "hidden.json")); return err })
	// To the next relay of the same mount, it is no leftover.
	must(dead.Restart(harness.RoleHolder))(t)
	must(dead.Restart(harness.RoleDaemon))(t)
	must(file.ReadAt(make([]byte, 4), 0))(t)
	killEverything(t, dead)
	must(control(dead, "unmount"))(t)
	if left := must(os.ReadDir(dead.Store.Dir))(t); len(left) != 1 {
		t.Fatalf("the store holds %v, want the hidden file", left)
	}

	m := newBareMount(t, dead.Store)
	m.Dir, m.StateDir = dead.Dir, dead.StateDir
	m.start(t, m.command(t))
	harness.Eventually(t, func() error {
		if _, err := os.Stat(filepath.Join(folderOf(t, dead), "hidden.json")); err == nil {
			return errors.New("the note is still there")
		}
		return m.Store.Holds(harness.Tree{})
	})
	harness.Check(t, m.Unmount())
	wantGone(t, dead)
}
