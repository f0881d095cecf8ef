package nodeplugin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestRemountClearsTheHiddenFilesOfTheDeadMount(t *testing.T) {
	s := inUse(t, harness.Bindfs())
	s.begin("begun")
	s.must(os.Remove(filepath.Join(s.dir, "file")))
	s.await("the hidden file is noted", func() bool { _, err := os.Stat(filepath.Join(s.Folder().Holder(), "hidden.json")); return err == nil })
	s.sever()
	s.StartPod(s.store)
	s.AwaitLog("Remounted")
	harness.Eventually(t, func() error { return s.store.Holds(harness.Tree{"seed": []byte("seed")}) })
}
