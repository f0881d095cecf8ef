package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
)

// Run provisions and attaches, through the Controller service at socket, until ctx ends.
// Only one may run in a cluster at a time.
func Run(ctx context.Context, log *slog.Logger, client kubernetes.Interface, events record.EventRecorder, socket string) error {
	connection, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		return fmt.Errorf("connect to %s: %w", socket, err)
	}
	defer connection.Close()
	service := csi.NewControllerClient(connection)

	caches := informers.NewSharedInformerFactory(client, 0)
	attaching, err := newAttacher(log, client, service, caches)
	if err != nil {
		return err
	}
	provisioning := (&provisioner{log: log, client: client, events: events, service: service}).controller(ctx, caches)
	caches.Start(ctx.Done())
	defer caches.Shutdown()

	var work, provisioners sync.WaitGroup
	provisioning.ControllerWaitGroup(&provisioners)
	work.Go(func() { attaching.run(ctx) })
	work.Go(func() { provisioning.Run(ctx) })
	work.Wait()
	provisioners.Wait()
	return nil
}

// plain leaves out gRPC's wrapping, because people read the error in an Event.
func plain(err error) error { return errors.New(status.Convert(err).Message()) }
