package admission

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

// nodePlugin returns a DaemonSet with these values of the label, on itself and on its template.
func nodePlugin(t *testing.T, onSet, onPods string) *appsv1.DaemonSet {
	t.Helper()
	set := new(appsv1.DaemonSet)
	text, err := os.ReadFile("../../wrap/testdata/driver.yaml")
	if err := errors.Join(err, yaml.Unmarshal(text, set)); err != nil {
		t.Fatal(err)
	}
	for object, value := range map[*metav1.ObjectMeta]string{&set.ObjectMeta: onSet, &set.Spec.Template.ObjectMeta: onPods} {
		if value != "" {
			metav1.SetMetaDataLabel(object, volume.WrapLabel, value)
		}
	}
	return set
}

func wrappingWith(image string) Wrapping { return Wrapping{Settings: wrap.Settings{Image: image}} }

// mutate returns the patch and the warnings for an object, which replaces the old one if there is one.
func mutate[T any](t *testing.T, with Wrapping, kind string, old, object *T) (patch []byte, warnings string) {
	t.Helper()
	raw := func(object *T) runtime.RawExtension {
		text, _ := json.Marshal(object) // Kubernetes' types always encode.
		return runtime.RawExtension{Raw: text}
	}
	r := &request{Kind: metav1.GroupVersionKind{Kind: kind}, Operation: admissionv1.Create, Object: raw(object)}
	if old != nil {
		r.Operation, r.OldObject = admissionv1.Update, raw(old)
	}
	response := (&Webhook{Wrapping: with, log: slog.New(slog.DiscardHandler)}).wrapLabelled(t.Context(), r)
	if !response.Allowed {
		t.Fatalf("it is denied: %+v", response)
	}
	return response.Patch, strings.Join(response.Warnings, "\n")
}

func admit(t *testing.T, with Wrapping, old, set *appsv1.DaemonSet) (*appsv1.DaemonSet, string) {
	t.Helper()
	patch, warnings := mutate(t, with, "DaemonSet", old, set)
	if patch == nil {
		return set, warnings
	}
	patched, err := fake.NewClientset(set).AppsV1().DaemonSets(set.Namespace).Patch(t.Context(), set.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return patched, warnings
}

func TestALaterGuardRollsNoWrappedDriver(t *testing.T) {
	wrapped, warnings := admit(t, wrappingWith("belay:1"), nil, nodePlugin(t, wrap.On, ""))
	if !wrap.Runs(&wrapped.Spec.Template.Spec) || warnings != "" {
		t.Fatalf("%+v: %s", wrapped, warnings)
	}
	for _, sent := range []*appsv1.DaemonSet{wrapped, nodePlugin(t, wrap.On, "")} {
		if got, warnings := admit(t, wrappingWith("belay:2"), wrapped, sent); !equality.Semantic.DeepEqual(got.Spec, wrapped.Spec) || warnings != "" {
			t.Errorf("%+v: %s", got, warnings)
		}
	}
}

func TestOnlyTheValueFalseEndsAWrap(t *testing.T) {
	with := wrappingWith("belay:1")
	for _, labelled := range []*appsv1.DaemonSet{nodePlugin(t, wrap.On, ""), nodePlugin(t, "", wrap.On)} {
		old, _ := admit(t, with, nil, labelled)
		got, warnings := admit(t, with, old, nodePlugin(t, "", ""))
		if !equality.Semantic.DeepEqual(got.Spec, old.Spec) || !equality.Semantic.DeepEqual(got.Labels, old.Labels) || !strings.Contains(warnings, "belay unwrap") {
			t.Errorf("without the label it became %+v: %s", got, warnings)
		}
		if patch, _ := mutate(t, with, "DaemonSet", old, nodePlugin(t, wrap.Off, "")); patch != nil {
			t.Errorf("with false it is patched: %s", patch)
		}
	}
}

func TestAnUpgradeDoesNotReleaseAHeldRollout(t *testing.T) {
	old, _ := admit(t, wrappingWith("belay:1"), nil, nodePlugin(t, wrap.On, ""))
	old.Annotations, old.Spec.UpdateStrategy.Type = map[string]string{wrap.StrategyAnnotation: "{}"}, appsv1.OnDeleteDaemonSetStrategyType
	sent := old.DeepCopy()
	sent.Spec.UpdateStrategy.Type = appsv1.RollingUpdateDaemonSetStrategyType
	if got, _ := admit(t, wrappingWith("belay:1"), old, sent); got.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType {
		t.Error("every pod would be replaced")
	}
}

func TestAPodIsWrappedOnlyIfItIsPrivilegedAndCanPullTheImage(t *testing.T) {
	template := nodePlugin(t, "", wrap.On).Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	with := wrappingWith("belay:1")
	with.PullSecrets = []string{"belay"}
	if patch, warnings := mutate(t, with, "Pod", nil, pod); patch != nil || !strings.Contains(warnings, "imagePullSecrets lack belay") {
		t.Errorf("without the secret: %s, %s", patch, warnings)
	}
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "belay"}}
	if patch, warnings := mutate(t, with, "Pod", nil, pod); !strings.Contains(string(patch), `"path":"/spec/containers/1/command"`) || warnings != "" {
		t.Errorf("with it: %s, %s", patch, warnings)
	}
	// A record of an earlier wrap is the tenant's own text, and proves nothing.
	pod.Spec.Containers[1].SecurityContext = nil
	for _, annotations := range []map[string]string{nil, {wrap.RecordAnnotation: `{"version":1,"container":"plugin","stateDir":"/"}`}} {
		pod.Annotations = annotations
		if patch, warnings := mutate(t, with, "Pod", nil, pod); patch != nil || !strings.Contains(warnings, "not privileged") {
			t.Errorf("unprivileged: %s, %s", patch, warnings)
		}
	}
}
