package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/wrap"
)

const driverName = "bucket.example.com"

var (
	podResource = corev1.SchemeGroupVersion.WithResource("pods")
	setResource = appsv1.SchemeGroupVersion.WithResource("daemonsets")
)

// cluster has two nodes and the sample's driver. It plays the DaemonSet's controller and the kubelets,
// one step each time that the DaemonSet is read.
type cluster struct {
	Target
	t        *testing.T
	client   *fake.Clientset
	original *appsv1.DaemonSet
	// broken says which new pods crash, and forbidden which cannot be made.
	broken, forbidden func(*corev1.Pod) bool
	// made has the node of each pod that was made after the start.
	made []string
	// onSay is called with each line of progress.
	onSay func(string)
}

func newCluster(t *testing.T, oldAndNew ...string) *cluster {
	t.Helper()
	never := func(*corev1.Pod) bool { return false }
	c := &cluster{t: t, client: fake.NewClientset(), original: &appsv1.DaemonSet{}, broken: never, forbidden: never, onSay: func(string) {}}
	text, err := os.ReadFile("../testdata/driver.yaml")
	c.check(errors.Join(err, yaml.Unmarshal([]byte(strings.NewReplacer(oldAndNew...).Replace(string(text))), c.original)))
	c.original.UID = "set"
	c.original.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{
		Type: appsv1.RollingUpdateDaemonSetStrategyType, RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("10%"))},
	}
	c.add(c.original, holderIn(usualNamespace),
		&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "n1"}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driverName}}}})
	c.Target = Target{Client: c.client, Namespace: "storage", Name: "bucket-node", Timeout: 10 * time.Second, Poll: time.Microsecond, Progress: c}
	c.step()
	c.made = nil
	c.client.PrependReactor("get", "daemonsets", func(clienttesting.Action) (bool, runtime.Object, error) {
		c.step()
		return false, nil, nil
	})
	return c
}

func holderIn(namespace string) *appsv1.DaemonSet {
	holder := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: holderName, UID: "holder"}}
	holder.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/component": "holder"}}
	holder.Spec.Template.Spec = corev1.PodSpec{
		Containers: []corev1.Container{{Name: holderContainer, Image: "belay:" + namespace, ImagePullPolicy: corev1.PullNever}},
		Volumes:    []corev1.Volume{{Name: holderVolume, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/held"}}}},
	}
	return holder
}

func (c *cluster) Write(line []byte) (int, error) {
	c.onSay(string(line))
	return len(line), nil
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) add(objects ...runtime.Object) {
	for _, object := range objects {
		c.check(c.client.Tracker().Add(object))
	}
}

func (c *cluster) set() *appsv1.DaemonSet {
	object, err := c.client.Tracker().Get(setResource, "storage", "bucket-node")
	c.check(err)
	set, _ := object.(*appsv1.DaemonSet)
	return set
}

func (c *cluster) pluginOn(node string) *corev1.Pod {
	object, _ := c.client.Tracker().Get(podResource, "storage", "plugin-"+node) // It may be gone.
	pod, _ := object.(*corev1.Pod)
	return pod
}

func (c *cluster) step() {
	set := c.set()
	set.Status = appsv1.DaemonSetStatus{DesiredNumberScheduled: 2}
	var outdated []*corev1.Pod
	available := true
	for _, node := range []string{"n1", "n2"} {
		pod := c.pluginOn(node)
		if pod == nil {
			pod = c.start(set, node)
		}
		if pod == nil {
			available = false
			continue
		}
		available = available && isReady(pod)
		if pod.Spec.NodeName = ""; equality.Semantic.DeepEqual(pod.Spec, set.Spec.Template.Spec) {
			set.Status.UpdatedNumberScheduled++
		} else {
			outdated = append(outdated, pod)
		}
	}
	for _, pod := range outdated {
		if set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType && (available || !isReady(pod)) {
			c.check(c.client.Tracker().Delete(podResource, pod.Namespace, pod.Name))
			available = false
		}
	}
	c.check(c.client.Tracker().Update(setResource, set, set.Namespace))
}

func (c *cluster) start(set *appsv1.DaemonSet, node string) *corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.UID, pod.Spec.NodeName = "storage", "plugin-"+node, types.UID(fmt.Sprint(node, len(c.made), wrap.Runs(&pod.Spec))), node
	pod.OwnerReferences = []metav1.OwnerReference{{UID: set.UID, Controller: new(true)}}
	if c.forbidden(pod) {
		c.add(&corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: "storage", Name: time.Now().String()}, InvolvedObject: corev1.ObjectReference{UID: set.UID},
			Reason: "FailedCreate", Message: "exceeded quota",
		})
		return nil
	}
	if c.broken(pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: "plugin", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "no runtime"}},
		}}
	} else {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	c.made = append(c.made, node)
	c.add(pod)
	return pod
}

// addUser adds a pod in the namespace shop with a claim of its name.
func (c *cluster) addUser(name, node, driver string) {
	c.addPod(name, node, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
	c.addVolume(name, driver, nil)
}

func (c *cluster) addVolume(claim, driver string, attributes map[string]string) {
	c.add(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim}, Spec: corev1.PersistentVolumeSpec{
		ClaimRef:               &corev1.ObjectReference{Namespace: "shop", Name: claim},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeAttributes: attributes}},
	}})
}

func (c *cluster) addPod(name, node string, source corev1.VolumeSource) {
	c.add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "v", VolumeSource: source}}}})
}

func (c *cluster) planWrap(options wrap.Options) *Plan {
	c.t.Helper()
	plan, err := c.PlanWrap(context.Background(), options)
	c.check(err)
	return plan
}

func (c *cluster) planUnwrap() *Plan {
	c.t.Helper()
	plan, err := c.PlanUnwrap(context.Background())
	c.check(err)
	return plan
}

func (c *cluster) wantSevered(plan *Plan, want ...string) {
	c.t.Helper()
	var got []string
	for _, user := range plan.Severed {
		got = append(got, user.Name)
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("it would sever %q, and not %q", got, want)
	}
}

func (c *cluster) wantWrapped(want ...string) {
	c.t.Helper()
	got := slices.DeleteFunc([]string{"n1", "n2"}, func(node string) bool { return !wrap.Runs(&c.pluginOn(node).Spec) })
	if !slices.Equal(got, want) {
		c.t.Errorf("the plugin is wrapped on %q, and not on %q", got, want)
	}
}

func (c *cluster) wantOriginal() {
	c.t.Helper()
	c.wantWrapped()
	if set := c.set(); !equality.Semantic.DeepEqual(set.Spec, c.original.Spec) || len(set.Labels)+len(set.Annotations) > 0 {
		c.t.Errorf("the DaemonSet is not as it was: %+v", set)
	}
}

func (c *cluster) wantError(err error, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			c.t.Errorf("want an error with %q, got %v", part, err)
		}
	}
}
