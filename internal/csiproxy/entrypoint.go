package csiproxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// runtimeSockets are where container runtimes listen, from the node's /run or from the folder that stands for it.
// Those of distributions come first, since their nodes may run another containerd for Docker.
func runtimeSockets() []string {
	return []string{"k3s/containerd/containerd.sock", "k0s/containerd.sock", "crio/crio.sock", "cri-dockerd.sock", "containerd/containerd.sock", "containerd.sock"}
}

// ImageCommand returns the command line that a container would have if it named no command. args are those of its manifest.
func ImageCommand(ctx context.Context, runDir, podUID, container string, args []string) ([]string, error) {
	failures := fmt.Errorf("no container runtime that listens in %s knows this container", runDir)
	for _, name := range runtimeSockets() {
		socket := filepath.Join(runDir, name)
		if _, err := os.Stat(socket); err != nil {
			continue
		}
		image, err := imageOf(ctx, socket, podUID, container)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
			continue
		}
		if len(args) == 0 {
			args = image.Cmd
		}
		if command := slices.Concat(image.Entrypoint, args); len(command) > 0 {
			return command, nil
		}
		return nil, errors.New("neither the container nor its image names a command")
	}
	return nil, fmt.Errorf("cannot find the image's entry point: %w\nWrap the driver again with --entrypoint or --runtime-dir", failures)
}

// imageConfig is part of an OCI image's configuration.
type imageConfig struct{ Entrypoint, Cmd []string }

func imageOf(ctx context.Context, socket, podUID, container string) (imageConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	client, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return imageConfig{}, err
	}
	defer client.Close()
	list, err := cri.NewRuntimeServiceClient(client).ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		LabelSelector: map[string]string{"io.kubernetes.pod.uid": podUID, "io.kubernetes.container.name": container},
	}})
	if len(list.GetContainers()) == 0 {
		return imageConfig{}, cmp.Or(err, errors.New("it has no such container"))
	}
	// Earlier runs of the container may have had another image.
	newest := slices.MaxFunc(list.GetContainers(), func(a, b *cri.Container) int { return cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()) })
	found, err := cri.NewImageServiceClient(client).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: newest.GetImageRef()}, Verbose: true})
	if err != nil {
		return imageConfig{}, err
	}
	var info struct{ ImageSpec *struct{ Config imageConfig } }
	if json.Unmarshal([]byte(found.GetInfo()["info"]), &info) != nil || info.ImageSpec == nil {
		return imageConfig{}, errors.New("it does not describe the image")
	}
	return info.ImageSpec.Config, nil
}
