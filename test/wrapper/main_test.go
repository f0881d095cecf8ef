// Package wrapper_test runs a driver that knows nothing of Belay under the real wrapper and holder, with the test as kubelet.
package wrapper_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/plaindriver"
	"github.com/belay-storage/belay/test/rig"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more may run than there are processors.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(harness.Isolate(harness.Config{Driver: true, Helpers: []harness.Helper{lazyfs.Helper(), busyfs.Helper(), rig.PlainDriver()}}, m.Run))
}

// pod is the name of the application's.
const pod = "app"

// scene is a volume that one pod uses.
type scene struct {
	*rig.Foreign
	t     *testing.T
	store *harness.Store
	// want is what the store should have in the end.
	want harness.Tree
	log  *os.File
}

// started returns a node with its holder and its wrapped plugin. flags are the plugin's.
func started(t *testing.T, flags ...string) *rig.Wrapped {
	t.Helper()
	t.Parallel()
	return start(rig.NewWrapped(t, flags...))
}

// givingUpAfter is started, with another --give-up for the wrapper.
func givingUpAfter(t *testing.T, patience string) *rig.Wrapped {
	t.Helper()
	t.Parallel()
	node := rig.NewWrapped(t)
	node.Flags = []string{"--give-up", patience}
	return start(node)
}

func start(node *rig.Wrapped) *rig.Wrapped {
	node.StartHolder()
	node.StartContainer()
	node.AwaitPlugin()
	return node
}

func describe(t *testing.T, node *rig.Wrapped, id string, daemon harness.Daemon, habits ...string) *scene {
	t.Helper()
	s := &scene{t: t, want: harness.Tree{"seed": []byte("seed")}}
	s.store = harness.NewStore(t, daemon, s.want)
	s.Foreign = node.Volume(id, s.store, habits...)
	return s
}

func use(t *testing.T, node *rig.Wrapped, id string, daemon harness.Daemon, habits ...string) *scene {
	t.Helper()
	s := describe(t, node, id, daemon, habits...)
	s.must(s.Stage())
	s.must(s.Publish(pod))
	return s
}

func (s *scene) must(err error) {
	s.t.Helper()
	harness.Check(s.t, err)
}

func (s *scene) path(name string) string { return filepath.Join(s.Path(pod), name) }

// work appends to a file that stays open, writes and closes another, and reads the store's own.
func (s *scene) work() (err error) {
	if s.log == nil {
		if s.log, err = harness.Open(s.path("log"), unix.O_WRONLY|unix.O_CREAT, 0o644); err != nil {
			return err
		}
	}
	name := fmt.Sprintf("file-%d", len(s.want))
	if _, err := s.log.WriteString(name + "\n"); err != nil {
		return err
	}
	s.want["log"], s.want[name] = append(s.want["log"], name+"\n"...), []byte(name)
	if err := harness.WriteFile(s.path(name), []byte(name)); err != nil {
		return err
	}
	seed, err := harness.ReadFile(s.path("seed"))
	return errors.Join(err, harness.SameBytes(seed, s.want["seed"]))
}

// leave ends the pod's use, and requires that everything is stored.
func (s *scene) leave() {
	s.t.Helper()
	if s.log != nil {
		s.must(s.log.Close())
	}
	s.must(s.Unpublish(pod))
	s.must(s.Unstage())
	if s.must(s.store.Holds(s.want)); s.Logged("not everything is stored") {
		s.t.Error("the wrapper tells of a loss")
	}
}

// requireNoTrace is for a node whose volumes have all been left.
func requireNoTrace(t *testing.T, node *rig.Wrapped) {
	t.Helper()
	harness.Eventually(t, func() error {
		if left := node.Mounts(); len(left) > 0 {
			return fmt.Errorf("%q are still mounted", left)
		}
		if left := node.Processes(""); len(left) != 2 {
			return fmt.Errorf("the container has more than the wrapper and the plugin: %v", left)
		}
		if result, err := node.Belay("status"); err != nil || !strings.Contains(result.Stdout, "No mount is kept") {
			return errors.Join(err, errors.New(result.Stdout))
		}
		return nil
	})
}

// serving returns the daemon once it serves.
func (s *scene) serving() proc.Process {
	s.t.Helper()
	var daemon proc.Process
	harness.Eventually(s.t, func() error {
		status, err := s.status()
		if err != nil || status.State != onhost.Serving {
			return errors.Join(err, fmt.Errorf("the mount is %s", status.State))
		}
		for _, daemon = range s.Processes(status.Mountpoint) {
			if numbers, _ := proc.StatusField(daemon.PID, "NSpid"); strings.HasSuffix(numbers, "\t"+strconv.Itoa(status.DaemonPID)) {
				return nil
			}
		}
		return errors.New("its daemon is gone")
	})
	return daemon
}

func (s *scene) status() (status onhost.Status, err error) {
	result, err := s.Belay("status", s.ID, "-o", "json")
	if json.Unmarshal([]byte(result.Stdout), &status) != nil {
		return status, errors.Join(err, errors.New(result.Stderr))
	}
	return status, nil
}

// fault is something that befalls a wrapped plugin.
type fault struct {
	name  string
	cause func(*scene)
}

func killContainer(s *scene) {
	s.End(syscall.SIGKILL)
	s.StartContainer()
}

func stopContainer(s *scene) {
	s.End(syscall.SIGTERM)
	s.StartContainer()
}

func killDaemon(s *scene) { s.must(s.serving().Signal(syscall.SIGKILL)) }

func killPlugin(s *scene) {
	// The wrapper's own command line has the plugin's in it.
	s.must(s.Processes("--endpoint")[1].Signal(syscall.SIGKILL))
}

func faults() []fault {
	return []fault{{"container killed", killContainer}, {"daemon killed", killDaemon}, {"container stopped", stopContainer}, {"plugin killed", killPlugin}}
}

// through causes a fault, and requires that it is only a pause.
func (s *scene) through(f fault) {
	s.t.Helper()
	before := s.serving()
	f.cause(s)
	s.must(before.Wait(s.t.Context()))
	if err := s.work(); err != nil {
		s.t.Fatalf("%s: %v", f.name, err)
	}
}

// cachedRclone has its cache in the container's layer, and uploads a file a second after its close.
func cachedRclone() harness.Daemon { return harness.RcloneCached("--vfs-write-back", "1s", "--daemon") }

func at(place plaindriver.Place) []string { return []string{plaindriver.KeyPlace, string(place)} }
