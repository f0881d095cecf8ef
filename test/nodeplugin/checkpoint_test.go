package nodeplugin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

func TestCheckpointRaisesNoAlarm(t *testing.T) {
	s := inUse(t, lazyfs.Daemon(lazyfs.AtExit), func(pod *inpod.Pod) { pod.Settings.Journal = relay.Limits{Memory: 4 << 20} })
	want := harness.Tree{"seed": []byte("seed")}
	for i := range 24 {
		name := fmt.Sprint("file-", i)
		want[name] = harness.Noise(uint64(i), 256<<10)
		s.must(harness.WriteFile(filepath.Join(s.dir, name), want[name]))
	}
	s.AwaitLog("checkpoint: restarting")
	s.AwaitFigure("healthy", func(healthy float64) bool { return healthy == 1 })
	if restarts, err := s.Figure("restarts_total"); restarts != 0 || err != nil {
		t.Errorf("%v restarts are counted: %v", restarts, err)
	}
	if s.must(s.Leave()); s.Logged("DaemonRestarted") || s.Logged("reason=WritesLost") || s.Logged("restarting the daemon", "WARN") {
		t.Error("a checkpoint was taken for a failure")
	}
	s.must(s.store.Holds(want))
}

func TestUnstageThatRunsOutOfTimeLeavesARescueFolderOnTheNode(t *testing.T) {
	for name, withPod := range map[string]bool{"the save is too slow": true, "there is no mount pod": false} {
		t.Run(name, func(t *testing.T) {
			s := inUse(t, lazyfs.Daemon(lazyfs.AtExit), slowSave, func(pod *inpod.Pod) { pod.UnmountTimeout = 2 * time.Second })
			s.must(s.begin("precious").Close())
			left := make(chan error, 1)
			go func() { left <- s.Leave() }()
			if !withPod {
				s.AwaitLog("checkpoint: restarting")
				s.pod.Kill()
			}
			s.must(<-left)
			s.pod.Kill()
			s.await("the folder is swept", func() bool { _, err := os.Stat(s.Folder().Launcher()); return os.IsNotExist(err) })
			found, _ := filepath.Glob(filepath.Join(s.Folder().Holder(), "rescue", "*"))
			rescued, err := harness.ReadTree(strings.Join(found, ""))
			s.must(err)
			s.AwaitLog("WritesLost", "changes to file are lost", found[0])
			for _, content := range rescued {
				if string(content) == "precious" {
					return
				}
			}
			t.Errorf("the rescue folder holds %q", rescued)
		})
	}
}
