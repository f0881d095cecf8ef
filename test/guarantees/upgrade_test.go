package guarantees

import (
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// sshfs counts its inodes and has times in whole seconds. dummyfs has the store's own of both.
func TestOpenFilesSurviveUpgradesBetweenCountedAndStableInodes(t *testing.T) {
	store := harness.NewStore(t, harness.SSHFS(), files("folder/", "", "folder/read", "text", "folder/written", ""))
	binary, err := harness.Binary()
	harness.Check(t, err)
	sshfs := slices.Concat(store.Argv, []string{"-o", "default_permissions"})
	store.Argv = []string{binary, "dummyfs", "--backing", store.Dir, "{}"}
	s := scene{Mount: harness.NewMount(t, store, harness.Options{}), t: t}
	stamp := time.Unix(1e9, 5e8)
	s.must(os.Chtimes(s.Store.Path("folder/read"), stamp, stamp))
	read, written := s.open("folder/read", unix.O_RDONLY), s.open("folder/written", unix.O_WRONLY)
	for _, argv := range [][]string{sshfs, store.Argv} {
		s.write(written, "line.")
		_, err := harness.Belay(append([]string{"upgrade", "--state-dir", s.StateDir, s.Dir, "--"}, argv...)...)
		s.must(err)
		s.reads(read, "text")
	}
	s.must(written.Close())
	s.stores(files("folder/", "", "folder/read", "text", "folder/written", "line.line."))
}
