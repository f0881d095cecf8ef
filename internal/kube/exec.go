package kube

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
)

// Container names one of a pod's.
type Container struct{ Namespace, Pod, Name string }

// Executor runs commands in containers.
type Executor struct {
	Config *rest.Config
	Client kubernetes.Interface
}

// Exec fails unless the command exits with 0. Unlike its arguments, its input shows in no audit log.
func (e Executor) Exec(ctx context.Context, in Container, stdin []byte, command ...string) error {
	url := e.Client.CoreV1().RESTClient().Post().Namespace(in.Namespace).Resource("pods").Name(in.Pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: in.Name, Command: command, Stdin: true, Stderr: true}, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewWebSocketExecutor(e.Config, http.MethodGet, url.String())
	if err != nil {
		return fmt.Errorf("prepare to run %s: %w", command[0], err)
	}
	var stderr head
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: bytes.NewReader(stdin), Stderr: &stderr}); err != nil {
		return fmt.Errorf("run %s: %w %s", strings.Join(command, " "), err, stderr.String())
	}
	return nil
}

// head keeps the start of a stream, which may go on being written after a timeout.
type head struct {
	mu   sync.Mutex
	kept []byte
}

func (h *head) Write(p []byte) (int, error) {
	const room = 512
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kept = append(h.kept, p[:min(len(p), room-len(h.kept))]...)
	return len(p), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.TrimSpace(string(h.kept))
}
