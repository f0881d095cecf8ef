package nodeplugin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/test/harness"
)

// caching has rclone keep its cache in the volume's folder, and upload after a delay.
func (s *scene) caching(delay string) func(*inpod.Pod) {
	return func(pod *inpod.Pod) {
		pod.Cache = s.Folder().Cache()
		withFlags("--cache-dir", pod.Cache, "--vfs-write-back", delay)(pod)
	}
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

// An image may take minutes to pull, and kubelet makes the pod's folders before that.
func TestTheFolderOfAMountPodThatIsSlowToStartIsNotSwept(t *testing.T) {
	s := attached(t, harness.Dummyfs())
	s.SetRecord(true)
	s.must(os.MkdirAll(s.Folder().Launcher(), 0o755))
	s.await("the plugin has considered the folder", func() bool { return s.RecordReads() > 0 })
	s.staysSo("the folder is there", func() bool { _, err := os.Stat(s.Folder().Launcher()); return err == nil })
	s.SetRecord(false)
	s.awaitNoFolder()
}

// Kubelet makes the folder for each mount pod, also for one that then never starts.
func TestAFolderThatComesBackIsSweptAgain(t *testing.T) {
	s := attached(t, harness.Dummyfs())
	for range 2 {
		s.must(os.MkdirAll(s.Folder().Launcher(), 0o755))
		s.awaitNoFolder()
	}
}

// abandonUpload leaves the volume unstaged, with "file" only in its cache.
func abandonUpload(t *testing.T) *scene {
	t.Helper()
	s := attached(t, harness.RcloneCached())
	s.use(s.caching("1h"), func(pod *inpod.Pod) { pod.UnmountTimeout = time.Second })
	s.must(s.begin("begun").Close())
	s.must(s.Leave())
	s.AwaitLog("WritesLost", "file is not uploaded")
	s.AwaitLog("CacheKept", "/file")
	return s
}

func TestKeptCacheIsUploadedWithinTheSameAttachment(t *testing.T) {
	s := abandonUpload(t)
	s.pod.Kill()
	s.use(s.caching("10ms"))
	s.must(s.Leave())
	s.must(s.holdsFile())
}

func TestKeptCacheNeverOverwritesWhatWasWrittenElsewhere(t *testing.T) {
	for name, swept := range map[string]bool{"at once": false, "after the sweep": true} {
		t.Run(name, func(t *testing.T) {
			s := abandonUpload(t)
			if s.pod.Kill(); swept {
				s.await("the folder is swept", func() bool { _, err := os.Stat(s.Folder().Launcher()); return os.IsNotExist(err) })
			}
			s.must(harness.WriteFile(s.store.Path("file"), []byte("newer")))
			s.Attachment = "second"
			s.use(s.caching("10ms"))
			s.must(s.Leave())
			s.must(s.store.Holds(harness.Tree{"seed": []byte("seed"), "file": []byte("newer")}))
			s.AwaitLog("CacheKept", "is moved to")
			saved, _ := filepath.Glob(filepath.Join(string(s.Folder()), "aside-*/vfs/local", s.store.Path("file")))
			if text, err := os.ReadFile(strings.Join(saved, "")); string(text) != "begun" {
				t.Fatalf("%q holds %q: %v", saved, text, err)
			}
		})
	}
}

func TestWriteCacheThatWouldDieWithItsContainerIsRefused(t *testing.T) {
	s := attached(t, harness.RcloneCached())
	s.StartPod(s.store, func(pod *inpod.Pod) { pod.Cache = "" })
	s.refused(s.Stage(), codes.FailedPrecondition, "would be lost with its container")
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

func TestDaemonThatMountsWithAWrongPasswordFailsTheStage(t *testing.T) {
	s := attached(t, harness.Rclone())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "who are you", http.StatusUnauthorized)
	}))
	defer server.Close()
	s.StartPod(s.store, withFlags("--webdav-url", server.URL), func(pod *inpod.Pod) { pod.Command[2] = ":webdav:" })
	s.refused(s.Stage(), codes.FailedPrecondition, "401")
	s.mountedAt()
}
