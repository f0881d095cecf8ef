package nodeplugin

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// slowSave makes the first run of lazyfs silent for 6 s while it saves. Its store is ruined if that
// is cut short. A trial gets less time than that.
func slowSave(pod *inpod.Pod) {
	behind(`cd; mkdir once 2>/dev/null || exec "$@"
for arg; do shift; [ "$arg" = 0s ] && arg=6s; set -- "$@" "$arg"; done
"$@" && : >saved`)(pod)
	pod.Settings.StartTimeout = 5 * time.Second
}

func TestDaemonThatSavesAtItsExitIsLeftToFinish(t *testing.T) {
	for name, disturb := range map[string]func(*scene){
		"the relay's container is killed": func(s *scene) {
			s.pod.Relay.Kill()
			s.pod.Relay.Start()
			s.pod.AwaitReady()
		},
		"another pod takes over from that relay": func(s *scene) {
			s.pod.Relay.Kill()
			s.StartPod(s.store, slowSave).AwaitReady()
		},
		"a roll": func(s *scene) { s.StartPod(s.store, slowSave).AwaitReady() },
		"the pod is deleted": func(s *scene) {
			s.pod.Terminate()
			s.StartPod(s.store, slowSave).AwaitReady()
			s.pod.AwaitExit()
		},
		"an unstage": func(*scene) {},
	} {
		t.Run(name, func(t *testing.T) {
			s := inUse(t, lazyfs.Daemon(lazyfs.AtExit), slowSave)
			file := s.begin("begun")
			disturb(s)
			s.complete(file, "begun")
			_, err := os.Stat(filepath.Join(s.store.Home, "saved"))
			if s.must(err); s.Logged("RollFailed") || s.Logged("reason=WritesLost") || s.Logged("did not come to serve") {
				t.Error("the time of the save was taken for a failure")
			}
		})
	}
}

func TestDaemonInTheBackgroundRestartsAfterACrashThoughItsHelperStays(t *testing.T) {
	s := inUse(t, harness.FuseZip(), behind(`shift 2; setsid sleep 600 & exec fuse-zip "$@"`), func(pod *inpod.Pod) {
		pod.UnmountTimeout = time.Hour
	})
	file := s.begin("begun")
	for _, pid := range s.pod.Daemon.Children() {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == "fuse-zip\n" {
			s.must(syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	// The helper that stays must not be taken for a daemon that is saving.
	s.AwaitLog("DaemonRestarted")
	_, err := file.WriteString("+end")
	s.must(err)
}
