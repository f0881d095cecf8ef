package wrapped_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/lab/suite"
)

func (d *driver) template(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	return suite.Must(cluster.Client.AppsV1().DaemonSets(d.Namespace).Get(t.Context(), d.DaemonSet, metav1.GetOptions{}))(t).Spec.Template
}

func TestTheLabelOutlastsTheMakersManifestsUntilUnwrap(t *testing.T) {
	d := beginPlain(t, "label")
	ctx, original, bare := t.Context(), d.template(t), d.plugin(t)

	suite.Must(cluster.Kubectl(ctx, "label", "--namespace", d.Namespace, "daemonset/"+d.DaemonSet, volume.WrapLabel+"=true"))(t)
	wrapped := d.plugin(t, bare)
	if !isWrapped(wrapped.Spec) {
		t.Fatal("the label has not wrapped the plugin")
	}

	for _, args := range [][]string{nil, {"--server-side", "--force-conflicts"}} {
		d.apply(t, args...)
		if now := d.plugin(t); now.UID != wrapped.UID {
			t.Fatalf("kubectl apply %q of the same manifests replaced the plugin (wrapped: %t)", args, isWrapped(now.Spec))
		}
	}

	suite.Must(cluster.Belay(ctx, "unwrap", "-n", d.Namespace, "daemonset/"+d.DaemonSet, "--yes"))(t)
	if diff := cmp.Diff(original, d.template(t)); diff != "" {
		t.Errorf("unwrap has not given back the pod template (-original +now):\n%s", diff)
	}
	if isWrapped(d.plugin(t, wrapped).Spec) {
		t.Error("the plugin is wrapped after unwrap")
	}
}
