package inplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/relay"
)

// Status is how a kept mount stands at one moment.
type Status struct {
	Serving bool `json:"serving,omitempty"`
	// DaemonPID is in the plugin's container.
	DaemonPID int `json:"daemonPID,omitempty"`
	// Unfinished says what an ending is waiting for.
	Unfinished string `json:"unfinished,omitempty"`
	// Uploads are the first few of the files that wait in the daemon's cache.
	Uploads      []string `json:"uploads,omitempty"`
	UploadsCount int      `json:"uploadsCount,omitempty"`
	// Relay has its lists cut short. LostCount is how long Lost was.
	Relay     relay.Status `json:"relay"`
	LostCount int          `json:"lostCount,omitempty"`
}

// listed is how many files a Status names in each list.
const listed = 100

// observe asks a relay. One that does not answer leaves the status as it was.
func (s Status) observe(core *keep.Core) Status {
	ctx, cancel := context.WithTimeout(context.Background(), keep.RelayPatience)
	defer cancel()
	now, err := core.Status(ctx)
	if err != nil {
		return s
	}
	// Those that are in danger must not be the ones that are cut.
	slices.SortStableFunc(now.Files, func(a, b relay.FileStatus) int { return cmp.Compare(b.Protection, a.Protection) })
	s.LostCount = len(now.Lost)
	now.Lost, now.Files = now.Lost[:min(listed, len(now.Lost))], now.Files[:min(listed, len(now.Files))]
	s.Relay = now
	return s
}

// Mount describes a kept mount to people.
type Mount struct {
	Driver, ID string
	// Name is the PersistentVolume's, or empty, and Path is where the plugin mounts.
	Name, Path, Daemon string
	Device             uint64
	Ending             bool
	// Restarts counts the daemon's starts after the first, but for checkpoints, and Pause adds up what they have cost.
	Restarts            int
	Pause, LastPause    time.Duration
	LastExit, CrashLoop string
	// Status has the rescue folder's path on the node.
	Status
}

func (d StateDir) describe(driver string, news mountNews) Mount {
	facts, status := news.Facts, news.Status
	status.Relay.Rescue = d.absolute(d.driver(driver).rescued(facts, status.Relay.Rescue))
	return Mount{
		Driver: driver, ID: facts.ID, Name: facts.Name, Path: facts.Path, Daemon: facts.Daemon, Device: facts.Device, Ending: facts.Ending, Status: status,
		Restarts: facts.Restarts, Pause: facts.Pause, LastPause: facts.LastPause, LastExit: facts.LastExit, CrashLoop: facts.Failures.CrashLoop(),
	}
}

func (d StateDir) absolute(path string) string {
	if path == "" {
		return ""
	}
	return filepath.Join(string(d), path)
}

// Losses returns what the store lacks.
func (m Mount) Losses() keep.Losses {
	lost := m.Relay.Lost
	return keep.Losses{Files: keep.Enumerate(lost, m.LostCount-len(lost)), Count: m.LostCount, Rescue: m.Relay.Rescue, Damage: m.Relay.Damage}
}

// Mounts asks the holder for all that it keeps. There are none if no holder runs.
func (d StateDir) Mounts() ([]Mount, error) {
	answer, _, err := ask(d.holderSocket(), message{Subject: subjectStatus})
	if nobodyListens(err) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("ask the holder of wrapped drivers: %w", err)
	}
	var mounts []Mount
	for _, driver := range slices.Sorted(maps.Keys(answer.Drivers)) {
		for _, news := range answer.Drivers[driver] {
			mounts = append(mounts, d.describe(driver, news))
		}
	}
	return mounts, nil
}

// Acknowledge is onhost.Client.Acknowledge for one of those.
func (d StateDir) Acknowledge(m Mount, files []string) (int, error) {
	paths, err := keep.PathsInMount(files, m.Path)
	if err != nil {
		return 0, err
	}
	question := message{Subject: subjectAcknowledge, Handover: handoverFacts{ID: m.ID}}
	for _, path := range paths {
		question.Paths = append(question.Paths, []byte(path))
	}
	answer, _, err := ask(d.driver(m.Driver).wrapperSocket(), question)
	if nobodyListens(err) {
		return 0, fmt.Errorf("the plugin of %s does not run on this node: try again once it does", m.Driver)
	}
	return answer.Count, err
}
