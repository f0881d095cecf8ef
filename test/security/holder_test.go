package security_test

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// holderIn returns the holder's pod, or nil.
func holderIn(objects []object) *corev1.PodSpec {
	for _, o := range objects {
		if o.Kind == "DaemonSet" && o.Metadata.Name == lab.HolderName {
			return &o.Spec.Template.Spec
		}
	}
	return nil
}

func wantHolderWith(t *testing.T, objects []object, dir string) {
	t.Helper()
	pod := holderIn(objects)
	if pod == nil {
		t.Fatal("there is no holder")
	}
	container := pod.Containers[0]
	if want := []string{"serve", "holder", "--node-name=$(NODE_NAME)", "--state-dir=" + dir, "--http=:9808"}; !slices.Equal(container.Args, want) {
		t.Errorf("it runs %q, want %q", container.Args, want)
	}
	if got := ofTheNode(*pod); got != dir+", the processes" || !reflect.DeepEqual(container.VolumeMounts, []corev1.VolumeMount{{Name: "state", MountPath: dir}}) {
		t.Errorf("it has %s, mounted as %v", got, container.VolumeMounts)
	}
	if len(pod.Tolerations) != 1 || pod.Tolerations[0].Operator != corev1.TolerationOpExists || pod.PriorityClassName != "system-node-critical" {
		t.Errorf("with the tolerations %v and the class %q it may miss a node", pod.Tolerations, pod.PriorityClassName)
	}
}

func TestTheHolderHasOnlyItsFolderAndNeedsNoOtherPart(t *testing.T) {
	wantHolderWith(t, render(t, "driver.enabled=false,guard.enabled=false,sentinel.enabled=false"), volume.DefaultWrapDir)
	wantHolderWith(t, render(t, "holder.stateDir=/data/wrap"), "/data/wrap")
}

// Each wrapped plugin gets the folder, and would get all that is in it.
func TestTheHoldersFolderHoldsNoOtherVolumes(t *testing.T) {
	for _, dir := range []string{"/var/lib/kubelet", "/var/lib/kubelet/wrap", "/var/lib", "/var/lib/belay", "/var/lib/belay/csi"} {
		if _, err := template(t, thisChart, "holder.stateDir="+dir); err == nil || !strings.Contains(err.Error(), "choose a folder of its own") {
			t.Errorf("%s gives %v", dir, err)
		}
	}
}

// With --reuse-values, Helm puts the old chart's values in place of this one's.
func TestOlderValuesAreRefusedWithTheFlagToUse(t *testing.T) {
	chart := t.TempDir()
	suite.Check(t, os.CopyFS(chart, os.DirFS(thisChart)))
	values := filepath.Join(chart, "values.yaml")
	older := regexp.MustCompile(`(?m)^holder:\n(.+\n)+`).ReplaceAll(suite.Must(os.ReadFile(values))(t), nil)
	suite.Check(t, os.WriteFile(values, older, 0o600))

	for _, set := range []string{"monitoring.alerts=true", "holder.enabled=true"} {
		if _, err := template(t, chart, set); err == nil || !strings.Contains(err.Error(), "--reset-then-reuse-values") {
			t.Errorf("with %s, Helm says: %v", set, err)
		}
	}
}

func TestAlertsOnMountsComeWithTheDriverOrTheHolder(t *testing.T) {
	for values, want := range map[string][]string{
		"driver.enabled=false":                      {"BelayFilesLost", "BelayHolderDown"},
		"holder.enabled=false":                      {"BelayFilesLost", "BelayPluginAbsent"},
		"driver.enabled=false,holder.enabled=false": nil,
	} {
		text := suite.Must(template(t, thisChart, "monitoring.alerts=true,"+values))(t).String()
		for _, alert := range []string{"BelayFilesLost", "BelayHolderDown", "BelayPluginAbsent"} {
			if has := strings.Contains(text, "alert: "+alert); has != slices.Contains(want, alert) {
				t.Errorf("with %s, having %s is %t", values, alert, has)
			}
		}
	}
}
