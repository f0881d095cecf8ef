package nodeplugin

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/harness"
)

func TestLossReachesTheClaimAndStaysUntilItIsAcknowledged(t *testing.T) {
	s := inUse(t, harness.Dummyfs(), func(pod *inpod.Pod) { pod.Settings.Journal = relay.Limits{} })
	s.Bind("data")
	file := s.begin("begun")
	for _, pid := range s.pod.Daemon.Children() {
		s.must(syscall.Kill(pid, syscall.SIGKILL))
	}
	s.AwaitEvent(`"kind":"PersistentVolumeClaim","namespace":"tenant","name":"data","uid":"uid-of-data"`, "WritesLost", "changes to file are lost", "Warning")
	_ = file.Close() // It fails, as it should.
	s.RestartPlugin()
	s.AwaitFigure("lost_files", func(count float64) bool { return count == 1 })
	if _, err := harness.ReadFile(filepath.Join(s.dir, "file")); !errors.Is(err, syscall.EIO) || s.ailments() != "WritesLost" {
		t.Fatalf("reading the file gives %v, and the volume's condition is %q", err, s.ailments())
	}
	s.must(s.Acknowledge("file"))
	s.AwaitFigure("lost_files", func(count float64) bool { return count == 0 })
	if _, err := harness.ReadFile(filepath.Join(s.dir, "file")); err != nil || s.ailments() != "" {
		t.Fatalf("reading the file gives %v, and the volume's condition is %q", err, s.ailments())
	}
}
