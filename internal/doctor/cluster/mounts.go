package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/report"
)

// mounts repeats what the mount pods, the plugins, the holders and the sentinels say.
func (e *exam) mounts(context.Context) (found doctor.Findings) {
	if err := cmp.Or(e.partsHidden(), e.pods.err); err != nil {
		return unseen("the mounts", err)
	}
	for _, pod := range e.podsOf(mountPod) {
		if isReady(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		status := doctor.Problem
		if time.Since(pod.CreationTimestamp.Time) < starting {
			status = doctor.Warning
		}
		found.Add(status, fmt.Sprintf("The mount pod %s, of the volume %s, is not Ready.", ailing(pod), pod.Annotations[annotationVolume]),
			"See "+e.kubectl("describe pod %s", pod.Name)+" and "+e.kubectl("logs %s --all-containers", pod.Name)+".")
	}
	healthy, watched := 0, 0.0
	for _, s := range e.scrapes {
		for _, one := range s.series("belay_mount_healthy") {
			if one.value == 1 {
				healthy++
				continue
			}
			found.Add(doctor.Problem, fmt.Sprintf("The volume %s on %s does not serve, or has writes that are unprotected or lost.", one.labels["volume"], s.pod.Spec.NodeName),
				"Its Events say which: kubectl describe pv "+doctor.Quote(one.labels["volume"]))
		}
		for _, one := range s.series("belay_mount_lost_files") {
			if one.value > 0 {
				found.Add(doctor.Problem, fmt.Sprintf("The volume %s on %s has lost the last changes to %s.", one.labels["volume"], s.pod.Spec.NodeName, report.Counted(int(one.value), "file")),
					"Its Event WritesLost names them: kubectl describe pv "+doctor.Quote(one.labels["volume"]))
			}
		}
		for _, one := range s.series("belay_sentinel_problem") {
			l := one.labels
			found.Add(doctor.Problem, fmt.Sprintf("The sentinel on %s reports %q for the volume %s of the pod %s/%s.", s.pod.Spec.NodeName, l["problem"], l["volume"], l["namespace"], cmp.Or(l["pod"], l["uid"])),
				"Its Events say what to do: kubectl get events -A --field-selector involvedObject.uid="+doctor.Quote(l["uid"]))
		}
		for _, one := range s.series("belay_sentinel_mounts") {
			watched += one.value
		}
	}
	found = append(found, e.unscraped("the health of mounts", plugin, holder, sentinel)...)
	return found.Or(fmt.Sprintf("The plugins and holders have %s, and the sentinels watch %s. None reports a problem.", report.Counted(healthy, "volume"), report.Counted(int(watched), "mount")))
}
