package keep

import (
	"os"
	"time"

	"github.com/belay-storage/belay/internal/relay"
)

// State is the condition of a kept mount.
type State string

const (
	// Starting means that the first daemon has not served yet.
	Starting State = "starting"
	// Serving means that calls are answered.
	Serving State = "serving"
	// Recovering means that calls wait for a process to be replaced.
	Recovering State = "recovering"
	// Unavailable means that the daemon has been away too long, and calls fail until it is back.
	Unavailable State = "unavailable"
	// Upgrading means that the mount is moving to another binary or daemon.
	Upgrading State = "upgrading"
	// Unmounting means that the daemon is storing what it holds, before it ends.
	Unmounting State = "unmounting"
)

// Status describes a kept mount. It is the output of `belay status -o json`.
type Status struct {
	Mountpoint string `json:"mountpoint"`
	State      State  `json:"state"`
	// Daemon is the program's name. Its arguments can hold secrets and are never shown.
	Daemon string `json:"daemon"`
	// A PID is 0 while there is no such process.
	DaemonPID int `json:"daemonPID"`
	RelayPID  int `json:"relayPID"`
	HolderPID int `json:"holderPID"`
	// Restarts counts the daemon's starts after the first, whatever their cause.
	Restarts int    `json:"restarts"`
	LastExit string `json:"lastExit"`
	// LastPauseMs runs from a death to serving again.
	LastPauseMs float64 `json:"lastPauseMs"`
	// LastDaemonStartMs runs from the daemon's start to its answer to INIT.
	LastDaemonStartMs float64 `json:"lastDaemonStartMs"`

	// The rest is that of relay.Status. While the relay does not answer, UndurableBytes and
	// Files are as it last recorded them and the others are 0.
	UndurableBytes     int64              `json:"undurableBytes"`
	JournalMemoryBytes int64              `json:"journalMemoryBytes"`
	JournalSpillBytes  int64              `json:"journalSpillBytes"`
	Nodes              int                `json:"nodes"`
	Handles            int                `json:"handles"`
	Requests           int                `json:"requests"`
	Files              []relay.FileStatus `json:"files"`
}

// view is the holder's part of a Status, and the relay to ask for the rest.
type view struct {
	status Status
	relay  *relayRun
}

func (h *holder) describe() *view {
	status := Status{
		Mountpoint: h.mountpoint, State: h.state(), Daemon: h.hand.Daemon.name(), HolderPID: os.Getpid(),
		Restarts: int(max(h.hand.Runs, 1) - 1), LastExit: h.hand.LastExit,
		LastPauseMs: milliseconds(h.hand.LastPause), LastDaemonStartMs: milliseconds(h.hand.LastDaemonStart),
	}
	if h.relay != nil {
		status.RelayPID = h.relay.child.PID
	}
	if h.daemon != nil {
		status.DaemonPID = h.daemon.mainPID()
	}
	return &view{status: status, relay: h.relay}
}

func (h *holder) state() State {
	switch {
	case h.closing, h.withdrawing:
		return Unmounting
	case h.upgrading:
		return Upgrading
	case !h.hand.Established:
		return Starting
	case h.daemon != nil && h.daemon.stage == stageServing:
		return Serving
	}
	return Recovering
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// status never waits for mu, and only briefly for the relay.
func (h *holder) status() Status {
	inner, err := h.view.Load().relay.status()
	if err != nil {
		inner.Files, _ = ReadLedger(string(h.folder)) // There is none before the first write.
		for _, file := range inner.Files {
			inner.UndurableBytes += file.Bytes
		}
	}
	status := h.view.Load().status
	// What is shown here must not be unknown to the next holder, or restarts could fail to rise.
	h.bulletins.Flush(relayPatience / 10)
	if status.State == Serving && !inner.Serving {
		status.State = Recovering
	}
	if status.State == Recovering && inner.GaveUp {
		status.State = Unavailable
	}
	status.UndurableBytes, status.Files = inner.UndurableBytes, append([]relay.FileStatus{}, inner.Files...)
	status.JournalMemoryBytes, status.JournalSpillBytes = inner.JournalMemoryBytes, inner.JournalSpillBytes
	status.Nodes, status.Handles, status.Requests = inner.Nodes, inner.Handles, inner.Requests
	return status
}
