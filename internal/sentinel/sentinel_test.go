package sentinel

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/test/harness"
)

func TestNodeThatIsWellMakesNoRequest(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	plain, bound, linked := r.run("plain"), r.run("bound"), r.run("linked")
	r.disk(plain.target)
	r.bind(plain.target+"/sub", plain.inside)
	r.bind(r.top+"/same-disk", bound.target)
	r.check(os.Remove(linked.target), os.Symlink(plain.target, linked.target))
	r.check(unix.Mount("volume", r.run("born-read-only").target, "tmpfs", unix.MS_RDONLY, ""))
	r.await()
	r.api.ClearActions()
	r.await()
	if actions := r.api.Actions(); len(actions) > 0 {
		t.Errorf("made the requests %v", actions)
	}
}

func TestSeveredMountIsHealedOnlyWhereThatIsSafeAndWanted(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	healed, replaced := r.run("healed", optIn), r.run("replaced", optIn)
	pods := []pod{
		healed, replaced, r.run("unwilling"),
		r.run("bare", optIn, func(p *corev1.Pod) { p.OwnerReferences = nil }),
		r.run("orphan", optIn, func(p *corev1.Pod) { p.OwnerReferences[0].UID = "earlier" }),
		r.run("job", optIn, func(p *corev1.Pod) { p.OwnerReferences[0].APIVersion, p.OwnerReferences[0].Kind = "batch/v1", "Job" }),
	}
	var want []string
	for _, p := range pods {
		r.fuse(p.target, "fuse.mute")()
		want = append(want, "severed/"+p.Spec.Volumes[0].Name)
	}
	// The cache has yet to see that another pod has this name.
	successor := replaced.DeepCopy()
	successor.UID = "later"
	_, err := r.api.CoreV1().Pods("shop").Update(t.Context(), successor, metav1.UpdateOptions{})
	r.check(err)
	r.await(want...)
	r.wantEvicted(healed)
	r.wantEvent("HealBlocked", "would make it again")
}

func TestNamespaceOptsInAndEvictionsArePaced(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	r.check(r.api.Tracker().Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Annotations: map[string]string{HealKey: "true"}}}))
	r.EvictEvery, r.pace.every = time.Hour, time.Hour
	r.fuse(r.run("out", func(p *corev1.Pod) { p.Annotations[HealKey] = "false" }).target, "fuse.mute")()
	first := r.run("first")
	r.fuse(first.target, "fuse.mute")()
	r.await("severed/out", "severed/first")
	r.fuse(r.run("second").target, "fuse.mute")()
	r.await("severed/out", "severed/first", "severed/second")
	r.wantEvicted(first)
}

func TestWorkloadOptsInAPodThatWasMountedBeforeTheCacheHadIt(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "web", Labels: map[string]string{HealKey: "true"}}}
	p := r.run("data", func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "StatefulSet" })
	r.fuse(p.target, "fuse.mute")()
	r.cri.remove(string(p.UID))
	r.check(r.api.Tracker().Add(set), r.cache.GetStore().Delete(p.Pod))
	r.await()
	r.check(r.cache.GetStore().Add(p.Pod))
	r.await("severed/data")
	r.wantEvicted(p)
}

func TestEvictionThatDoesNotHelpIsRepeatedEverMoreSlowly(t *testing.T) {
	p, now := pace{every: time.Minute, workloads: map[types.UID]attempts{}}, time.Now()
	made, sibling := now.Add(-time.Hour), now.Add(-time.Hour)
	var waits []time.Duration
	for last := now; len(waits) < 4; now = now.Add(time.Minute) {
		if p.allows("web", made, now) {
			p.evicted("web", made, now)
			waits, last, made = append(waits, now.Sub(last)), now, now
		} else if !p.allows("web", sibling, now) {
			t.Fatal("a pod from before the first eviction must wait too")
		}
	}
	if diff := cmp.Diff([]time.Duration{0, 2 * time.Minute, 4 * time.Minute, 8 * time.Minute}, waits); diff != "" {
		t.Error(diff)
	}
}

func TestContainerKeepsTheDeadMountWhenTheNodeHasANewOne(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	p := r.run("data")
	sever := r.fuse(p.target, "fuse.mute")
	r.check(unix.Mount(p.target, p.inside, "", unix.MS_BIND, ""), unix.Unmount(p.target, 0))
	sever()
	r.disk(p.target)
	r.await("severed/data")
	r.wantEvent("MountSevered", "in the container app")
	r.check(unix.Unmount(p.inside, 0))
	r.await()
	r.wantEvent("MountRecovered")
}

func TestHungMountHoldsUpNothing(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	r.HungAfter = time.Millisecond
	hangs, pauses := r.run("hangs"), r.run("pauses", optIn)
	r.fuse(hangs.target, "fuse.mute")
	r.fuse(pauses.target, keptType)
	r.await("hung/hangs")
	r.fuse(r.run("later").target, "fuse.mute")()
	r.await("hung/hangs", "severed/later")
	r.wantEvicted()
	// Kubelet must be able to, with the probe still waiting.
	r.check(unix.Unmount(hangs.target, 0))
}

func TestDiskIsStalledOnlyWhileItCompletesNothing(t *testing.T) {
	d, disk, now := disks{dir: t.TempDir()}, subject{device: unix.Mkdev(8, 1)}, time.Now()
	harness.Check(t, os.Mkdir(d.dir+"/8:1", 0o755))
	for i, step := range []struct {
		writes, inFlight int
		want             time.Duration
	}{{5, 0, 0}, {5, 0, 0}, {5, 2, 0}, {5, 3, time.Minute}, {5, 3, 2 * time.Minute}, {6, 2, 0}, {6, 0, 0}} {
		harness.Check(t, os.WriteFile(d.dir+"/8:1/stat", fmt.Appendf(nil, "  9 0 0 0 %d 0 0 0 %d %d 0 0 0 0 0 0 0\n", step.writes, step.inFlight, i), 0o644))
		now = now.Add(time.Minute)
		if got := d.stalled(map[subject]target{disk: {}}, now)[disk]; got != step.want {
			t.Errorf("step %d: stalled for %v, want %v", i, got, step.want)
		}
	}
}

func TestMountThatTurnsReadOnly(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	turns, hostPath := r.run("turns"), r.run("host-path")
	meant := r.run("meant", func(p *corev1.Pod) { p.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true })
	r.check(os.Remove(hostPath.target))
	r.check(r.api.Tracker().Add(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "readers"}, Spec: corev1.PersistentVolumeSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}},
	}))
	paths := []string{turns.target, meant.target, r.run("readers").target, hostPath.inside}
	for _, path := range paths {
		r.disk(path)
	}
	r.await()
	for _, path := range paths {
		r.check(unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
	r.await("read-only/turns", "read-only/host-path")
}

// Linux 6.1 shows nothing of this in the mount table.
func TestExt4ThatHasShutDown(t *testing.T) {
	harness.Require(t, "mkfs.ext4")
	r := newRig(t, newAPI(), "n1")
	target := r.run("disk").target
	_, err := harness.Run(harness.Command{Argv: []string{"sh", "-ec", `mkfs.ext4 -q "$0" 8M; mount -o loop "$0" "$1"`, t.TempDir() + "/image", target}})
	r.check(err)
	r.await()
	root, err := os.Open(target)
	r.check(err)
	const shutDown, afterFlushingTheLog = 0x8004587d, 1
	r.check(unix.IoctlSetPointerInt(int(root.Fd()), shutDown, afterFlushingTheLog), root.Close())
	r.await("read-only/disk")
}

func TestMissingMountIsNotHealedAtTheCostOfFiles(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	empty, written, late, starting := r.run("empty", optIn), r.run("written", optIn), r.run("late", optIn), r.run("starting", optIn)
	r.cri.remove(string(starting.UID))
	// This container started before its volume was mounted.
	r.bind(late.target, late.inside)
	r.disk(late.target)
	files := []string{written.target + "/only-copy", late.inside + "/only-copy"}
	for _, file := range files {
		r.check(os.WriteFile(file, nil, 0o644))
	}
	r.await("missing/empty", "missing/written", "missing/late")
	r.wantEvicted(empty)
	for _, file := range files {
		_, err := os.Stat(file)
		r.check(err)
	}
}

func TestSingleWriterVolumeOnTwoNodes(t *testing.T) {
	api := newAPI()
	first, second := newRig(t, api, "n1"), newRig(t, api, "n2")
	old := first.run("data")
	first.disk(old.target)
	first.await()
	// Its sentinel restarts after the pod was deleted by force.
	first.vanish(old)
	first.start("n1")
	first.await("revived/")

	second.disk(second.run("data").target)
	second.await("two-writers/data")
	second.wantEvent("TwoWriters", "n1", "n2")

	first.cri.remove(string(old.UID))
	first.check(unix.Unmount(old.target, 0))
	first.await()
	second.await()
}

func TestNoticeKeepsItsStoredForm(t *testing.T) {
	text, err := os.ReadFile("testdata/notice-v1.yaml")
	var want coordinationv1.Lease
	if err == nil {
		err = yaml.UnmarshalStrict(text, &want)
	}
	got := newNotice(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", UID: "u"}}, &podVolume{folder: "pv", storage: "disk.example 7"})
	if diff := cmp.Diff(&want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestRevivedPodIsStoppedOnlyOnALiveReadAndIfItOptedIn(t *testing.T) {
	api, answers := newAPI(), false
	api.PrependReactor("get", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !answers, nil, context.DeadlineExceeded
	})
	r := newRig(t, api, "n1")
	noVolume := func(p *corev1.Pod) { p.Spec.Volumes = nil }
	stopped, unseen := r.run("stopped", optIn, noVolume), r.run("unseen", optIn, noVolume)
	r.vanish(stopped)
	r.vanish(r.run("unwilling", noVolume))
	r.vanish(r.run("static", optIn, noVolume, func(p *corev1.Pod) { p.Annotations[sourceKey] = "file" }))
	r.check(r.cache.GetStore().Delete(unseen.Pod))
	wantRunning := func(want int) {
		t.Helper()
		boxes, err := r.runtime.sandboxes(t.Context())
		if r.check(err); len(boxes) != want || (boxes[stopped.UID] != nil) != (want == 4) {
			t.Fatalf("%v run, want %d", boxes, want)
		}
	}
	r.await()
	wantRunning(4)

	answers, r.Node = true, "of-another-cluster"
	r.await("revived/", "revived/")
	wantRunning(4)

	r.Node = "n1"
	r.await("revived/")
	r.wantEvent("RevivedPodStopped", stopped.Name)
	wantRunning(3)
}

func FuzzVolumePath(f *testing.F) {
	f.Add("/k/pods/u/volumes/kubernetes.io~csi/pv/mount")
	f.Add("/k/pods/u/volumes/kubernetes.io~nfs/pv")
	f.Add("/k/pods/../volumes/kubernetes.io~empty-dir/x/y")
	f.Fuzz(func(t *testing.T, path string) {
		if m, ok := parseVolumePath("/k", path); ok && (path != filepath.Clean(path) || !strings.HasPrefix(path, "/k/pods/"+string(m.pod)+"/volumes/")) {
			t.Errorf("%q passes for %+v", path, m)
		}
	})
}
