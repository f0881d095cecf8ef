package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/overview"
	"github.com/belay-storage/belay/test/lab"
)

func (s *survival) wantInStatus(t *testing.T) {
	s.each(t, func(ctx context.Context, v *busyVolume, pod *corev1.Pod) error {
		return lab.Await(ctx, "its row in the status", func() error {
			text, err := cluster.Belay(ctx, "status", "--cluster", "-n", s.tenant.Namespace, "-o", "json")
			var rows []overview.Row
			if err == nil {
				err = json.Unmarshal([]byte(text), &rows)
			}
			if err == nil && !slices.ContainsFunc(rows, func(row overview.Row) bool {
				return row.Claim == v.daemon && row.Node == s.node.Name && row.State == overview.Serving && slices.Contains(row.MountPods, pod.Name)
			}) {
				err = fmt.Errorf("it is not in %s", text)
			}
			return err
		})
	})
}
