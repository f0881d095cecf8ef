// Package nodeplugin tests the node plugin and the processes of mount pods on real mounts, in
// the moments that test/cluster cannot hold still.
package nodeplugin

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/rig"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more may run than there are processors.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	os.Exit(harness.Isolate(harness.Config{Driver: true, Helpers: []harness.Helper{lazyfs.Helper(), busyfs.Helper(), rig.Provisioner()}}, m.Run))
}

// scene is a volume on a node of its own.
type scene struct {
	*rig.Volume
	t     *testing.T
	store *harness.Store
	pod   *rig.Pod
	// dir is the path of the pod that uses the volume.
	dir string
}

// attached returns a volume that has no mount pod yet. Its store holds the file "seed".
func attached(t *testing.T, daemon harness.Daemon) *scene {
	t.Helper()
	t.Parallel()
	store := harness.NewStore(t, daemon, harness.Tree{"seed": []byte("seed")})
	return &scene{Volume: rig.NewNode(t).NewVolume(volume.ID(t.Name()), 3*time.Minute), t: t, store: store}
}

// inUse returns a volume that one pod uses.
func inUse(t *testing.T, daemon harness.Daemon, edits ...func(*inpod.Pod)) *scene {
	t.Helper()
	return attached(t, daemon).use(edits...)
}

func (s *scene) use(edits ...func(*inpod.Pod)) *scene {
	s.t.Helper()
	s.pod = s.StartPod(s.store, edits...)
	s.dir = s.Use()
	return s
}

func (s *scene) must(err error) {
	s.t.Helper()
	harness.Check(s.t, err)
}

// begin leaves a new file open, with text that dummyfs has only in its memory.
func (s *scene) begin(text string) *os.File {
	s.t.Helper()
	file, err := harness.Open(filepath.Join(s.dir, "file"), unix.O_WRONLY|unix.O_CREAT, 0o644)
	s.must(err)
	s.t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString(text)
	s.must(err)
	return file
}

// complete requires that a file from begin still works, and that all of it is stored.
func (s *scene) complete(file *os.File, begun string) {
	s.t.Helper()
	_, err := file.WriteString("+end")
	s.must(errors.Join(err, file.Close(), s.Leave()))
	s.must(s.store.Holds(harness.Tree{"seed": []byte("seed"), "file": []byte(begun + "+end")}))
}

func readSeed(dir string) error {
	text, err := harness.ReadFile(filepath.Join(dir, "seed"))
	if err != nil {
		return err
	}
	return harness.SameBytes(text, []byte("seed"))
}

func (s *scene) mountedAt(want ...string) {
	s.t.Helper()
	if got := s.Mounts(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("the volume is mounted at %q, want %q", got, want)
	}
}

func (s *scene) refused(err error, code codes.Code, words string) {
	s.t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), words) {
		s.t.Fatalf("got %v, want %v with %q", err, code, words)
	}
}

// sever kills the plugin, the mount pod and the spare together, and starts a plugin and a spare.
func (s *scene) sever(meanwhile ...func()) {
	s.t.Helper()
	s.KillPlugin()
	s.pod.Kill()
	s.Spare.Kill()
	for _, act := range meanwhile {
		act()
	}
	s.Spare.Start()
	s.StartPlugin()
	s.AwaitReady()
}

// staysSo gives something wrong the time to happen. It cannot fail for being slow.
func (s *scene) staysSo(what string, holds func() bool) {
	s.t.Helper()
	for range 20 {
		if !holds() {
			s.t.Fatal("it does not hold that " + what)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (s *scene) await(what string, holds func() bool) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if !holds() {
			return fmt.Errorf("it does not hold that %s", what)
		}
		return nil
	})
}

// behind puts a shell script before the daemon, which it finds in "$@".
func behind(script string) func(*inpod.Pod) {
	return func(pod *inpod.Pod) { pod.Command = append([]string{"sh", "-c", script, "sh"}, pod.Command...) }
}

func withFlags(flags ...string) func(*inpod.Pod) {
	return func(pod *inpod.Pod) { pod.Command = slices.Concat(pod.Command, flags) }
}

func givingUpAfter(patience time.Duration) func(*inpod.Pod) {
	return func(pod *inpod.Pod) { pod.Settings.GiveUp = patience }
}
