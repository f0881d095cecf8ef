package guarantees

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// rclone shows the time of its cached copy, which is that of the first read while the file is open.
func TestOpenFileThatAwaitsItsUploadIsKnownWhateverTimeItsCachedCopyHas(t *testing.T) {
	s := slowRclone(t, nil)
	s.writeAndClose("file", "text")
	s.must(os.Chtimes(s.Path("file"), time.Time{}, time.Now().Add(-time.Minute)))
	s.awaitEmptyJournal()
	s.crash()
	file := s.open("file", unix.O_RDONLY)
	s.reads(file, "text")
	s.stat("file")
	s.crash()
	s.reads(file, "text")
}
