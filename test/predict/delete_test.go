package predict_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// seen says what has become of a volume whose claim may have been deleted. It is zero while that is under way.
func (s scene) seen(ctx context.Context, d data) (verdict, error) {
	pv, err := s.volume(ctx, d)
	switch gone := apierrors.IsNotFound(err); {
	case gone && d.exists(s.t):
		return stranded, nil
	case gone, err == nil && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle && !d.exists(s.t):
		return destroyed, nil
	case err != nil || !d.exists(s.t):
		return verdict{}, err
	case pv.Status.Phase == corev1.VolumeFailed:
		return stranded, nil
	case pv.Status.Phase == corev1.VolumeReleased && hazard.InTrash(pv):
		return trashed, nil
	case pv.Status.Phase == corev1.VolumeReleased && !hazard.Reclaims(pv) && pv.DeletionTimestamp == nil:
		return retained, nil
	}
	claim, err := s.c.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(ctx, d.pv.Spec.ClaimRef.Name, metav1.GetOptions{})
	if err == nil && claim.DeletionTimestamp == nil && claim.Status.Phase == corev1.ClaimBound {
		return safe, nil
	}
	return verdict{}, err
}

func wantVerdicts(t *testing.T, want, predicted verdicts) {
	t.Helper()
	if diff := cmp.Diff(want, predicted); diff != "" {
		t.Errorf("the prediction differs (-want +got):\n%s", diff)
	}
}

// hold predicts an event, causes it, and waits until the cluster has done what was predicted.
// A claim that the prediction leaves out must stay as it is.
func (s scene) hold(event string, want verdicts, volumes map[string]data, cause func()) {
	s.t.Helper()
	predicted := s.predict(event, "")
	wantVerdicts(s.t, want, predicted)
	cause()
	s.awaitVerdicts(predicted, volumes)
}

func (s scene) awaitVerdicts(predicted verdicts, volumes map[string]data) {
	s.t.Helper()
	// All are looked at each time, so those that should stay are judged after the others have gone.
	s.await("what was predicted", func(ctx context.Context) error {
		for name, d := range volumes {
			expected, touched := predicted[name]
			if !touched || expected == refused {
				expected = safe
			}
			if seen, err := s.seen(ctx, d); err != nil || seen != expected {
				return fmt.Errorf("%s is %v, and was to be %v (%w)", name, seen, expected, err)
			}
		}
		return nil
	})
}

func (s scene) fillAll(names ...string) map[string]data {
	s.t.Helper()
	volumes := map[string]data{}
	for _, name := range names {
		volumes[name] = s.fill(name)
	}
	return volumes
}

// static returns the manifests of a host-path volume that was made by hand, and of its claim.
func static(name, folder, policy string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE-%[1]s}
spec:
  capacity: {storage: 32Mi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: %[3]s
  claimRef: {namespace: NAMESPACE, name: %[1]s}
  hostPath: {path: %[2]s/NAMESPACE-%[1]s}
`, name, folder, policy) + strings.Replace(claim(name, "", ""), "spec: {", "spec: {volumeName: NAMESPACE-"+name+", ", 1)
}

func TestDeleteNamespace(t *testing.T) {
	inBoth(t, "namespace", func(s scene) {
		s.apply(claim("plain", lab.SharedClass, "") + claim("pooled", lab.DirClass, "") + claim("kept", lab.SharedClass, "") +
			claim("unwanted", lab.SharedClass, `annotations: {belay.dev/trash: "off"}`) + static("undeletable", "/shared/static", "Delete"))
		volumes := s.fillAll("plain", "pooled", "kept", "unwanted", "undeletable")
		s.setRetain(volumes["kept"])
		s.awaitNoted(volumes)

		var ranking struct{ Events []whatif.Prediction }
		all := s.belay("", "check", "--cluster", "-n", s.Namespace, "-o", "json", "--what-if", "all").want(s.t, 1)
		suite.Check(s.t, json.Unmarshal([]byte(all.stdout), &ranking))
		if first := ranking.Events[0].Event; s.c != guarded && first != "delete=Namespace/"+s.Namespace {
			s.t.Errorf("the worst event is %s", first)
		}

		lost := s.either(trashed, destroyed)
		s.hold("delete=namespace/"+s.Namespace,
			verdicts{"plain": lost, "pooled": lost, "kept": retained, "unwanted": destroyed, "undeletable": s.either(trashed, stranded)},
			volumes, func() { s.kubectl("delete", "namespace", s.Namespace, "--wait=false") })
	})
}

// awaitNoted waits until the guard has seen the volumes bound, and so knows their claims' settings.
func (s scene) awaitNoted(volumes map[string]data) {
	s.t.Helper()
	s.await("the guard to note the claims", func(ctx context.Context) error {
		for d := range maps.Values(volumes) {
			if pv, err := s.volume(ctx, d); err != nil || s.c == guarded && pv.Annotations[hazard.ClaimAnnotation] == "" {
				return fmt.Errorf("%s has no note (%w)", d.pv.Name, err)
			}
		}
		return nil
	})
}

func TestDeleteOwner(t *testing.T) {
	inBoth(t, "owner", func(s scene) {
		group := s.Namespace + ".example.com"
		s.apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.` + group + `}
spec:
  group: ` + group + `
  scope: Namespaced
  names: {plural: databases, kind: Database}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`)
		s.kubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/databases."+group)
		create := func(apiVersion, kind, name, owners string) string {
			s.apply(fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, ownerReferences: [%s]}", apiVersion, kind, name, owners))
			uid := s.kubectl("get", kind+"."+strings.TrimSuffix(strings.TrimSuffix(apiVersion, "v1"), "/"), name, "-o", "jsonpath={.metadata.uid}")
			return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %s}", apiVersion, kind, name, uid)
		}
		app, database := create("v1", "ConfigMap", "app", ""), create(group+"/v1", "Database", "orders", "")
		part := create("v1", "ConfigMap", "part", app)
		s.apply(claim("owned", lab.SharedClass, "ownerReferences: ["+part+"]") + claim("free", lab.SharedClass, "") +
			claim("shared", lab.SharedClass, "ownerReferences: ["+part+", "+database+"]"))
		volumes := s.fillAll("owned", "free", "shared")
		lost := s.either(trashed, destroyed)

		s.hold("delete=cm/app", verdicts{"owned": lost}, volumes, func() { s.kubectl("delete", "cm/app") })

		delete(volumes, "owned")
		// The garbage collector learns of a new kind within 30 s.
		if !harness.Soak() {
			wantVerdicts(s.t, verdicts{"shared": lost}, s.predict("delete=crd/databases."+group, ""))
			return
		}
		s.hold("delete=crd/databases."+group, verdicts{"shared": lost}, volumes, func() { s.kubectl("delete", "crd/databases."+group) })
	})
}

func TestUninstall(t *testing.T) {
	const chart = "test/predict/testdata/shop"
	inBoth(t, "uninstall", func(s scene) {
		helm := func(args ...string) string {
			return must(s.c.Helm(s.t.Context(), append(args, "--namespace", s.Namespace)...))(s.t)
		}
		lost := s.either(trashed, destroyed)
		want := verdicts{"uploads": lost, "invoices": safe, "data-db-0": safe, "data-cache-0": lost}
		// Before anything is installed, the rendered files must tell the same.
		wantVerdicts(s.t, want, s.predict("uninstall=shop", helm("template", "shop", chart)))

		helm("install", "shop", chart)
		s.apply(claim("other", lab.SharedClass, ""))
		volumes := s.fillAll("uploads", "invoices", "data-db-0", "data-cache-0", "other")
		s.await("the StatefulSet to own its claim", func(ctx context.Context) error {
			claim, err := s.c.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(ctx, "data-cache-0", metav1.GetOptions{})
			if err == nil && len(claim.OwnerReferences) == 0 {
				return fmt.Errorf("%s has no owner", claim.Name)
			}
			return err
		})
		s.hold("uninstall=shop", want, volumes, func() { helm("uninstall", "shop") })
	})
}

func TestDeleteProtectedClaim(t *testing.T) {
	inBoth(t, "protected", func(s scene) {
		const label = `labels: {belay.dev/protected: "true"}`
		s.apply(claim("first", lab.SharedClass, label) + claim("second", lab.SharedClass, label) + claim("beside", lab.SharedClass, ""))
		volumes, lost := s.fillAll("first", "second", "beside"), s.either(refused, destroyed)
		try := func(target string) func() {
			return func() {
				_, err := s.c.Kubectl(s.t.Context(), "-n", s.Namespace, "delete", target, "--wait=false")
				if (err != nil) != (s.c == guarded) {
					s.t.Fatalf("deleting %s gives %v", target, err)
				}
			}
		}
		s.hold("delete=pvc/first", verdicts{"first": lost}, volumes, try("pvc/first"))

		want := verdicts{"second": lost, "beside": lost}
		if delete(volumes, "first"); s.c == guarded {
			want["first"] = refused
			defer s.kubectl("label", "pvc", "--all", hazard.ProtectedLabel+"-")
		}
		s.hold("delete=ns/"+s.Namespace, want, volumes, try("ns/"+s.Namespace))
	})
}

func TestDeleteNamespaceThatWaivesItsProtection(t *testing.T) {
	suite.Begin(t)
	s := newScene(t, guarded, "waived")
	s.kubectl("annotate", "namespace", s.Namespace, hazard.AllowAnnotation+"=protected", hazard.RetentionKey+"=off")
	s.apply(claim("vital", lab.SharedClass, `labels: {belay.dev/protected: "true"}`) + claim("beside", lab.SharedClass, ""))
	volumes := s.fillAll("vital", "beside")
	s.awaitNoted(volumes)
	s.hold("delete=ns/"+s.Namespace, verdicts{"vital": trashed, "beside": destroyed}, volumes, func() { s.kubectl("delete", "ns", s.Namespace, "--wait=false") })
}

func TestDeleteClaimWhoseClassOptedOutAndIsGone(t *testing.T) {
	suite.Begin(t)
	s := newScene(t, guarded, "classless")
	s.apply(`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: kubernetes.io/host-path, metadata: {name: NAMESPACE, annotations: {belay.dev/trash: "off"}}}
` + claim("data", s.Namespace, ""))
	volumes := s.fillAll("data")
	s.await("the guard to note the class", func(ctx context.Context) error {
		pv, err := s.volume(ctx, volumes["data"])
		if _, class, _ := hazard.NotedRetention(pv); err == nil && class == "" {
			return fmt.Errorf("the note is %q", pv.Annotations[hazard.ClaimAnnotation])
		}
		return err
	})
	s.kubectl("delete", "storageclass", s.Namespace)
	s.hold("delete=pvc/data", verdicts{"data": destroyed}, volumes, func() { s.kubectl("delete", "pvc/data") })
}

func TestDeleteVolume(t *testing.T) {
	inBoth(t, "volume", func(s scene) {
		s.apply(claim("bound", lab.SharedClass, "") + static("released", sharedFolder, "Retain"))
		volumes := s.fillAll("bound", "released")
		remove := func(target string, want verdicts, name string) {
			s.t.Helper()
			s.hold("delete="+target, want, map[string]data{name: volumes[name]}, func() { s.kubectl("delete", target, "--wait=false") })
		}
		remove("pvc/released", verdicts{"released": retained}, "released")
		remove("pv/"+volumes["released"].pv.Name, verdicts{"released": stranded}, "released")

		remove("pv/"+volumes["bound"].pv.Name, verdicts{"bound": safe}, "bound")
		if s.c != guarded {
			remove("pvc/bound", verdicts{"bound": destroyed}, "bound")
		}
	})
}

func TestDeleteClaimInUse(t *testing.T) {
	inBoth(t, "in-use", func(s scene) {
		suite.Use(s.t, s.c.N1)
		s.apply(claim("used", lab.SharedClass, ""))
		app := pod("app", "used", s.c.N1)
		app.Spec.Volumes = append(app.Spec.Volumes, corev1.Volume{Name: "temp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: lab.Source{}.ClaimSpec(lab.SharedClass)},
		}}})
		used := s.fillAll("used")
		suite.Ready(s.t, s.Tenant, app)
		temp := s.fillAll("app-temp")
		s.awaitNoted(temp)

		s.hold("delete=pvc/used", verdicts{"used": s.either(trashed, destroyed)}, used, func() {
			s.kubectl("delete", "pvc/used", "--wait=false")
			s.wantFinding("claim-stuck-terminating", "/used", "the pods app")
			if !used["used"].exists(s.t) {
				s.t.Fatal("the data went under the pod")
			}
			s.hold("delete=pod/app", verdicts{"used": s.either(trashed, destroyed), "app-temp": destroyed}, temp, func() { s.kubectl("delete", "pod/app") })
		})
	})
}
