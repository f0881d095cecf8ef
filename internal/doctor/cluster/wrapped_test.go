package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/volume"
)

// wrappedNode is a cluster of one node, with a holder and a wrapped plugin that are both well until a test changes them.
type wrappedNode struct {
	holders, plugins *appsv1.DaemonSet
	holder, plugin   *corev1.Pod
	class            storagev1.StorageClass
	metrics          string
}

func mountFolder(pod *corev1.PodSpec, name, onNode, inside string, propagation corev1.MountPropagationMode) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: onNode}}})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: inside, MountPropagation: &propagation})
}

func pluginSpec(driver string) corev1.PodSpec {
	pod := corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "plugin", SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}}}
	mountFolder(&pod, "socket", "/var/lib/kubelet/plugins/"+driver, "/csi", corev1.MountPropagationNone)
	mountFolder(&pod, "pods", "/var/lib/kubelet/pods", "/var/lib/kubelet/pods", corev1.MountPropagationBidirectional)
	return pod
}

func wrappedSpec(dir string) corev1.PodSpec {
	pod := pluginSpec("csi-rclone")
	pod.Containers[0].Command = volume.WrapperCommand()
	mountFolder(&pod, "belay-state", dir, volume.WrapperStateDir, corev1.MountPropagationNone)
	return pod
}

func running(namespace, name string, labels map[string]string, spec corev1.PodSpec) (*appsv1.DaemonSet, *corev1.Pod) {
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "set"},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{Spec: spec}},
		Status:     appsv1.DaemonSetStatus{DesiredNumberScheduled: 1, CurrentNumberScheduled: 1, NumberReady: 1, UpdatedNumberScheduled: 1},
	}
	return set, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name + "-1", Labels: labels, OwnerReferences: []metav1.OwnerReference{{UID: set.UID, Controller: new(true)}}},
		Spec:       *spec.DeepCopy(),
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func newWrappedNode() (n wrappedNode) {
	spec := corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "holder", Args: []string{"--state-dir=/wrap"}}}}
	mountFolder(&spec, "state", "/wrap", "/wrap", corev1.MountPropagationNone)
	n.holders, n.holder = running("belay-system", holder.name(), map[string]string{labelComponent: string(holder)}, spec)
	n.plugins, n.plugin = running("csi", "node", map[string]string{"app": "csi"}, wrappedSpec("/wrap/"))
	return n
}

// examine makes the checks that concern a wrap.
func (n *wrappedNode) examine(t *testing.T) doctor.Findings {
	t.Helper()
	var text strings.Builder
	for line := range strings.Lines(n.metrics) {
		name, _, _ := strings.Cut(line, "{")
		text.WriteString("# TYPE " + name + " gauge\n" + line + "\n")
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	e := &exam{Cluster: Cluster{Client: fake.NewSimpleClientset(n.plugins, n.plugin, &n.class), Namespace: "belay-system"}}
	if n.holders != nil {
		e.daemonSets.items, e.pods.items = []*appsv1.DaemonSet{n.holders}, []*corev1.Pod{n.holder}
		e.scrapes = []scrape{{pod: n.holder, families: families}}
	}
	return slices.Concat(e.parts(t.Context()), e.mounts(t.Context()), e.wrapped(t.Context()))
}

func TestWhatTheDoctorSaysOfWrappedDrivers(t *testing.T) {
	unwrapped := func(driver string, parameters map[string]string) func(*wrappedNode) {
		return func(n *wrappedNode) {
			n.plugins.Spec.Template.Spec, n.plugin.Spec = pluginSpec(driver), pluginSpec(driver)
			n.class.Provisioner, n.class.Parameters = driver, parameters
		}
	}
	serves := func(metrics string) func(*wrappedNode) { return func(n *wrappedNode) { n.metrics = metrics } }
	const command = "`belay wrap -n csi daemonset/node`"
	for _, c := range []struct {
		name   string
		change func(*wrappedNode)
		status doctor.Status
		words  string
	}{
		{"the holder is a part", serves(""), doctor.OK, "belay-holder 1/1"},
		{"all is well", serves("belay_wrapped_plugin_up{driver=\"d\"} 1\nbelay_wrapped_unkept_mounts{driver=\"d\"} 0"), doctor.OK, "Wrapped: csi-rclone (csi/node)."},
		{"no holder is installed", func(n *wrappedNode) { n.holders = nil }, doctor.Problem, "holder.enabled=true"},
		{"the holder is not Ready", func(n *wrappedNode) { n.holder.Status.Conditions = nil }, doctor.Problem, "no Ready holder on n1"},
		{"the holder is on another node", func(n *wrappedNode) { n.holder.Spec.NodeName = "n2" }, doctor.Problem, "no Ready holder on n1"},
		{"the folders differ", func(n *wrappedNode) { n.plugin.Spec = wrappedSpec("/old") }, doctor.Problem, "n1 (/old, not /wrap)"},
		{"a pod is older than the wrap", func(n *wrappedNode) { n.plugin.Spec = pluginSpec("csi-rclone") }, doctor.Warning, "not wrapped yet on n1"},
		{"a label has had no effect", func(n *wrappedNode) {
			unwrapped("csi-rclone", nil)(n)
			n.plugins.Labels = map[string]string{volume.WrapLabel: "true"}
		}, doctor.Warning, "only the label"},
		{"a label can have none", func(n *wrappedNode) {
			unwrapped("s3.csi.aws.com", nil)(n)
			n.plugins.Labels = map[string]string{volume.WrapLabel: "true"}
		}, doctor.Warning, "cannot be wrapped"},
		{"the plugin is away", serves(`belay_wrapped_plugin_up{driver="d"} 0`), doctor.Problem, "d on n1 is away"},
		{"mounts are unkept", serves(`belay_wrapped_unkept_mounts{driver="d"} 2`), doctor.Warning, "2 unkept mounts"},
		{"a volume is unhealthy", serves(`belay_mount_healthy{volume="v"} 0`), doctor.Problem, "v on n1 does not serve"},
		{"files are lost", serves(`belay_mount_lost_files{volume="v"} 3`), doctor.Problem, "3 files"},
		{"a FUSE driver is not wrapped", unwrapped("csi-rclone", nil), doctor.Warning, command},
		{"nor one that is FUSE by its class", unwrapped("cephfs.csi.ceph.com", map[string]string{"mounter": "fuse"}), doctor.Warning, command},
		{"the kernel's client needs no wrap", unwrapped("cephfs.csi.ceph.com", nil), doctor.OK, "No driver is wrapped"},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := newWrappedNode()
			c.change(&n)
			found := n.examine(t)
			says := slices.ContainsFunc(found, func(f doctor.Finding) bool {
				return f.Status == c.status && strings.Contains(f.Message+" "+f.Mend, c.words)
			})
			complains := slices.ContainsFunc(found, func(f doctor.Finding) bool { return f.Status != doctor.OK })
			if !says || complains != (c.status != doctor.OK) {
				t.Errorf("want %s with %q, got %+v", c.status, c.words, found)
			}
		})
	}
}
