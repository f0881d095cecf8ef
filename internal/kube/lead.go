package kube

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// Lease is what the replicas of a program compete for.
type Lease struct {
	Client          kubernetes.Interface
	Namespace, Name string
}

// Lead waits for the lease, and then runs work until ctx ends or the lease is lost, which is an error.
// It gives the lease up only after work has returned, so that a successor starts at once and never beside it.
func (l Lease) Lead(ctx context.Context, work func(context.Context) error) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this replica: %w", err)
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name},
		Client:     l.Client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()},
	}
	elected := make(chan context.Context, 1)
	// ReleaseOnCancel is off: after a failed renewal it would try to release first, and stop the work only then.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("prepare the election: %w", err)
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(election)
	}()
	defer func() {
		resign()
		<-over
		release(context.WithoutCancel(ctx), lock)
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		working, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		err := work(working)
		if term.Err() != nil {
			return errors.Join(fmt.Errorf("could not renew the Lease %s/%s, and so stopped: mounts are not affected", l.Namespace, l.Name), err)
		}
		return err
	}
}

// release spares the successor a wait. If it fails, the lease runs out.
func release(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if held, _, err := lock.Get(ctx); err == nil && held.HolderIdentity == lock.Identity() {
		held.HolderIdentity, held.LeaseDurationSeconds = "", 1
		_ = lock.Update(ctx, *held)
	}
}
