package operate_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func deleteClaim(t *testing.T, tenant *lab.Tenant, name string) {
	t.Helper()
	suite.Must(cluster.Kubectl(t.Context(), "delete", "pvc", "--namespace", tenant.Namespace, name))(t)
}

// awaitInTrash takes "" for a volume that the trash does not list.
func awaitInTrash(t *testing.T, v *lab.Volume, want trash.State) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), fmt.Sprintf("the trash to list %s as %q", v.Claim, want), func() error {
		entries, _, err := trash.Bin{Client: cluster.Client, Namespace: lab.Namespace}.List(t.Context())
		var got trash.State
		if named := (trash.Ref{Volume: v.PV.Name}).Select(entries); len(named) > 0 {
			got = named[0].State
		}
		if err == nil && got != want {
			return fmt.Errorf("it is %q", got)
		}
		return err
	}))
}

// awaitWebhook waits until the guard refuses a claim that would turn Lost.
func awaitWebhook(ctx context.Context) error {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "probe", Annotations: map[string]string{hazard.BindCompleted: "yes"}},
		Spec:       smallClaim().ClaimSpec(""),
	}
	return lab.Await(ctx, "the webhook to answer", func() error {
		_, err := cluster.Client.CoreV1().PersistentVolumeClaims("default").Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return refusal(err, "Lost")
	})
}

// held is a volume whose claim is gone, and that only the policy belay-trash keeps.
// Kubernetes itself reclaims it, so that happens with no release too.
type held struct {
	*lab.Volume
	file string
}

// holdVolume needs a release whose guard has no replica.
func holdVolume(t *testing.T) held {
	t.Helper()
	ctx := t.Context()
	release{}.awaitNoGuard(t)
	tenant := suite.Own(t, suite.Must(cluster.NewTenantWithTrash(ctx, "held"))(t))
	h := held{Volume: suite.Must(tenant.Provision(ctx, "data", lab.SharedClass, smallClaim()))(t)}
	h.file = cluster.Shared(path.Join("/shared/volumes", path.Base(h.PV.Spec.HostPath.Path), "treasure"))
	suite.Check(t, os.WriteFile(h.file, []byte(h.PV.Name), 0o644))
	// The API server takes a moment to bring a new policy into force.
	suite.Check(t, lab.Await(ctx, "the policy to refuse a release", func() error {
		_, err := cluster.Kubectl(ctx, "patch", "pv", h.PV.Name, "--dry-run=server", "--subresource=status", "--patch", `{"status":{"phase":"Released"}}`)
		return refusal(err, hazard.TrashPolicy)
	}))
	deleteClaim(t, tenant, h.Claim)
	awaitInTrash(t, h.Volume, trash.Held)
	return h
}

func (release) awaitNoGuard(t *testing.T) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), "the guard to stop", func() error {
		pods, err := cluster.Client.CoreV1().Pods(lab.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=guard"})
		if err == nil && len(pods.Items) > 0 {
			return errors.New("it has a pod")
		}
		return err
	}))
}

// wantKept waits for the phase in which the volume would have been reclaimed.
func (h held) wantKept(t *testing.T) {
	t.Helper()
	ctx := t.Context()
	suite.Check(t, lab.Gone(cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, hazard.TrashPolicy, metav1.GetOptions{})))
	suite.Check(t, lab.Await(ctx, "the volume to be Released and Retain", func() error {
		pv, err := cluster.Client.CoreV1().PersistentVolumes().Get(ctx, h.PV.Name, metav1.GetOptions{})
		if err != nil {
			return lab.Final(err)
		} else if pv.Status.Phase != corev1.VolumeReleased || hazard.Reclaims(pv) {
			return fmt.Errorf("it is %s and %s", pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy)
		}
		return nil
	}))
	awaitInTrash(t, h.Volume, trash.Kept)
	if data := suite.Must(os.ReadFile(h.file))(t); string(data) != h.PV.Name {
		t.Fatalf("the volume holds %q", data)
	}
}

func TestHeldVolumesOutliveTheTrash(t *testing.T) {
	suite.BeginAlone(t)
	r := borrowRelease(t)
	for _, way := range []struct {
		name string
		// before is the revision that comes before the one with the trash, if any must.
		before string
		end    func(t *testing.T, before int)
	}{
		{name: "UpgradeWithoutTheTrash", end: func(t *testing.T, _ int) { r.upgrade(t, "trash.enabled=false") }},
		{name: "UpgradeWithoutTheGuard", end: func(t *testing.T, _ int) { r.upgrade(t, "guard.enabled=false") }},
		{name: "RollbackToBeforeTheTrash", before: "trash.enabled=false", end: r.rollBack},
		{name: "RollbackToBeforeTheGuard", before: "guard.enabled=false", end: r.rollBack},
		{name: "Uninstall", end: func(t *testing.T, _ int) { r.uninstall(t) }},
	} {
		t.Run(way.name, func(t *testing.T) {
			if way.before != "" {
				r.reset(t, way.before)
			}
			before := r.revision(t)
			r.reset(t, "guard.replicas=0")
			h := holdVolume(t)
			way.end(t, before)
			h.wantKept(t)
			r.awaitNone(t, "app.kubernetes.io/component=keep-held")
		})
	}
	t.Run("WithoutTheHookTheDataIsLost", func(t *testing.T) {
		r.reset(t, "guard.replicas=0")
		h := holdVolume(t)
		r.change(t, "upgrade", lab.Release, thisChart, "--reset-then-reuse-values", "--set", "trash.enabled=false", "--no-hooks")
		suite.Check(t, lab.Await(t.Context(), "the volume to be reclaimed", func() error {
			if _, err := os.Stat(h.file); !errors.Is(err, fs.ErrNotExist) {
				return errors.Join(errors.New("its file is there"), err)
			}
			return nil
		}))
	})
}
