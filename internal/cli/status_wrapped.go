//go:build linux

package cli

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/volume"
)

// wrapDir returns where to look for the holder of wrapped drivers: in the folder of --state-dir, if that is given.
func wrapDir(client onhost.Client) inplugin.StateDir {
	return inplugin.StateDir(cmp.Or(client.StateDir, volume.DefaultWrapDir))
}

// wrappedMounts returns the mounts of wrapped drivers that have a path or a volume's name, or all for none.
func wrappedMounts(client onhost.Client, name string) ([]inplugin.Mount, error) {
	mounts, err := wrapDir(client).Mounts()
	return slices.DeleteFunc(mounts, func(m inplugin.Mount) bool { return name != "" && m.Name != name && m.Path != filepath.Clean(name) }), err
}

// wrappedStatuses describes those as the mounts of `belay mount` are.
func wrappedStatuses(client onhost.Client, name string) (statuses []onhost.Status, err error) {
	mounts, err := wrappedMounts(client, name)
	for _, m := range mounts {
		status := onhost.Status{
			Mountpoint: m.Path, Driver: m.Driver, Volume: m.Name, State: onhost.Recovering, Daemon: m.Daemon, DaemonPID: m.DaemonPID,
			Restarts: m.Restarts, LastExit: m.LastExit, CrashLoop: m.CrashLoop, LastPauseMs: m.LastPause.Seconds() * 1000,
		}.WithRelay(m.Relay, m.LostCount)
		switch {
		case m.Ending:
			status.State = onhost.Unmounting
		case m.Serving:
			status.State = onhost.Serving
		case m.Relay.GaveUp:
			status.State = onhost.Unavailable
		}
		if m.Uploads != nil {
			status.Uploads, status.UploadsCount = m.Uploads, m.UploadsCount
		}
		statuses = append(statuses, status)
	}
	return statuses, err
}

// acknowledge accepts losses in a kept mount of either kind.
func acknowledge(client onhost.Client, name string, files []string) (count int, err error) {
	mounts, _ := wrappedMounts(client, name) // A holder that does not answer must not hold up the others.
	if len(mounts) == 0 {
		return client.Acknowledge(name, files)
	}
	for _, m := range mounts {
		more, failure := wrapDir(client).Acknowledge(m, files)
		count, err = count+more, errors.Join(err, failure)
	}
	return count, err
}
