package live

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/manifest"
)

func (j *judge) deadNodes() {
	nodes := j.Set.Nodes()
	for _, node := range nodes {
		i := slices.IndexFunc(node.Value.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
		})
		if i < 0 {
			continue
		}
		// The only error is that there is no such node.
		prediction, _ := j.world.Play(whatif.Event{Action: whatif.NodeDown, Target: node.Name})
		for _, fate := range prediction.Volumes {
			if fate.Ephemeral {
				continue
			}
			finding := volumeOnDeadNode.On(fate.Object(),
				fmt.Sprintf("The volume is on the node %s, which has not been Ready for %s. %s",
					node.Name, j.since(node.Value.Status.Conditions[i].LastTransitionTime.Time), strings.Join(fate.Steps[1:], " ")),
				fmt.Sprintf("Bring %s back. Or make sure that it is off, and then run `belay fence %[1]s` or give it the taint %s.", node.Name, corev1.TaintNodeOutOfService))
			if !fate.AtRisk() {
				finding.Severity = check.Warning
			}
			j.add(finding)
		}
	}
	if !j.Saw(manifest.KindNode) {
		return
	}
	// A zone can be empty for a while, but the node of a local volume does not come back by itself.
	for _, v := range j.Set.Volumes() {
		spec := &v.Value.Spec
		if spec.Local == nil && spec.HostPath == nil || spec.NodeAffinity == nil || spec.NodeAffinity.Required == nil || v.Value.Status.Phase != corev1.VolumeBound {
			continue
		}
		selector := nodeaffinity.NewLazyErrorNodeSelector(spec.NodeAffinity.Required)
		if !slices.ContainsFunc(nodes, func(node manifest.Node) bool { match, _ := selector.Match(node.Value); return match }) {
			j.add(volumeOnDeadNode.On(v.Object, "The volume's data is on a node that is no longer in the cluster, so no pod that uses it can be scheduled.",
				"Join that machine again under its old name, or copy the data from its disk to a new volume."))
		}
	}
}
