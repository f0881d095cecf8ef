package predict_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func TestImportOfClaimsWithoutTheirVolumes(t *testing.T) {
	harness.SoakOnly(t)
	suite.Begin(t)
	source := newScene(t, guarded, "halves")
	destination := source.twin()
	source.apply(claim("bound", lab.SharedClass, ""))
	volumes := source.fillAll("bound")
	source.awaitNoted(volumes)
	volume, bound := source.dump(volumes["bound"])
	waitingVolume, waiting, _ := strings.Cut(strings.ReplaceAll(static("waiting", sharedFolder, "Retain"), "NAMESPACE", source.Namespace), "\n---\n")
	files := bound + claim("fresh", lab.SharedClass, "") + "---\n" + waiting

	wantVerdicts(t, verdicts{"bound": stranded, "waiting": stranded, "fresh": safe}, destination.predict("import", files))
	destination.apply(files)
	destination.awaitClaim("bound", corev1.ClaimLost)
	destination.awaitClaim("fresh", corev1.ClaimBound)
	destination.awaitClaim("waiting", corev1.ClaimPending)
	destination.apply(waitingVolume)
	destination.awaitClaim("waiting", corev1.ClaimBound)

	wantVerdicts(t, verdicts{"bound": safe}, source.predict("import", volume+bound))
	source.apply(volume + bound)
	source.awaitVerdicts(verdicts{"bound": safe}, volumes)
}

func TestImportOfClaimsWhoseOwnerIsLeftBehind(t *testing.T) {
	harness.SoakOnly(t)
	inBoth(t, "orphans", func(s scene) {
		// The finalizer has the claim bind before it goes, as the prediction assumes.
		const owned = "finalizers: [example.com/bind-first], ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: app, uid: 5d1c0f0e-0000-4000-8000-000000000001}], "
		var files string
		for name, policy := range map[string]string{"reclaimed": "Delete", "kept": "Retain"} {
			files += strings.Replace(static(name, sharedFolder, policy), "metadata: {name: "+name+", ", "metadata: {"+owned+"name: "+name+", ", 1)
		}
		files = strings.ReplaceAll(files, "NAMESPACE", s.Namespace)
		lost := s.either(trashed, destroyed)
		wantVerdicts(s.t, verdicts{"reclaimed": lost, "kept": stranded}, s.predict("import", files))
		s.apply(files)
		volumes := s.fillAll("reclaimed", "kept")
		s.kubectl("wait", "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout=3m", "pvc", "--all")
		s.kubectl("patch", "pvc", "reclaimed", "kept", "--type=strategic", "-p", `{"metadata":{"$deleteFromPrimitiveList/finalizers":["example.com/bind-first"]}}`)
		// Released with Retain is the data that stays, with no claim.
		s.awaitVerdicts(verdicts{"reclaimed": lost, "kept": retained}, volumes)
	})
}

func TestImportThatWaivesTheGuardsRefusal(t *testing.T) {
	harness.SoakOnly(t)
	suite.Begin(t)
	source := newScene(t, guarded.Peer, "allowed")
	destination := source.twin()
	source.apply(claim("data", lab.SharedClass, ""))
	volumes := source.fillAll("data")
	source.kubectl("annotate", "pv", volumes["data"].pv.Name, hazard.AllowAnnotation+"=import")
	volume, _ := source.dump(volumes["data"])
	wantVerdicts(t, verdicts{"data": trashed}, destination.predict("import", volume))
	destination.apply(volume)
	destination.awaitVerdicts(verdicts{"data": trashed}, volumes)
}
