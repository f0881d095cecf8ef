package predict_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// loadRecycler gives the nodes an image that runs the recycler's script, for which busybox's find lacks -delete.
func (s scene) loadRecycler() string {
	s.t.Helper()
	const image, script = "recycler:lab", `
for program in /bin/sh /bin/ls /usr/bin/find; do cp --parents --dereference $program $(ldd $program | grep -o '/[^ ]*') "$2"; done
hack/lab.sh load "$1" "$2"`
	if out, err := s.c.Command(s.t.Context(), "sh", "-ec", script, "sh", image, s.t.TempDir()).CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %s", err, out)
	}
	return image
}

func TestDeleteClaimsThatAreRecycled(t *testing.T) {
	harness.SoakOnly(t)
	aloneInBoth(t, "recycle", func(s scene) {
		t, ctx := s.t, s.t.Context()
		s.apply(static("erased", sharedFolder, "Recycle") + onN2("unrecyclable", "Recycle") + onN2("undeletable", "Delete"))
		volumes, failed := s.fillAll("erased", "unrecyclable", "undeletable"), s.either(trashed, stranded)
		s.awaitNoted(volumes)
		image := s.loadRecycler()
		cordon := func(closed bool) {
			for _, node := range s.c.Nodes() {
				suite.Check(t, node.Cordon(context.WithoutCancel(ctx), closed))
			}
		}
		s.hold("delete=ns/"+s.Namespace, verdicts{"erased": s.either(trashed, destroyed), "unrecyclable": failed, "undeletable": failed}, volumes, func() {
			// The lab lacks the recycler's own image, so its pod gets that one before any node may take it.
			cordon(true)
			defer cordon(false)
			s.kubectl("delete", "ns", s.Namespace, "--wait=false")
			if s.c == guarded {
				return
			}
			s.await("the recycler's pod", func(ctx context.Context) error {
				_, err := s.c.Kubectl(ctx, "-n", "default", "set", "image", "pod/recycler-for-"+volumes["erased"].pv.Name, "*="+image)
				return err
			})
		})
	})
}

func TestDeleteClaimOfAFUSEVolume(t *testing.T) {
	harness.SoakOnly(t)
	ctx := suite.Begin(t)
	suite.Use(t, guarded.N1)
	s := newScene(t, guarded, "fuse")
	store := must(s.NewS3(ctx))(t)
	volumes := map[string]*lab.Volume{
		"kept": must(s.Dynamic(ctx, "kept", store.Source()))(t), "dynamic": must(s.Dynamic(ctx, "dynamic", store.Source()))(t),
		"static": must(s.Static(ctx, "static", store.Source()))(t),
	}
	s.kubectl("patch", "pv", volumes["static"].PV.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	s.kubectl("annotate", "pvc", "dynamic", "static", hazard.RetentionKey+"=off")
	s.onEach([]string{"kept", "dynamic", "static"}, "echo bytes >/data/file")
	stored := func(context.Context) error {
		for name, v := range volumes {
			if got, err := store.Read(v, "file"); string(got) != "bytes\n" {
				return fmt.Errorf("the store has %q of %s (%w)", got, name, err)
			}
		}
		return nil
	}
	s.await("the uploads", stored)
	s.kubectl("delete", "pods", "--all")

	for name, want := range (verdicts{"kept": trashed, "dynamic": stranded, "static": stranded}) {
		// The store is the witness, so any file that lasts will do for this one.
		s.hold("delete=pvc/"+name, verdicts{name: want}, map[string]data{name: {volumes[name].PV, t.TempDir()}}, func() { s.kubectl("delete", "pvc", name) })
	}
	suite.Check(t, stored(ctx))
}

func TestDeleteVolumeInTheTrash(t *testing.T) {
	harness.SoakOnly(t)
	suite.Begin(t)
	s := newScene(t, guarded, "emptied")
	s.apply(claim("expiring", lab.SharedClass, "") + claim("lasting", lab.SharedClass, "annotations: {belay.dev/trash: forever}"))
	volumes := s.fillAll("expiring", "lasting")
	s.awaitNoted(volumes)
	for name, d := range volumes {
		one := map[string]data{name: d}
		s.hold("delete=pvc/"+name, verdicts{name: trashed}, one, func() { s.kubectl("delete", "pvc", name) })
		wantVerdicts(t, verdicts{name: trashed}, s.predict("delete=pv/"+d.pv.Name, ""))
		s.kubectl("delete", "pv", d.pv.Name)
		s.belay("", "trash", "restore", s.Namespace+"/"+name).want(t, 0)
		s.awaitVerdicts(verdicts{name: safe}, one)
	}
}

func TestDeleteARetainedVolumeWithItsClaim(t *testing.T) {
	harness.SoakOnly(t)
	inBoth(t, "together", func(s scene) {
		s.apply(static("data", sharedFolder, "Retain"))
		volumes := s.fillAll("data")
		s.kubectl("patch", "pv", volumes["data"].pv.Name, "-p", fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Namespace","name":%q,"uid":%q}]}}`,
			s.Namespace, s.kubectl("get", "ns", s.Namespace, "-o", "jsonpath={.metadata.uid}")))
		s.hold("delete=ns/"+s.Namespace, verdicts{"data": stranded}, volumes, func() { s.kubectl("delete", "ns", s.Namespace, "--wait=false") })
	})
}

func TestDeleteAVolumeThatWaitsForItsProvisioner(t *testing.T) {
	harness.SoakOnly(t)
	ctx := suite.BeginAlone(t)
	s := newScene(t, guarded.Peer, "waiting")
	s.apply(claim("data", lab.DirClass, ""))
	volumes := s.fillAll("data")
	suite.Check(t, s.c.StopController(ctx))
	s.kubectl("delete", "pvc/data")
	s.awaitPhase(volumes["data"], corev1.VolumeReleased)
	s.hold("delete=pv/"+volumes["data"].pv.Name, verdicts{"data": destroyed}, volumes, func() {
		s.kubectl("delete", "pv", volumes["data"].pv.Name, "--wait=false")
		suite.Check(t, s.c.RunController(ctx))
	})
}

// The claims are predicted from templates in files, before the cluster has them.
func TestDeleteClaimsOfTemplates(t *testing.T) {
	harness.SoakOnly(t)
	const (
		unscheduled = `nodeSelector: {kubernetes.io/hostname: nowhere}, containers: [{name: app, image: "belay:lab"}]`
		spec        = `{storageClassName: shared, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}`
		files       = `---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {` + unscheduled + `}}
  volumeClaimTemplates: [{metadata: {name: data, labels: {LABELS}}, spec: ` + spec + `}]
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec: {` + unscheduled + `, volumes: [{name: temp, ephemeral: {volumeClaimTemplate: {spec: ` + spec + `}}}]}
`
	)
	suite.Begin(t)
	for name, labels := range map[string]string{"plain": "", "protected": hazard.ProtectedLabel + `: "true"`} {
		t.Run(name, func(t *testing.T) {
			inBoth(t, "template", func(s scene) {
				files, event := strings.Replace(files, "LABELS", labels, 1), "delete=ns/"+s.Namespace
				want, refuses := verdicts{"data-db-0": s.either(trashed, destroyed), "app-temp": destroyed}, labels != "" && s.c == guarded
				if refuses {
					want = verdicts{"data-db-0": refused, "app-temp": refused}
					defer s.kubectl("label", "pvc", "--all", hazard.ProtectedLabel+"-")
				}
				wantVerdicts(s.t, want, s.predict(event, files))
				s.apply(files)
				volumes := s.fillAll("data-db-0", "app-temp")
				s.awaitNoted(volumes)
				s.hold(event, want, volumes, func() {
					if _, err := s.c.Kubectl(s.t.Context(), "delete", "ns", s.Namespace, "--wait=false"); (err != nil) != refuses {
						s.t.Fatalf("the deletion gives %v", err)
					}
				})
			})
		})
	}
}
