package scene

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/drill/wire"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// mayDisturb reads the node's label afresh, so that taking it off stops a run's next fault.
func (c Cluster) mayDisturb(ctx context.Context, name string) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && node.Labels[Label] != "true" {
		return fmt.Errorf("%s does not have the label %s=true, and is left alone", name, Label)
	}
	return err
}

// Disturbing ends the drill unless its node is still labelled.
func (s *Scene) Disturbing() { s.Check(s.mayDisturb(s.ctx, s.Node)) }

func (s *Scene) startAgent() {
	s.Disturbing()
	pod := s.pod(s.home.Name, "agent", agentRole, wire.Attend.Command(wire.Post{Namespace: s.home.Name}))
	Steadfast(pod)
	pod.Spec.NodeName, pod.Spec.HostPID = s.Node, true
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(0)), Privileged: new(true)}
	s.agent = s.create(pod)
}

func (s *Scene) awaitAgent() {
	if s.agent != nil {
		s.Await("the privileged pod runs", func() error { return running(s.recorder.pod(s.agent.Namespace, s.agent.Name)) })
	}
}

// OnNode has the privileged pod do something.
func OnNode[Request, Result any](s *Scene, verb wire.Verb[Request, Result], request Request) Result {
	s.Disturbing()
	s.awaitAgent()
	return Call(s, s.agent, verb, request)
}

// Harvest collects what a writer reported while it was out of the API server's reach, and says whether its log was found.
func (s *Scene) Harvest(w *Writer) bool {
	reports := OnNode(s, wire.Harvest, w.Pod.Name)
	s.recorder.take(time.Now(), reports...)
	return len(reports) > 0
}

// KillPlugin kills the driver's container on the node, and waits until it is back.
func (s *Scene) KillPlugin() {
	plugin := wire.Plugin{Driver: s.StorageClass.Provisioner, Patience: s.Patience}
	fault := s.Begin("kill the node plugin on %s", s.Node)
	fault.Saw("%s ended", report.Enumerate(OnNode(s, wire.KillPlugin, plugin)))
	OnNode(s, wire.AwaitPlugin, plugin)
	fault.End()
}

// KillDaemon kills the FUSE daemon of a writer's volume.
func (s *Scene) KillDaemon(w *Writer) {
	daemon := wire.Daemon{Mounted: w.Mounted(), Ours: uids(s.writers), Driver: s.StorageClass.Provisioner}
	if s.IsBelay() {
		daemon.Container = s.daemonContainer(w.Volume.Bound())
	}
	fault := s.Begin("kill the FUSE daemon of %s on %s", w.Volume.Name, s.Node)
	fault.Saw("%s ended", report.Enumerate(OnNode(s, wire.KillDaemon, daemon)))
}

// HasDaemon says whether a FUSE daemon serves a writer's volume.
func (s *Scene) HasDaemon(w *Writer) bool {
	return OnNode(s, wire.Look, wire.Search{PodUIDs: uids([]*Writer{w})}).FUSE
}

// daemonContainer returns the ID of the container in Belay's mount pod for a volume, if it has one. There the
// processes that hold the kernel's connection are Belay's, and the daemon has another.
func (s *Scene) daemonContainer(pv *corev1.PersistentVolume) (id string) {
	s.Await("the volume's daemon runs", func() error {
		pods, err := s.Client.CoreV1().Pods("").List(s.ctx, metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/component=mount," + volume.PodLabel + "=" + string(volume.ID(pv.Spec.CSI.VolumeHandle).Key()),
			FieldSelector: "spec.nodeName=" + s.Node,
		})
		if err != nil || len(pods.Items) == 0 {
			return err
		}
		for _, pod := range pods.Items {
			for _, status := range pod.Status.ContainerStatuses {
				if status.Name == volume.DaemonContainer && status.State.Running != nil && pod.DeletionTimestamp == nil {
					_, id, _ = strings.Cut(status.ContainerID, "://")
					return nil
				}
			}
		}
		return errors.New("its container does not")
	})
	return id
}

// Mounted names the writer's volume to the privileged pod.
func (w *Writer) Mounted() wire.Mounted {
	return wire.Mounted{PodUID: string(w.Pod.UID), Volume: w.Volume.Bound().Name}
}

// WithoutKubelet does something during an outage of the node's kubelet, which then starts afresh.
// The fault has taken effect only if all of it was done within the outage.
func (s *Scene) WithoutKubelet(length time.Duration, what string, meanwhile func()) {
	fault := s.Begin("stop kubelet on %s for %v, and %s", s.Node, length.Round(time.Second), what)
	OnNode(s, wire.StopKubelet, length)
	asked := time.Now()
	s.Sleep(wire.OutageDelay + 2*time.Second)
	began := time.Now()
	meanwhile()
	ended := time.Now()
	s.Sleep(time.Until(asked.Add(wire.OutageDelay + length + time.Second)))
	outage := OnNode(s, wire.AwaitKubelet, s.Patience)
	if fault.End(); s.recorder.local(s.Node, outage.From).Before(began) && s.recorder.local(s.Node, outage.To).After(ended) {
		fault.Saw("kubelet was process %d, and is now %d", outage.Old, outage.New)
	}
}

// Traces asks what the node has of writers' pods, once it has nothing or the time is over.
func (s *Scene) Traces(patience time.Duration, writers ...*Writer) wire.Traces {
	return OnNode(s, wire.Look, wire.Search{PodUIDs: uids(writers), Patience: patience})
}

func uids(writers []*Writer) (all []string) {
	for _, w := range writers {
		all = append(all, string(w.Pod.UID))
	}
	return all
}
