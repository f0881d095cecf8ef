package nodeplugin

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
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
		"another pod takes over from that relay": func(s *scene) {
			s.pod.Relay.Kill()
			s.StartPod(s.store, slowSave).AwaitReady()
		},
		"the pod is deleted": func(s *scene) {
			s.pod.Terminate()
			s.StartPod(s.store, slowSave).AwaitReady()
			s.pod.AwaitExit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := inUse(t, lazyfs.Daemon(lazyfs.AtExit), slowSave)
			file := s.begin("begun")
			disturb(s)
			s.complete(file, "begun")
			_, err := os.Stat(filepath.Join(s.store.Home, "saved"))
			if s.must(err); s.Logged("RollFailed") || s.Logged("reason=WritesLost") || s.Logged("did not serve within") {
				t.Error("the time of the save was taken for a failure")
			}
		})
	}
}
