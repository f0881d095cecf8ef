// Package csiproxy stands between kubelet and a wrapped node plugin.
//
// It passes every call on as bytes, so that fields and services of a later CSI survive. The four that
// mount and unmount go through the wrapper, which remembers them. It logs no request: they hold secrets.
package csiproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
)

// Proxy is an inplugin.Proxy.
type Proxy struct {
	wrapper *inplugin.Wrapper
	server  *grpc.Server
}

// New returns the proxy of a wrapper's plugin.
func New(wrapper *inplugin.Wrapper) *Proxy {
	p := &Proxy{wrapper: wrapper}
	p.server = grpc.NewServer(grpc.UnknownServiceHandler(p.handle), grpc.ForceServerCodec(verbatim{}), grpc.MaxRecvMsgSize(math.MaxInt32))
	return p
}

// Serve answers kubelet until the listener is closed.
func (p *Proxy) Serve(listener net.Listener) { _ = p.server.Serve(listener) }

// frame is one message, as it is on the wire.
type frame []byte

// verbatim is the codec for frames.
type verbatim struct{}

func (verbatim) Name() string { return "proto" }

func (verbatim) Marshal(value any) ([]byte, error) {
	if f, ok := value.(*frame); ok {
		return *f, nil
	}
	return nil, fmt.Errorf("%T is not a frame", value)
}

func (verbatim) Unmarshal(data []byte, value any) error {
	if f, ok := value.(*frame); ok {
		*f = bytes.Clone(data)
		return nil
	}
	return fmt.Errorf("%T is not a frame", value)
}

// handle serves any call. Each of CSI's has one request, and some have many answers.
func (p *Proxy) handle(_ any, kubelet grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(kubelet)
	var request frame
	if err := kubelet.RecvMsg(&request); err != nil {
		return err
	}
	ctx := kubelet.Context()
	incoming, _ := metadata.FromIncomingContext(ctx)
	ctx = metadata.NewOutgoingContext(ctx, incoming)
	about, intent := read(method, request)
	if intent == passes {
		return p.call(ctx, method, request, func(answer frame) error { return kubelet.SendMsg(&answer) })
	}
	var answer frame
	send := func(ctx context.Context) error {
		return p.call(ctx, method, request, func(got frame) error { answer = got; return nil })
	}
	// Kubelet should hear why a call has taken too long, rather than that it has.
	if deadline, has := ctx.Deadline(); has {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/50*49)
		defer cancel()
	}
	var err error
	switch intent {
	case mounts:
		err = p.wrapper.Do(ctx, about, send)
	case unmounts:
		err = p.wrapper.Undo(ctx, about.Volume, about.Path, send)
	default:
		if err = p.wrapper.AwaitSteady(ctx, about); err == nil {
			err = send(ctx)
		}
	}
	if _, ours := errors.AsType[inplugin.RefusedError](err); ours {
		return status.Error(codes.Unavailable, err.Error())
	} else if err != nil {
		return err
	}
	return kubelet.SendMsg(&answer)
}

// Repeat sends a call to the plugin again.
func (p *Proxy) Repeat(ctx context.Context, call inplugin.Call) error {
	method := csi.Node_NodePublishVolume_FullMethodName
	if call.Stages {
		method = csi.Node_NodeStageVolume_FullMethodName
	}
	err := p.call(ctx, method, call.Request, func(frame) error { return nil })
	if status.Code(err) == codes.AlreadyExists {
		return errors.Join(inplugin.ErrRemembered, err)
	}
	return err
}

// call makes a connection of its own, as kubelet does.
func (p *Proxy) call(ctx context.Context, method string, request frame, deliver func(frame) error) error {
	socket, err := p.dial(ctx)
	if err != nil {
		return status.Errorf(codes.Unavailable, "belay: the plugin does not listen: %v", err)
	}
	defer socket.Close()
	client, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return socket, nil }))
	if err != nil {
		return err
	}
	defer client.Close()
	plugin, err := client.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method, grpc.ForceCodec(verbatim{}), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	_ = plugin.SendMsg(&request) // RecvMsg has the reason for a failure.
	for err == nil {
		var answer frame
		if err = plugin.RecvMsg(&answer); err == nil {
			err = deliver(answer)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// dial waits for a plugin that is starting.
func (p *Proxy) dial(ctx context.Context) (net.Conn, error) {
	const interval = 20 * time.Millisecond
	for {
		socket, err := link.DialAs("unix", p.wrapper.PluginSocket())
		if err == nil || !supervise.Sleep(ctx, interval) {
			return socket, err
		}
	}
}
