package lab

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	tailLines   = 30
	clockFormat = "15:04:05.000"
)

// Diagnose returns what helps to explain a failure: the Events and the ends of the logs that
// concern the tenant, and what Belay's own pods said while it existed.
func (t *Tenant) Diagnose(ctx context.Context) string {
	var out strings.Builder
	mountPods := t.diagnoseEvents(ctx, &out)
	t.diagnoseLogs(&out, t.Namespace, "*")
	for _, pod := range mountPods {
		t.diagnoseLogs(&out, Namespace, pod)
	}
	t.diagnoseLogs(&out, Namespace, PluginName+"-*")
	t.diagnoseLogs(&out, Namespace, ControllerName+"-*")
	t.diagnoseLogs(&out, Namespace, Release+"-guard-*")
	t.diagnoseLogs(&out, Namespace, HolderName+"-*")
	t.diagnoseLogs(&out, Namespace, Release+"-sentinel-*")
	for _, node := range t.cluster.Nodes() {
		// Nothing restarts a kubelet in the lab, and its death would look like the driver's fault.
		log, _ := os.ReadFile(node.Disk("/var/log/kubelet.log"))
		if _, trace, found := strings.Cut(string(log), "\npanic: "); found {
			_, _ = fmt.Fprintf(&out, "==> The kubelet of %s panicked: %.2000s\n", node.Name, trace)
		}
	}
	return out.String()
}

// diagnoseEvents also returns the names of the mount pods that the tenant's volumes have had.
func (t *Tenant) diagnoseEvents(ctx context.Context, out io.Writer) []string {
	var mountPods []string
	list, err := t.cluster.Client.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		_, _ = fmt.Fprintln(out, "list the Events:", err)
		return mountPods
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	_, _ = fmt.Fprintln(out, "==> Events")
	for _, event := range list.Items {
		about := event.InvolvedObject
		mountPod := about.Kind == "Pod" && slices.ContainsFunc(t.volumes, func(v *Volume) bool { return v.names(about.Name) })
		if mountPod && !slices.Contains(mountPods, about.Name) {
			mountPods = append(mountPods, about.Name)
		}
		ours := mountPod || about.Namespace == t.Namespace || about.Kind == "Node" && event.CreationTimestamp.After(t.created) ||
			slices.ContainsFunc(t.volumes, func(v *Volume) bool { return v.PV.Name == about.Name })
		if ours && !slices.Contains([]string{"Pulled", "Created"}, event.Reason) {
			_, _ = fmt.Fprintf(out, "%s %s/%s %s (x%d): %s\n", event.CreationTimestamp.Format(time.TimeOnly),
				about.Kind, about.Name, event.Reason, max(event.Count, 1), event.Message)
		}
	}
	return mountPods
}

func (t *Tenant) diagnoseLogs(out io.Writer, namespace, pattern string) {
	logs, err := t.cluster.Logs(namespace, pattern)
	if err != nil {
		_, _ = fmt.Fprintln(out, "read the logs:", err)
	}
	for _, log := range logs {
		lines := slices.DeleteFunc(log.Lines, func(line Line) bool { return line.Time.Before(t.created) })
		if len(lines) > 0 {
			_, _ = fmt.Fprintf(out, "==> %s, container %s, run %d\n", log.Pod, log.Container, log.Run)
		}
		for _, line := range lines[max(0, len(lines)-tailLines):] {
			_, _ = fmt.Fprintln(out, line.Time.Format(clockFormat), line.Text)
		}
	}
}
