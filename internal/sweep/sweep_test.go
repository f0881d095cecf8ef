package sweep_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/sweep"
	"github.com/belay-storage/belay/test/harness"
)

const (
	orphan = "pods/00000000-0000-0000-0000-00000000000a"
	second = "pods/00000000-0000-0000-0000-00000000000b"
	living = "pods/00000000-0000-0000-0000-00000000000c"
	volume = "/volumes/kubernetes.io~csi/pv"
	target = volume + "/mount"
)

func helper() harness.Helper { return harness.Helper{Name: "sweep", Run: sweep.Serve} }

// hungHelper is one whose file system never answers.
func hungHelper() harness.Helper {
	return harness.Helper{Name: "hung", Run: func([]string) error {
		time.Sleep(time.Hour)
		return nil
	}}
}

func TestMain(m *testing.M) {
	os.Exit(harness.Isolate(harness.Config{NoBinary: true, Helpers: []harness.Helper{helper(), hungHelper()}}, m.Run))
}

// node is a kubelet's folder, and beside it on the same disk a volume that must never change.
type node struct {
	*testing.T
	top, kubelet, data string
	patience           time.Duration
}

func precious() harness.Tree {
	return harness.Tree{"sub/": nil, "sub/file": []byte("text"), "disk/": nil}
}

func newNode(t *testing.T) *node {
	t.Helper()
	harness.Require(t)
	top := t.TempDir()
	n := &node{T: t, top: top, kubelet: filepath.Join(top, "kube let"), data: filepath.Join(top, "data"), patience: harness.Patience}
	// Mounts propagate as they do on a node, and all go with this one.
	n.check(unix.Mount("disk", top, "tmpfs", 0, ""), unix.Mount("", top, "", unix.MS_SHARED, ""), precious().Write(n.data))
	t.Cleanup(func() {
		got, err := harness.ReadTree(n.data)
		n.check(unix.Unmount(top, unix.MNT_DETACH), err, got.Match(precious()))
	})
	for _, pod := range []string{orphan, second, living} {
		n.write(pod+"/etc-hosts", pod+"/volumes/kubernetes.io~empty-dir/cache/file", pod+volume+"/vol_data.json")
	}
	return n
}

func (n *node) check(errs ...error) {
	n.Helper()
	harness.Check(n, errors.Join(errs...))
}

func (n *node) at(path string) string { return filepath.Join(n.kubelet, path) }

func (n *node) write(paths ...string) {
	for _, path := range paths {
		n.check(os.MkdirAll(filepath.Dir(n.at(path)), 0o755), os.WriteFile(n.at(path), []byte("x"), 0o644))
	}
}

func (n *node) bind(source, path string) {
	n.check(os.MkdirAll(n.at(path), 0o755), unix.Mount(source, n.at(path), "", unix.MS_BIND|unix.MS_REC, ""))
}

// fuse mounts a file system that never answers, and returns a function that severs it.
func (n *node) fuse(path string) (sever func()) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	n.check(err, os.MkdirAll(n.at(path), 0o755))
	n.check(unix.Mount("mute", n.at(path), "fuse.mute", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))
	sever = func() { _ = device.Close() }
	n.Cleanup(sever)
	return sever
}

func (n *node) open() *sweep.Folder {
	n.Helper()
	folder, err := sweep.Open(n.kubelet)
	n.check(err)
	n.Cleanup(func() { n.check(folder.Close()) })
	return folder
}

func onlyLiving(context.Context, []string) (map[string]bool, error) {
	return map[string]bool{filepath.Base(living): true}, nil
}

func (n *node) orphans() *sweep.Plan {
	n.Helper()
	plan, err := n.open().Orphans(n.Context(), onlyLiving)
	n.check(err)
	return plan
}

func (n *node) everything() *sweep.Plan {
	n.Helper()
	plan, err := n.open().Everything()
	n.check(err)
	return plan
}

// apply carries a plan out, and wants exactly these paths to be named as left.
func (n *node) apply(plan *sweep.Plan, want ...string) {
	n.Helper()
	left := plan.Apply(n.Context(), sweep.Unmounter{Helper: helper().Argv(), Patience: n.patience})
	if !slices.EqualFunc(left, want, func(got sweep.Left, path string) bool { return got.Path == n.at(path) }) {
		n.Fatalf("left %q, want %q", left, want)
	}
}

func (n *node) has(dir string, want ...string) {
	n.Helper()
	entries, err := os.ReadDir(n.at(dir))
	n.check(err)
	if !slices.EqualFunc(entries, want, func(got os.DirEntry, name string) bool { return got.Name() == filepath.Base(name) }) {
		n.Errorf("%s has %v, want %q", dir, entries, want)
	}
}

func (n *node) mounted(path string) {
	n.Helper()
	table, err := mount.Read()
	n.check(err)
	if _, found := table.Top(path); !found {
		n.Errorf("%s was unmounted", path)
	}
}

func (n *node) says(plan *sweep.Plan, lines ...string) {
	n.Helper()
	for _, line := range lines {
		if !strings.Contains(plan.String(), line) {
			n.Errorf("the plan lacks %q:\n%s", line, plan)
		}
	}
}

func TestOrphansGoAndWhatIsMountedOrLinkedInThemStays(t *testing.T) {
	n := newNode(t)
	const subPath = "/volume-subpaths/pv/app/"
	n.bind(n.data, orphan+target)
	n.bind(n.data, orphan+target)
	n.bind(n.data+"/sub", orphan+subPath+"0")
	n.bind(n.data, living+target)
	n.write(orphan + subPath + "1")
	n.check(
		unix.Mount(n.data+"/sub/file", n.at(orphan+subPath+"1"), "", unix.MS_BIND, ""),
		os.Symlink(n.data, n.at(second+"/volumes/kubernetes.io~empty-dir/cache/link")),
		os.Symlink(n.data, n.at(second+target)),
		os.Symlink(n.data, n.at("pods/link")),
	)
	plan := n.orphans()
	n.says(plan, "unmount "+n.at(orphan+subPath+"0"), "remove  "+n.at(second), "skip    "+n.at("pods/link"))
	n.has("pods", orphan, second, living, "link")
	n.apply(plan)
	n.has("pods", living, "link")
	n.mounted(n.at(living + target))
}

func TestBusyMountIsLeftWithItsRecordAndTheRestGoes(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, orphan+target)
	file, err := os.Open(n.at(orphan + target + "/sub/file"))
	n.check(err)
	n.apply(n.everything(), orphan+target)
	n.has("pods", orphan)
	n.has(orphan, "volumes")
	n.has(orphan+volume, "mount", "vol_data.json")
	n.check(file.Close())
	n.apply(n.everything())
	n.has(".")
	n.apply(n.everything())
}

func TestMountMadeAfterThePlanIsNotEntered(t *testing.T) {
	n := newNode(t)
	plan := n.orphans()
	n.bind(n.data, orphan+"/volumes/kubernetes.io~empty-dir/cache")
	n.apply(plan)
	n.has("pods", living)
}

func TestHungAndSeveredMountsAreUnmountedWithoutAQuestion(t *testing.T) {
	n := newNode(t)
	n.fuse(orphan + target)
	n.fuse(second + target)()
	n.apply(n.orphans())
	n.has("pods", living)
}

func TestMountBehindAHungOneIsUnmountedAfterIt(t *testing.T) {
	n := newNode(t)
	const below = orphan + "/volumes/kubernetes.io~nfs/pv"
	n.bind(n.data, below+"/inner")
	n.fuse(below)
	n.apply(n.orphans())
	n.has("pods", living)
}

func TestUnmountThatHangsHoldsNothingElseUp(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, orphan+target)
	left := n.orphans().Apply(n.Context(), sweep.Unmounter{Helper: hungHelper().Argv(), Patience: 300 * time.Millisecond})
	if !slices.Contains(left, sweep.Left{Path: n.at(orphan + target), Why: "it is still mounted: its file system does not answer"}) {
		t.Errorf("left %q", left)
	}
	n.has("pods", orphan, living)
}

func TestUnmountDoesNotSpreadToTheSourceOfABindMount(t *testing.T) {
	n := newNode(t)
	n.check(unix.Mount("other", n.data+"/disk", "tmpfs", 0, ""))
	n.bind(n.data, orphan+target)
	// This one comes to lie on top of the pod's mount, where it cannot be parted from its source.
	elsewhere := filepath.Join(n.top, "elsewhere")
	n.check(os.Mkdir(elsewhere, 0o755))
	n.bind(elsewhere, second+target)
	n.check(unix.Mount("late", elsewhere, "tmpfs", 0, ""))

	n.apply(n.orphans(), second+target)
	n.has("pods", second, living)
	n.mounted(n.data + "/disk")
	n.mounted(elsewhere)
}

func TestFilesWrittenBeneathAVolumeAreKeptOrAnnounced(t *testing.T) {
	n := newNode(t)
	n.write(orphan+target+"/only-copy", "plugins/some.driver/volumes/a/only-copy", "plugins/kubernetes.io/csi/d/h/vol_data.json", "pki/kubelet.crt")
	n.bind(n.data, orphan+target)
	n.bind(n.data, "plugins/kubernetes.io/csi/d/h/globalmount")
	plan := n.orphans()
	n.says(plan, "keep    "+n.at(orphan+volume))
	n.apply(plan, orphan+volume)
	n.has(orphan+target, "only-copy")

	plan = n.everything()
	n.says(plan, "WARNING "+n.at(orphan+volume), "WARNING "+n.at("plugins/some.driver"))
	if warnings := strings.Count(plan.String(), "WARNING"); warnings != 2 {
		t.Errorf("%d warnings, want 2:\n%s", warnings, plan)
	}
	n.write(living + target + "/unannounced")
	n.apply(plan, living+volume)
	n.has(".", "pods")
	n.has(living+target, "unannounced")
}

func TestPodsThatTheClusterCannotSpeakForStay(t *testing.T) {
	n := newNode(t)
	const static = "pods/0123456789abcdef0123456789abcdef"
	n.write(static+"/etc-hosts", "container-hosts")
	n.check(unix.Mount(n.at(second+"/etc-hosts"), n.at("container-hosts"), "", unix.MS_BIND, ""))
	nobody := func(context.Context, []string) (map[string]bool, error) { return nil, nil }
	if _, err := n.open().Orphans(t.Context(), nobody); err == nil {
		t.Error("a cluster that has none of the running pods was believed")
	}
	away := func(context.Context, []string) (map[string]bool, error) { return nil, context.DeadlineExceeded }
	if _, err := n.open().Orphans(t.Context(), away); err == nil {
		t.Error("a cluster that did not answer was taken for empty")
	}
	n.apply(n.orphans())
	n.has("pods", second, living, static)
}

func TestPodsOnAMountOfTheirOwnAreNotEntered(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, "pods")
	if _, err := n.open().Orphans(t.Context(), onlyLiving); err == nil {
		t.Error("orphans were sought across a mount")
	}
	n.everything().Apply(t.Context(), sweep.Unmounter{Helper: helper().Argv(), Patience: n.patience})
	n.apply(n.everything())
	n.has(".")
}

func TestFolderThatIsNotKubeletsIsRefused(t *testing.T) {
	for name, tree := range map[string]harness.Tree{
		"no pods":          {"plugins/": nil, "thesis": []byte("x")},
		"pods is a file":   {"pods": []byte("x")},
		"manifests":        {"pods/": nil, "pods/web/": nil, "pods/web/pod.yaml": []byte("x")},
		"only an odd name": {"pods/": nil, "thesis": []byte("x")},
	} {
		dir := t.TempDir()
		harness.Check(t, tree.Write(dir))
		if _, err := sweep.Open(dir); err == nil || !strings.Contains(err.Error(), "is not kubelet's folder") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestPlanShowsNamesAsText(t *testing.T) {
	n := newNode(t)
	n.bind(n.data, orphan+"/volumes/kubernetes.io~empty-dir/cache/a\nremove \x1b[2J")
	plan := n.orphans()
	n.says(plan, `a\nremove \x1b[2J`)
	n.apply(plan)
	n.has("pods", living)
}
