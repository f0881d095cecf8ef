package sentinel

import (
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/volume"
)

func wrappedPlugin(privileged bool, flags ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "plugin", UID: "plugin"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "plugin", Command: append(volume.WrapperCommand(), flags...), SecurityContext: &corev1.SecurityContext{Privileged: &privileged},
		}}},
	}
}

func TestAWrappedMountThatPausesIsNotHungEvenWithoutItsPluginsPod(t *testing.T) {
	r := newRig(t, newAPI(), "n1")
	r.HungAfter = time.Millisecond
	for name, driver := range map[string]string{"pauses": "wrapped.example.com", "hangs": "other.example.com"} {
		source := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}}
		r.check(r.api.Tracker().Add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}}))
	}
	plugin, err := trimPod(wrappedPlugin(true, "--driver=wrapped.example.com"))
	r.check(err, r.cache.GetStore().Add(plugin))
	r.fuse(r.run("pauses", optIn).target, "fuse.rclone")
	r.fuse(r.run("hangs").target, "fuse.rclone")
	r.await("hung/hangs")

	r.check(r.cache.GetStore().Delete(plugin))
	r.await("hung/hangs")
	r.wantEvicted()
}

func TestHowLongAWrappedMountMayPause(t *testing.T) {
	for _, c := range []struct {
		name           string
		plugin         *corev1.Pod
		driver, fsType string
		goneFor, want  time.Duration
	}{
		{"by default", wrappedPlugin(true, "--driver=a"), "a", "fuse.rclone", 0, defaultWrappedGiveUp},
		{"by its flag", wrappedPlugin(true, "--driver", "a", "--give-up", "20m"), "a", "fuse", 0, 20 * time.Minute},
		{"not by the plugin's flag", wrappedPlugin(true, "--driver=a", "--give-up=1m", "--", "plugin", "--give-up=9h"), "a", "fuse", 0, time.Minute},
		{"under a name that is no driver's", wrappedPlugin(true, "--driver=folder"), "a", "fuse", 0, defaultWrappedGiveUp},
		{"a mount that is not FUSE", wrappedPlugin(true, "--driver=a"), "a", "ceph", 0, 0},
		{"one of Belay's own", wrappedPlugin(true, "--driver=a"), volume.Driver, keptType, 0, 0},
		{"a tenant's look-alike", wrappedPlugin(false, "--driver=a"), "a", "fuse", 0, 0},
		{"long after an unwrap", wrappedPlugin(true, "--driver=a"), "a", "fuse", 2 * rememberFor, 0},
	} {
		at := site{volume: &podVolume{driver: c.driver}, mount: &mountinfo.Info{FSType: c.fsType}}
		all, now := wrappers{}, time.Now()
		all.note(map[types.UID]*corev1.Pod{c.plugin.UID: c.plugin}, []site{at}, now)
		all.note(nil, []site{at}, now.Add(c.goneFor))
		if got := all.longestPause(at); got != c.want {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}
