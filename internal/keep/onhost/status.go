package onhost

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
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
	// Driver and Volume are set for the mount of a wrapped CSI driver, the latter once it is published.
	Driver string `json:"driver,omitempty"`
	Volume string `json:"volume,omitempty"`
	// Daemon is the program's name. Its arguments can hold secrets and are never shown.
	Daemon string `json:"daemon"`
	// A PID is 0 while there is no such process.
	DaemonPID int `json:"daemonPID"`
	RelayPID  int `json:"relayPID"`
	HolderPID int `json:"holderPID"`
	// Restarts counts the daemon's starts after the first, whatever their cause.
	Restarts int    `json:"restarts"`
	LastExit string `json:"lastExit"`
	// CrashLoop says that the daemon keeps failing, though each restart may work.
	CrashLoop string `json:"crashLoop,omitempty"`
	// Log is the file that a mount in the background logs to.
	Log string `json:"log,omitempty"`
	// LastPauseMs runs from a death to serving again.
	LastPauseMs float64 `json:"lastPauseMs"`
	// LastDaemonStartMs runs from the daemon's start to its answer to INIT.
	LastDaemonStartMs float64 `json:"lastDaemonStartMs"`

	// Uploads are the closed files that wait in the daemon's cache, and UploadsError says why they
	// cannot be listed. A very long list is cut short, here and below, and its count is not.
	Uploads      []string `json:"uploads"`
	UploadsCount int      `json:"uploadsCount"`
	UploadsError string   `json:"uploadsError,omitempty"`

	// The rest is that of relay.Status. While the relay does not answer, the first two groups are
	// as it last recorded them and the others are zero.
	Lost      []string `json:"lost"`
	LostCount int      `json:"lostCount"`
	Rescue    string   `json:"rescue"`
	Damage    string   `json:"damage"`

	UndurableBytes   int64              `json:"undurableBytes"`
	UndurableChanges int                `json:"undurableChanges"`
	Files            []relay.FileStatus `json:"files"`

	// RelayError says why the relay does not answer.
	RelayError         string  `json:"relayError,omitempty"`
	OldestRequest      string  `json:"oldestRequest"`
	OldestRequestMs    float64 `json:"oldestRequestMs"`
	JournalMemoryBytes int64   `json:"journalMemoryBytes"`
	JournalSpillBytes  int64   `json:"journalSpillBytes"`
	Nodes              int     `json:"nodes"`
	Handles            int     `json:"handles"`
	Requests           int     `json:"requests"`
}

// Losses returns what the store lacks.
func (s Status) Losses() keep.Losses {
	return keep.Losses{Files: keep.Enumerate(s.Lost, s.LostCount-len(s.Lost)), Count: s.LostCount, Rescue: s.Rescue, Damage: s.Damage}
}

// complete makes every list a list. A holder of an earlier release names lost files only among the others.
func (s Status) complete() Status {
	if s.Lost == nil {
		s.Lost = append([]string{}, keep.LostAmong(s.Files)...)
		s.LostCount = len(s.Lost)
	}
	s.Uploads, s.Files = append([]string{}, s.Uploads...), append([]relay.FileStatus{}, s.Files...)
	return s
}

// view is the holder's part of a Status, and whom to ask for the rest.
type view struct {
	status   Status
	relay    *relayRun
	queue    daemons.Queue
	failures supervise.Failures
}

func (h *holder) describe() *view {
	status := Status{
		Mountpoint: h.mountpoint, State: h.state(), Daemon: h.hand.Daemon.name(), HolderPID: os.Getpid(),
		Restarts: int(max(h.hand.Runs, 1) - 1), LastExit: h.hand.LastExit, Log: h.hand.Log, DaemonPID: cmp.Or(h.daemon.server.PID, h.daemon.first.PID),
		LastPauseMs: milliseconds(h.hand.LastPause), LastDaemonStartMs: milliseconds(h.hand.LastDaemonStart),
	}
	if h.relay != nil {
		status.RelayPID = h.relay.child.PID
	}
	return &view{status: status, relay: h.relay, queue: h.hand.Queue, failures: h.hand.Failures}
}

func (h *holder) state() State {
	switch {
	case h.closing, h.withdrawing:
		return Unmounting
	case h.upgrading:
		return Upgrading
	case !h.hand.Established:
		return Starting
	case h.progress.Serving:
		return Serving
	}
	return Recovering
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// lastRecorded stands in for the answer of a relay that gives none.
func (h *holder) lastRecorded() relayAnswer {
	last, _ := keep.ReadAtRisk(string(h.folder)) // There is none before the first write.
	return answerOf(last)
}

// askRelay returns the holder's part of a Status, and the relay's.
func (h *holder) askRelay() (Status, relayAnswer) {
	answer, err := h.view.Load().relay.status()
	if err != nil {
		answer = h.lastRecorded()
	}
	latest := h.view.Load()
	status := latest.status
	status.RelayError, status.CrashLoop = errorText(err), latest.failures.CrashLoop()
	if status.State == Serving && !answer.Status.Serving {
		status.State = Recovering
	}
	if status.State == Recovering && answer.Status.GaveUp {
		status.State = Unavailable
	}
	return status, answer
}

// status never waits for the monitor, and only briefly for the relay and the daemon's cache.
func (h *holder) status() Status {
	uploads, uploadsErr := pendingSoon(h.view.Load().queue)
	status, answer := h.askRelay()
	// What is shown here must not be unknown to the next holder, or restarts could fail to rise.
	h.bulletins.Flush(keep.RelayPatience / 10)
	status.Uploads, status.UploadsCount, status.UploadsError = fitting(uploads, pathSize), len(uploads), errorText(uploadsErr)
	return status.WithRelay(answer.Status, answer.LostCount)
}

// WithRelay returns the status with a relay's part filled in. lostCount is how long its list of losses was.
func (s Status) WithRelay(inner relay.Status, lostCount int) Status {
	s.Lost, s.LostCount, s.Rescue, s.Damage = inner.Lost, lostCount, inner.Rescue, inner.Damage
	s.UndurableBytes, s.UndurableChanges, s.Files = inner.UndurableBytes, inner.UndurableChanges, inner.Files
	s.OldestRequest, s.OldestRequestMs = inner.OldestRequest, milliseconds(inner.OldestRequestAge)
	s.JournalMemoryBytes, s.JournalSpillBytes = inner.JournalMemoryBytes, inner.JournalSpillBytes
	s.Nodes, s.Handles, s.Requests = inner.Nodes, inner.Handles, inner.Requests
	return s.complete()
}

// pendingSoon does not wait for a cache that is huge, or on a disk that hangs.
func pendingSoon(queue daemons.Queue) ([]string, error) {
	var uploads []string
	done := make(chan error, 1)
	go func() {
		var err error
		uploads, err = queue.Pending()
		done <- err
	}()
	select {
	case err := <-done:
		return uploads, err
	case <-time.After(keep.RelayPatience):
		return nil, errors.New("the daemon's cache could not be read in time")
	}
}
