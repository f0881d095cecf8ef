package nodeplugin

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/keep/split"
	"github.com/belay-storage/belay/test/harness"
)

// caching has rclone keep its cache in the volume's folder, and upload after a delay.
func (s *scene) caching(delay string) func(*split.Pod) {
	return withFlags("--cache-dir", s.Folder().Cache(), "--vfs-write-back", delay)
}

func (s *scene) holdsFile() error {
	return s.store.Holds(harness.Tree{"seed": []byte("seed"), "file": []byte("begun")})
}

func (s *scene) awaitNoFolder() {
	s.t.Helper()
	s.await("the volume's folder is gone", func() bool { _, err := os.Stat(string(s.Folder())); return os.IsNotExist(err) })
}

func TestUnstageWaitsForUploadsThroughARestartOfThePlugin(t *testing.T) {
	s := attached(t, harness.RcloneCached())
	s.use(s.caching("1h"))
	s.must(s.begin("begun").Close())
	interrupted := make(chan error)
	go func() { interrupted <- s.Leave() }()
	s.AwaitLog("WaitingForUploads", "file is not uploaded")
	s.RestartPlugin()
	s.refused(<-interrupted, codes.Unavailable, "")

	s.pod.Terminate()
	next := s.StartPod(s.store, s.caching("10ms"))
	s.must(s.Unstage())
	s.must(s.holdsFile())
	next.Terminate()
	s.pod.AwaitExit()
	next.AwaitExit()
	s.awaitNoFolder()
}

func TestCacheWithTheOnlyCopyIsKeptForTheNextStage(t *testing.T) {
	s := attached(t, harness.RcloneCached())
	s.use(s.caching("1h"), func(pod *split.Pod) { pod.UnmountTimeout = time.Second })
	s.must(s.begin("begun").Close())
	s.must(s.Leave())
	s.AwaitLog("CacheKept", "/file")
	s.pod.Terminate()
	s.pod.AwaitExit()
	s.await("the folder is swept", func() bool { _, err := os.Stat(s.Folder().Launcher()); return os.IsNotExist(err) })

	s.use(s.caching("10ms"))
	s.must(s.Leave())
	s.must(s.holdsFile())
}

func TestUnknownDaemonMayFinishAndKeepsItsCache(t *testing.T) {
	s := attached(t, harness.Bindfs())
	// Under another name, bindfs is a daemon that Belay does not know.
	program, farewell := filepath.Join(s.store.Home, "strangefs"), filepath.Join(s.Folder().Cache(), "farewell")
	s.use(behind(`cp "$(command -v "$1")" ` + program + `; shift; ` + program + ` -o subtype=strangefs "$@"; sleep 2; echo saved >` + farewell))
	s.must(s.Leave())
	s.AwaitLog("CacheKept", "farewell")
	if text, err := os.ReadFile(farewell); string(text) != "saved\n" {
		t.Fatalf("the daemon left %q: %v", text, err)
	}
}

func TestUnstageWaitsForAPodToStoreTheJournal(t *testing.T) {
	s := inUse(t, harness.Dummyfs(), givingUpAfter(time.Second))
	file := s.begin("begun")
	s.pod.Kill()
	if file.Close() == nil {
		t.Fatal("close succeeded, and there is no daemon")
	}
	left := make(chan error, 1)
	go func() { left <- s.Leave() }()
	s.await("the volume is unmounted", func() bool { return len(s.Mounts()) == 0 })
	s.staysSo("the unstage waits", func() bool { return len(left) == 0 })
	s.StartPod(s.store)
	s.must(<-left)
	s.must(s.holdsFile())
}

func TestFailedStageSaysWhyAndLeavesNothing(t *testing.T) {
	s := attached(t, harness.Dummyfs())
	s.Secret = map[string]string{"password": "open sesame"}
	s.pod = s.StartPod(s.store, takingPassword, behind(`echo "wrong password $PASSWORD"; exit 1`))
	s.refused(s.Stage(), codes.FailedPrecondition, "wrong password [secret]")
	s.mountedAt()
	if s.Logged("sesame") {
		t.Error("the secret is in the log")
	}
	s.pod.Terminate()
	s.pod.AwaitExit()
	s.awaitNoFolder()
}
