package plaindriver

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// runRegistrar asks a driver for its name, and only then offers it to kubelet, as node-driver-registrar does.
func runRegistrar(ctx context.Context, o options) error {
	if o.register == "" {
		return errors.New("the registrar needs --register and --kubelet-endpoint")
	}
	connection, err := grpc.NewClient(o.endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	info, err := csi.NewIdentityClient(connection).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true))
	if err := errors.Join(err, connection.Close()); err != nil {
		return fmt.Errorf("ask the driver for its name: %w", err)
	}
	server := grpc.NewServer()
	announce(server, info.GetName(), o.kubeletEndpoint)
	return serve(ctx, server, o.register)
}

func announce(server *grpc.Server, name, endpoint string) {
	registration.RegisterRegistrationServer(server, registrar{name: name, endpoint: endpoint})
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	name, endpoint string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.name, Endpoint: r.endpoint, SupportedVersions: []string{"1.0.0"}}, nil
}

func (registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	log.Printf("registered=%t %s", s.GetPluginRegistered(), s.GetError())
	return &registration.RegistrationStatusResponse{}, nil
}
