// Package wrapped tells a cluster how the volumes of a node's wrapped drivers stand, in the Events
// and metrics that Belay's own volumes have.
package wrapped

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/node"
)

// Events is an inplugin.Reporter.
type Events struct {
	Cluster driver.NodeCluster
	Log     *slog.Logger
}

// statusOf describes a mount as the node plugin would.
func statusOf(m inplugin.Mount) fuse.Status {
	return fuse.Status{
		Device: m.Device, Serving: m.Serving, GaveUp: m.Relay.GaveUp, Ending: m.Ending, Unfinished: m.Unfinished,
		Restarts: m.Restarts, Pause: m.Pause, LastPause: m.LastPause, LastExit: m.LastExit, CrashLoop: m.CrashLoop,
		UndurableBytes: m.Relay.UndurableBytes, Unprotected: keep.DescribeUnprotected(m.Relay), Losses: m.Losses(),
	}
}

// Changed repeats what is still wrong with a mount that is new to this holder, but not its past restarts.
func (e Events) Changed(before, now inplugin.Mount) {
	if before.ID == "" {
		before.Restarts = now.Restarts
	}
	was, is := statusOf(before), statusOf(now)
	logs := "the log of the plugin of " + now.Driver + " on the node " + e.Cluster.NodeName
	how := "run `belay acknowledge " + cmp.Or(now.Name, now.Path) + "` in that node's pod of belay-holder."
	for _, change := range slices.Concat(node.Outages(was, is, logs), node.Unstored(was, is, e.Cluster.NodeName, how)) {
		e.tell(now.Name, now.Path, change.Reason, change.Message)
	}
}

// Ended tells of a mount that has ended badly.
func (e Events) Ended(_ string, ending inplugin.Ending) {
	tell := func(reason node.Reason, message string) { e.tell(ending.Name, ending.Path, reason, message) }
	if ending.Severed != "" {
		tell(node.MountSevered, "its mount on the node "+e.Cluster.NodeName+" is dead, because "+ending.Severed+". Delete the pods that use it there.")
	}
	if ending.Loss != "" {
		message := "its mount has ended on the node " + e.Cluster.NodeName + ", and not everything is stored: " + ending.Loss
		if ending.Rescue != "" {
			message += "; what could be rescued is in " + ending.Rescue + " on that node"
		}
		tell(node.WritesLost, message)
	}
	if ending.Unchecked != "" {
		tell(node.SaveUnchecked, "its daemon exited cleanly, but what it stored could not be checked, because it does not start again: "+ending.Unchecked)
	}
}

// Unkept tells of a FUSE mount that Belay does not keep.
func (e Events) Unkept(driver, name, path string) {
	e.tell(name, path, node.NotKept, "its mount on the node "+e.Cluster.NodeName+" is not kept, and ends with its daemon. It was made before "+driver+
		" was wrapped, or while Belay's holder was away, or by a daemon that is out of the wrapper's reach. The next mount is kept, but for the last cause.")
}

// tell sends an Event to a volume, or to the node if the volume has no name.
func (e Events) tell(name, path string, reason node.Reason, message string) {
	event := node.Event{Reason: reason, Volume: name, Message: "Volume " + cmp.Or(name, "at "+path) + ": " + message}
	e.Log.Info("event", "reason", reason, "message", event.Message)
	go func() {
		const patience = 10 * time.Second
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		// `kubectl describe` finds an Event by its object's UID.
		if name != "" {
			if pv, err := e.Cluster.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{}); err == nil {
				event.VolumeUID = string(pv.UID)
			}
		}
		e.Cluster.Notify(event)
	}()
}
