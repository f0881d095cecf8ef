package volume

import (
	"path/filepath"
	"time"
)

// DefaultStateDir is the driver's folder on a node, unless the chart names another.
const DefaultStateDir = "/var/lib/belay/csi"

// StateDir is the driver's folder on a node. Mount pods of earlier releases have its parts
// mounted, so their names never change.
type StateDir string

// Binary is the copy of Belay that the node plugin keeps for the daemons' containers.
func (d StateDir) Binary() string { return filepath.Join(string(d), "bin", "belay") }

// Journal is the node plugin's.
func (d StateDir) Journal() string { return filepath.Join(string(d), "journal.db") }

// Lock is held by the one node plugin that is at work.
func (d StateDir) Lock() string { return filepath.Join(string(d), "plugin.lock") }

// Volumes holds a Folder for each volume.
func (d StateDir) Volumes() string { return filepath.Join(string(d), "volumes") }

// Folder returns a volume's folder.
func (d StateDir) Folder(key Key) Folder { return Folder(filepath.Join(d.Volumes(), string(key))) }

// Folder is one volume's part of a StateDir. It outlives the volume's mount pods.
type Folder string

// Holder is where the node plugin and the relays meet. No daemon sees it.
func (f Folder) Holder() string { return filepath.Join(string(f), "holder") }

// Launcher is where relays and launchers meet.
func (f Folder) Launcher() string { return filepath.Join(string(f), "launcher") }

// Cache is the daemon's own.
func (f Folder) Cache() string { return filepath.Join(string(f), "cache") }

// Aside takes what was found in the cache at some time, and must not reach the daemon.
func (f Folder) Aside(at time.Time) string {
	return filepath.Join(string(f), "aside-"+at.UTC().Format("20060102T150405.000Z"))
}
