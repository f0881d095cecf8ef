package predict_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// rankedScene has volumes of distinct sizes, which the trash does not keep, and returns their ranking.
func rankedScene(t *testing.T) (scene, map[string]data, []whatif.Prediction) {
	s := newScene(t, guarded, "ranked")
	s.kubectl("annotate", "namespace", s.Namespace, hazard.RetentionKey+"=off")
	owner := "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: app, uid: " + s.kubectl("create", "configmap", "app", "-o", "jsonpath={.metadata.uid}") + "}]"
	sized := func(name, size, metadata string) string {
		return strings.Replace(claim(name, lab.SharedClass, metadata), "32Mi", size, 1)
	}
	s.apply(sized("large", "8Mi", "") + sized("medium", "4Mi", owner) + sized("small", "2Mi", owner) + static("failing", "/shared/static", "Delete") + sized("kept", "64Mi", ""))
	volumes := s.fillAll("large", "medium", "small", "failing", "kept")
	s.setRetain(volumes["kept"])
	s.awaitNoted(volumes)
	var ranking struct{ Events []whatif.Prediction }
	all := s.belay("", "check", "--cluster", "-n", s.Namespace, "-o", "json", "--what-if", "all").want(t, 1)
	suite.Check(t, json.Unmarshal([]byte(all.stdout), &ranking))
	return s, volumes, ranking.Events
}

// Each event of the ranking is caused in a scene of its own.
func TestEveryRankedEvent(t *testing.T) {
	harness.SoakOnly(t)
	suite.Begin(t)
	order := []string{
		// Both destroy 14Mi, and an import also strands the volume that is Retain.
		"import", "delete=Namespace/NAMESPACE",
		"delete=PersistentVolumeClaim/NAMESPACE/large", "delete=ConfigMap/NAMESPACE/app", "delete=PersistentVolumeClaim/NAMESPACE/medium",
		"delete=PersistentVolumeClaim/NAMESPACE/small", "delete=PersistentVolumeClaim/NAMESPACE/failing",
	}
	for i, name := range order {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, volumes, ranking := rankedScene(t)
			var events []string
			for _, ranked := range ranking {
				events = append(events, strings.ReplaceAll(ranked.Event, s.Namespace, "NAMESPACE"))
			}
			if diff := cmp.Diff(order, events); diff != "" {
				t.Fatalf("the ranking differs (-want +got):\n%s", diff)
			}
			ranked := ranking[i]
			alone := readPrediction(t, s.belay("", "check", "--cluster", "-n", s.Namespace, "-o", "json", "--what-if", ranked.Event))
			if diff := cmp.Diff(alone, ranked, cmpopts.IgnoreUnexported(whatif.Fate{})); diff != "" {
				t.Errorf("the event differs (-alone +ranked):\n%s", diff)
			}

			predicted := verdictsOf(ranked, "")
			if target, deletes := strings.CutPrefix(ranked.Event, "delete="); deletes {
				s.kubectl("delete", strings.Replace(target, "/"+s.Namespace+"/", "/", 1), "--wait=false")
				s.awaitVerdicts(predicted, volumes)
				return
			}
			destination := s.twin()
			for d := range maps.Values(volumes) {
				volume, claim := s.dump(d)
				destination.apply(volume + claim)
			}
			// Released with Retain is what strands a volume whose claim is there.
			if predicted["kept"] == stranded {
				predicted["kept"] = retained
				destination.awaitClaim("kept", corev1.ClaimLost)
			}
			destination.awaitVerdicts(predicted, volumes)
		})
	}
}

func (s scene) awaitClaim(name string, want corev1.PersistentVolumeClaimPhase) {
	s.t.Helper()
	s.await(name+" to be "+string(want), func(ctx context.Context) error {
		claim, err := s.c.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && claim.Status.Phase != want {
			return fmt.Errorf("it is %s", claim.Status.Phase)
		}
		return err
	})
}
