package lab

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/volume"
)

// Socket returns the address of the node plugin's CSI socket.
func (n Node) Socket() (string, error) { return n.SocketOf(volume.Driver) }

// SocketOf is Socket for any driver.
func (n Node) SocketOf(driver string) (string, error) {
	// The path by way of the lab's folder may be too long for a socket.
	path, err := n.live(filepath.Join(KubeletDir, "plugins", driver, "csi.sock"))
	return "unix://" + path, err
}

// Dial connects to a CSI socket.
func Dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority("localhost"))
}

// ControllerSocket returns the address of the controller's CSI socket.
func (c *Cluster) ControllerSocket(ctx context.Context) (string, error) {
	pod, err := c.Controller(ctx)
	if err != nil {
		return "", err
	}
	container, err := c.Container(ctx, pod, ControllerContainer)
	if err != nil {
		return "", err
	}
	path, err := c.nodeOf(pod).live(container.Init.path("root/dev/shm/csi.sock"))
	if err != nil {
		return "", err
	}
	// A controller is Ready before it is the leader, and only the leader listens.
	return "unix://" + path, Await(ctx, "the controller to lead", func() error {
		_, err := os.Stat(path)
		return err
	})
}

// StagingPath is where kubelet stages the volume on a node.
func (v *Volume) StagingPath() string {
	driver := volume.Driver
	if v.PV.Spec.CSI != nil {
		driver = v.PV.Spec.CSI.Driver
	}
	return fmt.Sprintf("%s/plugins/kubernetes.io/csi/%s/%x/globalmount", KubeletDir, driver, sha256.Sum256([]byte(v.ID())))
}

// TargetPath is where kubelet has the volume published for a pod.
func (v *Volume) TargetPath(pod *corev1.Pod) string {
	return fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~csi/%s/mount", KubeletDir, pod.UID, v.PV.Name)
}
