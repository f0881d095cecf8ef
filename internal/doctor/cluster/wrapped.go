package cluster

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

const enableHolder = "Set the chart's holder.enabled=true."

// wrapped lists the drivers that `belay wrap` has wrapped, and looks for mounts that would die with their plugin all the same.
func (e *exam) wrapped(ctx context.Context) doctor.Findings {
	found := e.holdersReports()
	sets := list[appsv1.DaemonSet](ctx, e, e.Client.AppsV1().DaemonSets("").List, "")
	if err := cmp.Or(sets.err, e.partsHidden(), e.pods.err); err != nil {
		return append(found, unseen("which drivers are wrapped", err)...)
	}
	plugins := check.FindPlugins(sets.items)
	var names []string
	for _, p := range plugins {
		if p.Wrapped {
			names = append(names, describePlugin(p))
			found = append(found, e.wrappedPods(ctx, p)...)
		} else if p.Labelled() {
			found.Add(doctor.Warning, fmt.Sprintf("The plugin %s has the label %s, and cannot be wrapped: %v.", describePlugin(p), volume.WrapLabel, p.Refusal), "Mend that, or remove the label.")
		}
	}
	found = append(found, e.unwrapped(ctx, plugins)...)
	if len(names) == 0 {
		return found.Or("No driver is wrapped, and none is known to need it.")
	}
	return append(doctor.Well("Wrapped: "+strings.Join(names, ", ")+"."), found...)
}

func describePlugin(p check.Plugin) string {
	return fmt.Sprintf("%s (%s/%s)", p.Driver, p.DaemonSet.Namespace, p.DaemonSet.Name)
}

// holdersReports repeats what the holders say of each plugin. What they say of each volume is in the check mounts.
func (e *exam) holdersReports() (found doctor.Findings) {
	for _, s := range e.scrapes {
		node := s.pod.Spec.NodeName
		for _, one := range s.series("belay_wrapped_plugin_up") {
			if one.value == 0 {
				found.Add(doctor.Problem, fmt.Sprintf("The plugin of %s on %s is away. Its volumes are paused, and their calls fail after the wrapper's --give-up time.", one.labels["driver"], node),
					"If it is not just restarting, see why its pod does not run: kubectl get pods -A --field-selector spec.nodeName="+doctor.Quote(node))
			}
		}
		for _, one := range s.series("belay_wrapped_unkept_mounts") {
			if one.value > 0 {
				found.Add(doctor.Warning, fmt.Sprintf("The plugin of %s on %s has %s, which would die with it.", one.labels["driver"], node, report.Counted(int(one.value), "unkept mount")),
					"Stop their pods on that node, or drain it, so that the volumes are mounted anew.")
			}
		}
	}
	return found
}

// wrappedPods compares a wrapped DaemonSet's pods with the holders on their nodes.
func (e *exam) wrappedPods(ctx context.Context, p check.Plugin) (found doctor.Findings) {
	name := describePlugin(p)
	if !e.has(holder) {
		return doctor.One(doctor.Problem, "The plugin "+name+" is wrapped, but "+holder.name()+" is missing from "+e.Namespace+", so its mounts would die with it.", enableHolder)
	}
	pods := list[corev1.Pod](ctx, e, e.Client.CoreV1().Pods(p.DaemonSet.Namespace).List, metav1.FormatLabelSelector(p.DaemonSet.Spec.Selector))
	if pods.err != nil {
		return unseen("the pods of "+name, pods.err)
	}
	holders := map[string]*corev1.Pod{}
	for _, pod := range e.podsOf(holder) {
		if isReady(pod) {
			holders[pod.Spec.NodeName] = pod
		}
	}
	var bare, alone, apart []string
	for _, pod := range pods.items {
		switch node := pod.Spec.NodeName; {
		case node == "" || !metav1.IsControlledBy(pod, p.DaemonSet):
		case !wrap.Runs(&pod.Spec):
			bare = append(bare, node)
		case holders[node] == nil:
			alone = append(alone, node)
		case wrappersFolder(pod) != holdersFolder(holders[node]):
			apart = append(apart, fmt.Sprintf("%s (%s, not %s)", node, cmp.Or(wrappersFolder(pod), "none"), holdersFolder(holders[node])))
		}
	}
	if len(bare) > 0 {
		mend := "Drain each node, and then delete the plugin's pod there."
		if !wrap.Runs(&p.DaemonSet.Spec.Template.Spec) {
			mend = "It has only the label, which needs the guard's webhook. Run `" + p.WrapCommand() + "`."
		}
		found.Add(doctor.Warning, "The plugin "+name+" is not wrapped yet on "+report.Enumerate(bare)+". Its mounts there die with its pod.", mend)
	}
	if len(alone) > 0 {
		found.Add(doctor.Problem, "The plugin "+name+" has no Ready holder on "+report.Enumerate(alone)+", so its mounts there would die with it.",
			"See that the chart's holder.nodeSelector and holder.tolerations admit those nodes, and "+e.kubectl("describe daemonset/%s", holder.name())+".")
	}
	if len(apart) > 0 {
		found.Add(doctor.Problem, "The plugin "+name+" looks for the holder in the wrong folder on "+report.Enumerate(apart)+", so its mounts there are not kept.",
			"Set the chart's holder.stateDir to the plugin's folder, or run `"+p.WrapCommand()+"` again, which takes the holder's.")
	}
	return found
}

func wrappersFolder(pod *corev1.Pod) string { return folderOnNode(pod, volume.WrapperStateDir) }

func holdersFolder(pod *corev1.Pod) string {
	dirs := rollout{template: pod.Spec}.arguments("state-dir")
	return folderOnNode(pod, cmp.Or(cmp.Or(dirs...), volume.DefaultWrapDir))
}

// folderOnNode returns the node's folder that a pod has mounted at a path, or "".
func folderOnNode(pod *corev1.Pod, inside string) string {
	for _, container := range pod.Spec.Containers {
		for _, m := range container.VolumeMounts {
			for _, v := range pod.Spec.Volumes {
				if m.MountPath == inside && v.Name == m.Name && v.HostPath != nil {
					return path.Join(v.HostPath.Path, m.SubPath)
				}
			}
		}
	}
	return ""
}

// unwrapped suggests a wrap for each plugin that can have one, and is known to run FUSE daemons in its container.
func (e *exam) unwrapped(ctx context.Context, plugins check.Plugins) (found doctor.Findings) {
	plugins = slices.DeleteFunc(slices.Clone(plugins), func(p check.Plugin) bool { return p.Wrapped || p.Refusal != nil })
	if len(plugins) == 0 {
		return nil
	}
	// Some drivers use FUSE only with certain attributes. A list that is refused leaves the driver's name to go by.
	uses := map[string][]map[string]string{}
	for _, class := range list[storagev1.StorageClass](ctx, e, e.Client.StorageV1().StorageClasses().List, "").items {
		uses[class.Provisioner] = append(uses[class.Provisioner], class.Parameters)
	}
	for _, pv := range list[corev1.PersistentVolume](ctx, e, e.Client.CoreV1().PersistentVolumes().List, "").items {
		if csi := pv.Spec.CSI; csi != nil {
			uses[csi.Driver] = append(uses[csi.Driver], csi.VolumeAttributes)
		}
	}
	knowledge := check.BuiltinKnowledge()
	for _, p := range plugins {
		severs := func(driver string) bool {
			return slices.ContainsFunc(append(uses[driver], nil), func(attributes map[string]string) bool {
				facts, _ := knowledge.DriverFor(driver, attributes)
				return facts.Severed && !p.OutOfReach(attributes)
			})
		}
		if !slices.ContainsFunc(p.Names, severs) {
			continue
		}
		mend := "Run `" + p.WrapCommand() + "`."
		if !e.has(holder) {
			mend = enableHolder + " " + mend
		}
		found.Add(doctor.Warning, "The plugin "+describePlugin(p)+" is not wrapped, so its FUSE mounts die whenever it restarts.", mend)
	}
	return found
}
