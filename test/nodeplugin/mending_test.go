package nodeplugin

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestNextPodMendsARecordThatTheLastOneSealed(t *testing.T) {
	s := attached(t, harness.RcloneCached())
	s.use(s.caching("1h"))
	s.must(s.begin("begun").Close())
	record := filepath.Join(s.Folder().Cache(), "vfsMeta/local", s.store.Path("file"))
	s.await("the record is sealed", func() bool {
		_, err := unix.Getxattr(record, "user.belay.complete", nil)
		return err == nil
	})
	s.must(os.Truncate(record, 0))
	s.pod.Kill()
	s.StartPod(s.store, s.caching("10ms")).AwaitReady()
	s.must(errors.Join(s.Leave(), s.holdsFile()))
}

func TestFuse2fsImageIsCheckedBeforeTheNextPodWritesToIt(t *testing.T) {
	harness.Require(t, "e2fsck")
	s := inUse(t, harness.Fuse2fs())
	file := s.begin("begun")
	s.pod.Kill()
	s.StartPod(s.store).AwaitReady()
	s.must(errors.Join(file.Close(), s.Leave()))
	_, err := harness.Run(harness.Command{Argv: []string{"e2fsck", "-fn", filepath.Join(s.store.Home, "image")}})
	s.must(errors.Join(err, s.holdsFile()))
}
