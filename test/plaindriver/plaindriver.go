// Package plaindriver is a small CSI driver that knows nothing of Belay. It stands in for other people's
// FUSE drivers, whose daemons run in the node plugin's container and end with it.
//
//	plugin --endpoint unix://PATH [--node-id NAME] [--register SOCKET --kubelet-endpoint PATH] ...
//	plugin registrar --endpoint unix://PATH --register SOCKET --kubelet-endpoint PATH
//
// The second form is the sidecar that tells kubelet of a driver, this one or any other.
//
// A volume's context says what to mount, and with which of the real drivers' habits: see [KeyCommand]
// and the keys beside it. The driver stores nothing, so a restart makes it forget every volume. It
// needs sh, mount and umount in its path.
//
// Each call is a line on standard error, such as "call NodeStageVolume volume=NAME", and one that fails
// gets a second, which begins with "failed". No secret is in either.
package plaindriver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

// DefaultName is the driver's name without --name.
const DefaultName = "plain.example.com"

type options struct {
	name, nodeID                        string
	endpoint, register, kubeletEndpoint string
	privateDir                          string
	noStage, unmountOnTerm              bool
	defaults                            map[string]string
}

func parse(args []string) (options, error) {
	o := options{defaults: map[string]string{}}
	flags := flag.NewFlagSet("plugin", flag.ContinueOnError)
	flags.StringVar(&o.name, "name", DefaultName, "the driver's name")
	flags.StringVar(&o.nodeID, "node-id", "node", "the node's name")
	flags.StringVar(&o.endpoint, "endpoint", "", "the CSI socket, as unix://PATH")
	flags.StringVar(&o.register, "register", "", "a socket to make in kubelet's plugins_registry")
	flags.StringVar(&o.kubeletEndpoint, "kubelet-endpoint", "", "the CSI socket's path as kubelet sees it")
	flags.StringVar(&o.privateDir, "private-dir", filepath.Join(os.TempDir(), "plaindriver"), "the folder for volumes with place=private")
	flags.BoolVar(&o.noStage, "no-stage", false, "ask for no Stage calls, and give every volume place=publish")
	flags.BoolVar(&o.unmountOnTerm, "unmount-on-term", false, "unmount everything on SIGTERM")
	flags.Func("set", "KEY=VALUE, for volumes whose context lacks that key; may be repeated", func(pair string) error {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return errors.New("want KEY=VALUE")
		}
		o.defaults[key] = value
		return nil
	})
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !strings.HasPrefix(o.endpoint, "unix://"):
		return o, errors.New("--endpoint must be unix://PATH")
	case (o.register == "") != (o.kubeletEndpoint == ""):
		return o, errors.New("--register and --kubelet-endpoint go together")
	}
	return o, nil
}

// Main runs the driver with the arguments that follow the program's name, until SIGTERM or SIGINT.
func Main(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	run := runPlugin
	if len(args) > 0 && args[0] == "registrar" {
		run, args = runRegistrar, args[1:]
	}
	o, err := parse(args)
	if err != nil {
		return err
	}
	return run(ctx, o)
}

func runPlugin(ctx context.Context, o options) error {
	server, volumes := grpc.NewServer(grpc.UnaryInterceptor(logCall)), &node{options: o}
	csi.RegisterIdentityServer(server, identity{name: o.name})
	csi.RegisterControllerServer(server, &controller{})
	csi.RegisterNodeServer(server, volumes)
	sockets := []string{strings.TrimPrefix(o.endpoint, "unix://")}
	if o.register != "" {
		announce(server, o.name, o.kubeletEndpoint)
		sockets = append(sockets, o.register)
	}
	if err := serve(ctx, server, sockets...); err != nil || !o.unmountOnTerm {
		return err
	}
	return volumes.unmountAll()
}

// serve listens on the sockets in their order, until one fails or ctx ends.
func serve(ctx context.Context, server *grpc.Server, sockets ...string) error {
	defer server.Stop()
	failed := make(chan error, len(sockets))
	for _, socket := range sockets {
		if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o750), remove(socket)); err != nil {
			return err
		}
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return err
		}
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func logCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	call := path.Base(info.FullMethod)
	if r, ok := request.(interface{ GetVolumeId() string }); ok {
		call += " volume=" + r.GetVolumeId()
	}
	log.Printf("call %s", call)
	response, err := handler(ctx, request)
	if err != nil {
		log.Printf("failed %s: %v", call, err)
	}
	return response, err
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
