package guard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/belay-storage/belay/internal/guard/admission"
	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func guardPods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := cluster.Client.CoreV1().Pods(lab.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=guard"})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func awaitNoGuard(t *testing.T) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), "the guard to stop", func() error {
		pods, err := guardPods(t.Context())
		if len(pods) > 0 {
			return errors.New("it has a pod")
		}
		return err
	}))
}

func scaleGuard(t *testing.T, replicas int) {
	t.Helper()
	ctx := context.Background()
	suite.Must(cluster.Client.AppsV1().Deployments(lab.Namespace).Patch(ctx, admission.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{}))(t)
	suite.Check(t, cluster.AwaitRollout(ctx))
	awaitWebhook(t, replicas > 0)
}

// probeWebhook tries a claim that would turn Lost, and stores nothing.
func probeWebhook(ctx context.Context) (answers bool, err error) {
	claim := labelledClaim("probe", "")
	claim.Annotations[hazard.BindCompleted] = "yes"
	_, err = cluster.Client.CoreV1().PersistentVolumeClaims("default").Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && containsAll(err.Error(), []string{"Lost"}) {
		return true, nil
	}
	return false, err
}

func awaitWebhook(t *testing.T, want bool) {
	t.Helper()
	ctx := context.Background()
	suite.Check(t, lab.Await(ctx, fmt.Sprint("the webhook's answering to be ", want), func() error {
		answers, err := probeWebhook(ctx)
		if err == nil && answers != want {
			return errors.New("it is not")
		}
		return err
	}))
}

func TestDataOutlivesAnOutage(t *testing.T) {
	ctx := suite.BeginAlone(t)
	tenant, brief := trashTenant(t), trashTenant(t)
	annotateNamespace(t, brief, hazard.RetentionKey, "90d")
	var (
		shared    = holdIn(t, brief, "shared", lab.SharedClass).awaitNote(t, "90d")
		belay     = holdIn(t, brief, "belay", lab.DirClass, retainedFor("30d")).awaitNote(t, "30d")
		protected = holdIn(t, brief, "protected", lab.SharedClass, protect, retainedFor("off")).awaitNote(t)
		both      = holdIn(t, tenant, "both", lab.DirClass).awaitNote(t)
		rescued   = holdIn(t, tenant, "rescued", lab.SharedClass).awaitNote(t)
		applied   = holdIn(t, tenant, "applied", lab.SharedClass).discard(t)
		unwatched = holdIn(t, tenant, "unwatched", lab.SharedClass).discard(t)
		imported  = holdIn(t, tenant, "imported", lab.SharedClass, retainedFor("off")).awaitNote(t)
	)
	export, _ := imported.export(t)
	imported.vacate(t)
	unwatched.awaitState(t, trash.Expiring)

	t.Cleanup(func() { scaleGuard(t, 1) })
	scaleGuard(t, 0)
	awaitNoGuard(t)

	suite.Check(t, cluster.Client.CoreV1().Namespaces().Delete(ctx, brief.Namespace, metav1.DeleteOptions{}))
	suite.Check(t, allVolumes().Delete(ctx, both.pv.Name, metav1.DeleteOptions{}))
	both.deleteClaim(t)
	rescued.deleteClaim(t)
	suite.Check(t, createVolume(ctx, export))
	suite.Must(allVolumes().Patch(ctx, applied.pv.Name, types.ApplyPatchType, fmt.Appendf(nil,
		`{"apiVersion":"v1","kind":"PersistentVolume","metadata":{"name":%q},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`, applied.pv.Name),
		metav1.PatchOptions{FieldManager: "gitops"}))(t)
	applied.age(t)
	unwatched.deleteVolume(t)

	suite.Step(t, "it blocks no provisioning, pod or namespace deletion", func(t *testing.T) {
		fresh := holdIn(t, tenant, "fresh", lab.DirClass)
		fresh.wantServedTo(t, fresh.run(t, "app"))
		suite.Check(t, lab.Await(ctx, "the namespace to go", func() error {
			return lab.Gone(cluster.Client.CoreV1().Namespaces().Get(ctx, brief.Namespace, metav1.GetOptions{}))
		}))
	})
	suite.Step(t, "the policy holds the data, and an administrator can decide", func(t *testing.T) {
		free := holdIn(t, tenant, "free", lab.SharedClass)
		free.await(t, "Bound", func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == corev1.VolumeBound })
		free.deleteClaim(t)
		free.awaitState(t, trash.Held)
		suite.Check(t, free.patch(ctx, annotationPatch(hazard.RetentionKey, "off")))
		free.awaitDestroyed(t)
		for _, h := range []*holding{shared, belay, protected, both, rescued, imported} {
			h.awaitState(t, trash.Held)
			h.wantData(t)
		}
		suite.Must(trashCommand(ctx, "", "restore", rescued.ref()))(t)
		rescued.wantRestored(t, tenant, rescued.claim)
	})

	scaleGuard(t, 1)
	wantRetention(t, shared.awaitState(t, trash.Expiring), 90)
	wantRetention(t, belay.awaitState(t, trash.Expiring), 30)
	both.awaitVolumeGone(t)
	wantRetention(t, both.awaitState(t, trash.Expiring), 7)
	for _, h := range []*holding{protected, applied, unwatched} {
		h.awaitState(t, trash.Kept)
		h.wantData(t)
	}
	imported.awaitState(t, trash.NeverBound)
	imported.wantData(t)
	for _, h := range []*holding{belay, both} {
		suite.Must(trashCommand(ctx, "", "restore", h.ref()))(t)
		h.wantRestored(t, h.tenant, h.claim)
	}
}

// want keeps a volume that is due from expiring, by a claim that asks for it, until the function returned is called.
func (h *holding) want(t *testing.T) (release func()) {
	t.Helper()
	claim := labelledClaim(h.claim, h.pv.Spec.StorageClassName)
	claim.Spec.VolumeName = h.pv.Name
	suite.Must(claimsOf(h.tenant).Create(t.Context(), claim, metav1.CreateOptions{}))(t)
	return func() {
		h.deleteClaim(t)
		h.awaitClaimGone(t)
	}
}

func TestAGuardThatIsMistakenDestroysNothing(t *testing.T) {
	ctx := suite.BeginAlone(t)
	tenant := trashTenant(t)
	kept, restored := holdIn(t, tenant, "kept", lab.SharedClass).discard(t), holdIn(t, tenant, "restored", lab.DirClass).discard(t)
	forgotten, young := holdIn(t, tenant, "forgotten", lab.SharedClass).discard(t), holdIn(t, tenant, "young", lab.SharedClass).discard(t)
	t.Cleanup(func() { scaleGuard(t, 1) })
	var stale lab.StaleAPI
	var starting sync.WaitGroup
	var staleErr error
	starting.Go(func() { stale, staleErr = cluster.StartStaleAPI(ctx, "persistentvolumes", "configmaps") })
	t.Cleanup(func() {
		starting.Wait()
		suite.Check(t, stale.Stop(context.Background()))
	})
	scaleGuard(t, 0)
	awaitNoGuard(t)

	suite.Step(t, "its clock is a year ahead", func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		volumes := suite.Must(trash.NewVolumes(cluster.Client))(t)
		running.Go(func() { volumes.Informer.RunWithContext(ctx) })
		running.Go(func() {
			config := trash.Config{Bin: trash.Bin{Client: cluster.Client, Namespace: lab.Namespace}, Now: func() time.Time { return time.Now().AddDate(1, 0, 0) }}
			if err := trash.Run(ctx, config, volumes, slog.New(slog.DiscardHandler), new(record.FakeRecorder), prometheus.NewRegistry()); err != nil {
				t.Error(err)
			}
		})
		forgotten.age(t)
		forgotten.awaitDestroyed(t)
		young.awaitState(t, trash.Expiring)
		young.wantData(t)
	})

	starting.Wait()
	suite.Check(t, staleErr)
	suite.Step(t, "its API server is stale", func(t *testing.T) {
		var releases []func()
		for _, h := range []*holding{kept, restored, young} {
			releases = append(releases, h.want(t))
			suite.Check(t, h.patch(ctx, annotationPatch(hazard.ExpiryAnnotation, time.Now().Add(-time.Second).Format(time.RFC3339))))
		}
		running, stop := context.WithCancel(t.Context())
		defer stop()
		guard := stale.Command(running, "belay", "serve", "guard", "--kubeconfig", stale.Kubeconfig(), "--http", "")
		var log bytes.Buffer
		guard.Stderr = &log
		suite.Check(t, guard.Start())
		defer func() {
			stop()
			if err := guard.Wait(); t.Failed() {
				t.Logf("the guard ended with %v:\n%s", err, log.String())
			}
		}()
		for _, h := range []*holding{kept, restored, young} {
			suite.Check(t, cluster.AwaitEvent(ctx, h.pv, "ExpiryPostponed"))
		}

		// From here on, the guard's caches say that all three are due.
		suite.Check(t, stale.Freeze(ctx))
		suite.Must(trashCommand(ctx, "", "keep", kept.ref()))(t)
		suite.Must(trashCommand(ctx, "", "restore", restored.ref()))(t)
		releases[0]()
		releases[2]()
		// A change to the namespace makes the guard look at its volumes. What it does then cannot be seen before the thaw.
		annotateNamespace(t, tenant, "example.com/touched", "yes")
		time.Sleep(2 * time.Second)
		suite.Check(t, stale.Thaw(ctx))

		young.awaitDestroyed(t)
		kept.awaitState(t, trash.Kept)
		kept.wantData(t)
		restored.wantRestored(t, tenant, restored.claim)
	})
}

// Two replicas take up a new certificate while every request is judged.
func TestReplicasRenewTheirCertificateWithoutAGap(t *testing.T) {
	ctx := suite.BeginAlone(t)
	harness.SoakOnly(t)
	t.Cleanup(func() { scaleGuard(t, 1) })
	scaleGuard(t, 2)
	secrets := cluster.Client.CoreV1().Secrets(lab.Namespace)
	secret := suite.Must(secrets.Get(ctx, admission.Name, metav1.GetOptions{}))(t)
	old := secret.Data["current.pem"]
	secret.Data = map[string][]byte{"previous.pem": old}
	suite.Must(secrets.Update(ctx, secret, metav1.UpdateOptions{}))(t)
	for end := time.Now().Add(50 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if !suite.Must(probeWebhook(ctx))(t) {
			t.Fatal("a request went unjudged")
		}
	}
	secret = suite.Must(secrets.Get(ctx, admission.Name, metav1.GetOptions{}))(t)
	if current := secret.Data["current.pem"]; len(current) == 0 || bytes.Equal(current, old) {
		t.Fatal("the certificate was not renewed")
	}
	// Once the old one is no longer trusted, only the new one can be answering.
	delete(secret.Data, "previous.pem")
	suite.Must(secrets.Update(ctx, secret, metav1.UpdateOptions{}))(t)
	for end := time.Now().Add(12 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if !suite.Must(probeWebhook(ctx))(t) {
			t.Fatal("a request went unjudged with the new certificate alone")
		}
	}
}
