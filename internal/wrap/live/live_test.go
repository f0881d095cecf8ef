package live

import (
	"context"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
	"github.com/belay-storage/belay/test/formats"
)

func isWrapped(pod *corev1.Pod) bool { return wrap.Runs(&pod.Spec) }

func TestWrapAndUnwrapNameEachPodThatTheySever(t *testing.T) {
	c := newCluster(t)
	c.addUser("claim", "n1", driverName)
	c.addUser("elsewhere", "n3", driverName)
	c.addUser("other-driver", "n1", "other")
	c.addPod("inline", "n2", corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driverName}})
	c.addPod("ephemeral", "n2", corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}})
	c.addVolume("ephemeral-v", driverName, nil)

	plan := c.planWrap(wrap.Options{})
	c.wantSevered(plan, "claim", "ephemeral", "inline")
	c.wantOriginal()
	c.check(plan.Run(t.Context()))
	c.wantWrapped("n1", "n2")
	if set := c.set(); !wrap.Labelled(set.ObjectMeta) || !strings.Contains(set.Spec.Template.Annotations[wrap.RecordAnnotation], `"belay:belay-system","pullPolicy":"Never","stateDir":"/held"`) {
		t.Errorf("it does not follow the holder, or lacks the label: %+v", set)
	}

	if c.planWrap(wrap.Options{}).Changes {
		t.Error("a second wrap changes it")
	}
	c.wantSevered(c.planWrap(wrap.Options{Settings: wrap.Settings{Image: "belay:2"}}))

	plan = c.planUnwrap()
	c.wantSevered(plan, "claim", "ephemeral", "inline")
	c.check(plan.Run(t.Context()))
	c.wantOriginal()
	c.wantSevered(c.planUnwrap())
}

func TestADriverOfUnknownNameIsTakenForAny(t *testing.T) {
	c := newCluster(t, driverName, "just-a-folder")
	c.addUser("its", "n1", driverName)
	c.addUser("ours", "n1", volume.Driver)
	c.wantSevered(c.planWrap(wrap.Options{}), "its")
}

func TestOnDrainReplacesNoPodInUseAndGoesOnAfterAnInterruption(t *testing.T) {
	for _, step := range []struct {
		plan          func(*cluster) *Plan
		halfway, done []string
	}{
		{func(c *cluster) *Plan { return c.planWrap(wrap.Options{}) }, []string{"n2"}, []string{"n1", "n2"}},
		{(*cluster).planUnwrap, []string{"n1"}, nil},
	} {
		c := newCluster(t)
		if step.done == nil {
			c.check(c.planWrap(wrap.Options{}).Run(t.Context()))
		}
		c.OnDrain = true
		c.addUser("db", "n1", driverName)
		for range 2 {
			ctx, interrupt := context.WithCancel(t.Context())
			c.onSay = func(line string) {
				if strings.HasPrefix(line, "Waiting") {
					interrupt()
				}
			}
			c.wantError(step.plan(c).Run(ctx), "interrupted")
			interrupt()
			c.step()
			c.step()
			c.wantWrapped(step.halfway...)
		}
		c.onSay = func(line string) {
			if strings.HasPrefix(line, "Waiting") {
				c.check(c.client.Tracker().Delete(podResource, "shop", "db"))
			}
		}
		c.check(step.plan(c).Run(t.Context()))
		c.wantWrapped(step.done...)
		if set := c.set(); !equality.Semantic.DeepEqual(set.Spec.UpdateStrategy, c.original.Spec.UpdateStrategy) || len(set.Annotations) > 0 {
			t.Errorf("the strategy is not back: %+v", set)
		}
	}
}

func TestOnDrainAlsoWaitsForAPodThatOnlyAnUpgradeWouldReplace(t *testing.T) {
	c := newCluster(t)
	c.OnDrain = true
	c.addUser("db", "n1", driverName)
	interrupted := func(plan *Plan) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		c.onSay = func(line string) {
			if strings.HasPrefix(line, "Waiting") {
				interrupt()
			}
		}
		c.wantError(plan.Run(ctx), "interrupted")
	}
	interrupted(c.planWrap(wrap.Options{}))

	set, pod := c.set(), c.pluginOn("n1")
	set.Spec.Template.Spec.Containers[1].Image, pod.Labels[appsv1.ControllerRevisionHashLabelKey] = "bucket:2", "earlier"
	c.check(c.client.Tracker().Update(setResource, set, set.Namespace))
	c.check(c.client.Tracker().Update(podResource, pod, pod.Namespace))
	interrupted(c.planUnwrap())
	if c.step(); slices.Contains(c.made, "n1") || c.pluginOn("n1") == nil {
		t.Error("the plugin was replaced on the node that has a volume")
	}
	c.wantSevered(c.planUnwrap(), "db")
}

func TestAStrategyOfOnDeleteIsRespected(t *testing.T) {
	c := newCluster(t)
	set := c.set()
	set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	c.check(c.client.Tracker().Update(setResource, set, set.Namespace))
	c.check(c.planWrap(wrap.Options{}).Run(t.Context()))
	c.wantWrapped()
}

func TestTheOriginalIsPutBackIfTheFirstPodCannotStart(t *testing.T) {
	for _, onDrain := range []bool{false, true} {
		for _, why := range []string{"no runtime", "exceeded quota"} {
			c := newCluster(t)
			c.addUser("db", "n2", driverName)
			if c.OnDrain = onDrain; why == "no runtime" {
				c.broken = isWrapped
			} else {
				c.forbidden = isWrapped
			}
			c.wantError(c.planWrap(wrap.Options{}).Run(t.Context()), why, "The original is back")
			c.wantOriginal()
			if slices.Contains(c.made, "n2") {
				t.Error("the wrap was tried on the node that has a volume")
			}
		}
	}
}

func TestAFailureNeverUnwrapsAPodThatKeepsMounts(t *testing.T) {
	c := newCluster(t)
	c.broken = func(*corev1.Pod) bool { return len(c.made) > 0 }
	c.wantError(c.planWrap(wrap.Options{}).Run(t.Context()), "has stopped")
	c.wantWrapped("n1", "n2")

	c = newCluster(t)
	c.check(c.planWrap(wrap.Options{}).Run(t.Context()))
	wrapped := c.set()
	c.broken = func(pod *corev1.Pod) bool { return isWrapped(pod) && pod.Spec.InitContainers[0].Image == "bad" }
	c.wantError(c.planWrap(wrap.Options{Settings: wrap.Settings{Image: "bad"}}).Run(t.Context()), "is back")
	if c.wantWrapped("n1", "n2"); !equality.Semantic.DeepEqual(c.set().Spec, wrapped.Spec) {
		t.Error("the earlier wrap is not back")
	}
}

func TestAHolderInAnotherNamespaceIsNotTrusted(t *testing.T) {
	c := newCluster(t)
	c.check(c.client.Tracker().Delete(setResource, usualNamespace, holderName))
	c.add(holderIn("tenant"))
	_, err := c.PlanWrap(t.Context(), wrap.Options{})
	c.wantError(err, "belay-holder", "is not in belay-system")
	c.BelayNamespace = "tenant"
	c.planWrap(wrap.Options{})
}

func TestAWrapLeavesBothImagesPullable(t *testing.T) {
	c := newCluster(t)
	holder := holderIn(usualNamespace)
	holder.Spec.Template.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "belay"}}
	c.check(c.client.Tracker().Update(setResource, holder, usualNamespace))
	_, err := c.PlanWrap(t.Context(), wrap.Options{})
	c.wantError(err, "storage lacks the Secret")

	c.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "storage", Name: "belay"}},
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "storage", Name: "default"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "vendor"}}})
	c.check(c.planWrap(wrap.Options{}).Run(t.Context()))
	if got := c.set().Spec.Template.Spec.ImagePullSecrets; !slices.Equal(got, []corev1.LocalObjectReference{{Name: "belay"}, {Name: "vendor"}}) {
		t.Errorf("the secrets are %v", got)
	}
	c.check(c.planUnwrap().Run(t.Context()))
	c.wantOriginal()
}

func TestCSIS3IsRefusedIfEachVolumeUsesSystemd(t *testing.T) {
	c := newCluster(t, driverName, "ru.yandex.s3.csi", "/var/lib/kubelet/plugins_registry", "/run/systemd",
		"- {name: pods,", "- {name: registry, mountPath: /run/systemd}\n            - {name: pods,")
	c.addVolume("hosted", "ru.yandex.s3.csi", map[string]string{"mounter": "geesefs"})
	_, err := c.PlanWrap(t.Context(), wrap.Options{})
	c.wantError(err, "none of the volumes", "pv/hosted")
	c.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "s3"}, Provisioner: "ru.yandex.s3.csi", Parameters: map[string]string{"options": "--no-systemd"}})
	if notes := strings.Join(c.planWrap(wrap.Options{}).Notes, "\n"); !strings.HasSuffix(notes, "out of reach: pv/hosted") {
		t.Error(notes)
	}
}

func TestASavedStrategyOfVersion1OpensWhole(t *testing.T) {
	formats.Whole(t, "update-strategy-v1.json", parseStrategy)
	if _, err := parseStrategy([]byte(`{"version":2}`)); err == nil {
		t.Error("a later version is read")
	}
}
