package check

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

func hasAffinity(pv *corev1.PersistentVolume) bool {
	if a := pv.Spec.NodeAffinity; a != nil && a.Required != nil && len(a.Required.NodeSelectorTerms) > 0 {
		return true
	}
	return pv.Annotations["volume.alpha.kubernetes.io/node-affinity"] != ""
}

func isNodeName(key string) bool { return key == corev1.LabelHostname || key == "metadata.name" }

// onlyNode returns the one node that a selector allows by name, or "".
func onlyNode(selector *corev1.NodeSelector) string {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return ""
	}
	term := selector.NodeSelectorTerms[0]
	for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
		if isNodeName(r.Key) && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}

func requiredNodes(spec *corev1.PodSpec) *corev1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// nodeOf returns the one node that a workload's pods can run on, or "".
func nodeOf(w *manifest.Workload) string {
	return cmp.Or(w.Pod.NodeName, onlyNode(requiredNodes(w.Pod)), w.Pod.NodeSelector[corev1.LabelHostname])
}

// followsPods reports whether a workload's pods must run on the node of some other pod.
func followsPods(w *manifest.Workload) bool {
	a := w.Pod.Affinity
	return a != nil && a.PodAffinity != nil && slices.ContainsFunc(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		func(term corev1.PodAffinityTerm) bool { return term.TopologyKey == corev1.LabelHostname })
}

func placementPatched(w *manifest.Workload) bool {
	return w.Patched("nodeName", "nodeSelector", "affinity")
}

// choosesNodes reports whether a workload asks for nodes by something that may single one out.
func choosesNodes(w *manifest.Workload) bool {
	if _, onEachNode := w.Value.(*appsv1.DaemonSet); onEachNode || w.Pod.NodeName != "" || followsPods(w) || placementPatched(w) {
		return true
	}
	for key := range w.Pod.NodeSelector {
		if !isBroadLabel(key) {
			return true
		}
	}
	selector := requiredNodes(w.Pod)
	return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
			return !isBroadLabel(r.Key) && r.Operator != corev1.NodeSelectorOpNotIn && r.Operator != corev1.NodeSelectorOpDoesNotExist
		})
	})
}

func isBroadLabel(key string) bool {
	key = strings.TrimPrefix(key, "beta.")
	return key == corev1.LabelOSStable || key == corev1.LabelArchStable
}

// isBatch reports whether a workload's pods are meant to end.
func isBatch(w *manifest.Workload) bool {
	_, isJob := w.Value.(*batchv1.Job)
	return isJob || w.Kind == manifest.KindCronJob || isHook(w.Object) ||
		w.Pod.RestartPolicy == corev1.RestartPolicyNever || w.Pod.RestartPolicy == corev1.RestartPolicyOnFailure
}

func isHook(o *manifest.Object) bool {
	return o.Meta.Annotations["helm.sh/hook"] != "" || o.Meta.Annotations["argocd.argoproj.io/hook"] != ""
}
