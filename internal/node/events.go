package node

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/volume"
)

// Reason is that of an Event in Kubernetes.
type Reason string

// The reasons. Warning tells them apart.
const (
	DaemonRestarted   Reason = "DaemonRestarted"
	DaemonCrashLoop   Reason = "DaemonCrashLoop"
	MountUnavailable  Reason = "MountUnavailable"
	MountSevered      Reason = "MountSevered"
	RemountFailed     Reason = "RemountFailed"
	Remounted         Reason = "Remounted"
	RollFailed        Reason = "RollFailed"
	WaitingForUploads Reason = "WaitingForUploads"
	WritesLost        Reason = "WritesLost"
	StoreDamaged      Reason = "StoreDamaged"
	SaveUnchecked     Reason = "SaveUnchecked"
	NotKept           Reason = "NotKept"
	CacheKept         Reason = "CacheKept"
	JournalLost       Reason = "JournalLost"
	FSGroupWalk       Reason = "FSGroupWalk"
	FSGroupNotApplied Reason = "FSGroupNotApplied"
	LimitWeaker       Reason = "LimitWeaker"
	GrowthDeferred    Reason = "GrowthDeferred"
	VolumeFailed      Reason = "VolumeFailed"
	VolumeFull        Reason = "VolumeFull"
	VolumeOverSize    Reason = "VolumeOverSize"
	VolumeReleased    Reason = "VolumeReleased"
)

// Warning says whether somebody should look.
func (r Reason) Warning() bool {
	return !slices.Contains([]Reason{Remounted, WaitingForUploads, FSGroupWalk, LimitWeaker, VolumeReleased}, r)
}

// ConcernsClaim says whether the owner of the volume's claim must hear of it, even once the pods are gone.
func (r Reason) ConcernsClaim() bool {
	return slices.Contains([]Reason{WritesLost, StoreDamaged, SaveUnchecked, MountSevered, CacheKept, NotKept, VolumeFull, VolumeOverSize}, r)
}

// Event says what happened to a volume, and what to do.
type Event struct {
	Reason  Reason
	Message string
	// Volume and VolumeUID are the PersistentVolume's. Without them, the event concerns the node.
	Volume, VolumeUID string
	Pods              []Pod
}

func (n *Node) announce(event Event) {
	level := slog.LevelInfo
	if event.Reason.Warning() {
		level = slog.LevelWarn
	}
	n.Log.Log(context.Background(), level, "event", "reason", event.Reason, "volume", event.Volume, "message", event.Message)
	n.Cluster.Notify(event)
}

// tell announces an event to a volume and its pods.
func (n *Node) tell(e *entry, reason Reason, message string) {
	event := Event{Reason: reason, Message: fmt.Sprintf("The volume with the key %s: %s", e.key, message)}
	if r, _ := n.peek(e); r != nil {
		event.Volume, event.VolumeUID, event.Message = r.Name, r.UID, fmt.Sprintf("Volume %s: %s", r.Name, message)
		for _, target := range r.Targets {
			if target.Pod != (Pod{}) {
				event.Pods = append(event.Pods, target.Pod)
			}
		}
	}
	n.announce(event)
}

// tellPod announces an event to a volume and to one pod, which may not have it yet.
func (n *Node) tellPod(spec Spec, pod Pod, reason Reason, message string) {
	event := Event{Reason: reason, Volume: spec.Name, VolumeUID: spec.UID, Message: fmt.Sprintf("Volume %s: %s", spec.Name, message)}
	if pod != (Pod{}) {
		event.Pods = []Pod{pod}
	}
	n.announce(event)
}

func logsOf(key volume.Key) string {
	return "the logs of the pod with the label " + volume.PodLabel + "=" + string(key)
}

func (n *Node) reportChanges(e *entry, before, now fuse.Status) {
	for _, change := range Outages(before, now, logsOf(e.key)) {
		n.tell(e, change.Reason, change.Message)
	}
	if now.RollFailure != "" && now.RollFailure != before.RollFailure {
		n.tell(e, RollFailed, "its new mount pod has not taken over, and will try again. The old pod keeps the mount if it still can, "+
			"but a try that starts the new daemon ends the old one first, as at an unmount, and starts it again. The cause: "+now.RollFailure)
	}
	how := "run `belay serve acknowledge` in the container relay of the pod with the label " + volume.PodLabel + "=" + string(e.key) + "."
	for _, change := range Unstored(before, now, n.Name, how) {
		n.tell(e, change.Reason, change.Message)
	}
}

func (n *Node) reportUnchecked(e *entry, cause string) {
	if cause != "" {
		n.tell(e, SaveUnchecked, "its daemon exited cleanly, but what it stored could not be checked, because it does not start again: "+cause)
	}
}

func (n *Node) reportSevered(e *entry, atRisk string) {
	message := "its mount is dead, because every process that held it has ended."
	if atRisk != "" {
		message += " Recent writes to " + atRisk + " may be lost."
	}
	switch r := e.record; {
	case r.staysDead():
		message += " " + staysDeadAdvice
	case r.Secret != "":
		message += " It is mounted again once the controller has delivered the Secret " + r.Secret + "."
	default:
		message += " It is being mounted again."
	}
	n.tell(e, MountSevered, message)
}

func (n *Node) reportRemountFailure(e *entry, err error) {
	n.tell(e, RemountFailed, "it could not be mounted again, and the node keeps trying: "+err.Error())
}

func (n *Node) reportRemounted(e *entry) {
	n.tell(e, Remounted, "it is mounted again. A container that was running keeps the dead mount: restart it, or delete its pod.")
}

func (n *Node) reportReboot(e *entry) {
	if files := e.backing.AtRisk(); files != "" {
		n.tell(e, WritesLost, "the node restarted while it was in use, and recent writes to "+files+" may be lost: check those files.")
	}
}

func (n *Node) reportLoss(e *entry, b *backing) {
	if loss := b.TakeLoss(); loss != "" {
		n.tell(e, WritesLost, "its daemon has ended on the node "+n.Name+", and not everything is stored: "+loss)
	}
}

func (n *Node) reportKept(e *entry, left fuse.Leftovers) {
	if len(left.Files) > 0 {
		n.tell(e, CacheKept, fmt.Sprintf("%s on this node is kept, because it may hold the only copy of %s. Save what you need, and delete the folder.",
			left.Folder, keep.Enumerate(left.Files, 0)))
	}
}

func (n *Node) reportSetAside(e *entry, left fuse.Leftovers) {
	if len(left.Files) > 0 {
		n.tell(e, CacheKept, fmt.Sprintf("when it was last on this node, %s had not been uploaded. The volume may have changed since, "+
			"so the cache is moved to %s. Save what you need, and delete the folder.", keep.Enumerate(left.Files, 0), left.Folder))
	}
}
