package cluster_test

import (
	"context"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/lab"
)

func TestDrainWaitsForUploadsAndNeedsNoForce(t *testing.T) {
	ctx := begin(t)
	node := cluster.N2
	seize(t, node)
	t.Cleanup(func() { check(t, node.Cordon(context.Background(), false)) })
	tenant := newTenant(t, "drain")
	store := must(tenant.NewS3(ctx))(t)
	v := must(tenant.Dynamic(ctx, "rclone", store.Source()))(t)
	app := lab.App{Name: "writer", Node: node, Claim: v.Claim}
	writer := cluster.Follow(must(tenant.CreateOwned(ctx, app.Writer()))(t))
	check(t, writer.AwaitProgress(ctx))

	release := store.HoldUploads()
	defer release()
	drained := make(chan error, 1)
	go func() {
		_, err := cluster.Kubectl(ctx, "drain", node.Name, "--ignore-daemonsets")
		drained <- err
	}()
	acknowledged := must(writer.AwaitEnd(ctx))(t)
	check(t, cluster.AwaitGone(ctx, writer.Pod))
	check(t, store.AwaitHeldUpload(ctx))
	check(t, cluster.AwaitEvent(ctx, v.PV, "WaitingForUploads"))
	select {
	case err := <-drained:
		t.Fatalf("the drain ended (error: %v) while the node had the only copy of a file", err)
	default:
	}

	release()
	check(t, <-drained)
	// No patience: the node may be switched off from now on.
	check(t, lab.Holds(store, v, app.File(), acknowledged))
	check(t, v.AwaitDetached(ctx))
}

// The controller is on n1, which the other tests cannot spare for a real drain.
func TestNoPodOfBelayStandsInTheWayOfADrain(t *testing.T) {
	ctx := begin(t)
	use(t, cluster.N1)
	controller := must(cluster.Controller(ctx))(t)
	output := must(cluster.Kubectl(ctx, "drain", controller.Spec.NodeName, "--dry-run=client", "--ignore-daemonsets",
		"--pod-selector=app.kubernetes.io/name=belay"))(t)
	if !strings.Contains(output, controller.Name) {
		t.Errorf("the drain would not evict %s:\n%s", controller.Name, output)
	}
}
