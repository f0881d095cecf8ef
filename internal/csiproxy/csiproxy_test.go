package csiproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func FuzzOnlyACallWithAVolumeAndAFolderReachesTheWrapper(f *testing.F) {
	for _, path := range []string{"/var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/pv-1/mount", "/", "//.", "relative", ""} {
		request, _ := proto.Marshal(&csi.NodePublishVolumeRequest{VolumeId: "volume", StagingTargetPath: path, TargetPath: path})
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		for _, method := range csi.Node_ServiceDesc.Methods {
			call, what := read("/"+csi.Node_ServiceDesc.ServiceName+"/"+method.MethodName, request)
			if what != passes && (call.Volume == "" || !filepath.IsAbs(call.Path) || filepath.Clean(call.Path) == "/" || !bytes.Equal(call.Request, request)) {
				t.Errorf("%s gives %+v", method.MethodName, call)
			}
		}
	})
}

// runtime has two runs of one container, of which the later has the image "new".
type runtime struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer
}

func (runtime) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	if labels := r.GetFilter().GetLabelSelector(); labels["io.kubernetes.pod.uid"] != "uid" || labels["io.kubernetes.container.name"] != "plugin" {
		return &cri.ListContainersResponse{}, nil
	}
	return &cri.ListContainersResponse{Containers: []*cri.Container{{ImageRef: "new", CreatedAt: 2}, {ImageRef: "old", CreatedAt: 1}}}, nil
}

func (runtime) ImageStatus(_ context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	info := fmt.Sprintf(`{"imageSpec": {"config": {"Entrypoint": ["/%s", "--"], "Cmd": ["default"]}}}`, r.GetImage().GetImage())
	return &cri.ImageStatusResponse{Info: map[string]string{"info": info}}, nil
}

func TestAnImagesCommandFollowsTheRulesOfKubernetes(t *testing.T) {
	dir := t.TempDir()
	// Another runtime's socket comes first, and nothing listens there.
	listener, err := net.Listen("unix", filepath.Join(dir, "containerd.sock"))
	if err := errors.Join(err, os.WriteFile(filepath.Join(dir, "cri-dockerd.sock"), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, runtime{})
	cri.RegisterImageServiceServer(server, runtime{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	for args, want := range map[string]string{"": "/new -- default", "own args": "/new -- own args"} {
		if got, err := ImageCommand(t.Context(), dir, "uid", "plugin", strings.Fields(args)); err != nil || strings.Join(got, " ") != want {
			t.Errorf("the arguments %q give %q, %v", args, got, err)
		}
	}
	if _, err := ImageCommand(t.Context(), dir, "other", "plugin", nil); err == nil || !strings.Contains(err.Error(), "--entrypoint") {
		t.Errorf("an unknown container gives %v", err)
	}
}
