// Package daemons holds all that Belay knows about particular FUSE daemons.
//
// The protocol does not say when a write is safe from the daemon's own death, or whether
// inode numbers outlast it. A daemon that is not listed here gets the rule that is safe
// for any, at the cost of a longer journal and a more patient unmount.
package daemons

import "github.com/belay-storage/belay/internal/relay"

// Kind is a daemon that Belay knows, or Unknown.
type Kind string

// The kinds, each spelled as the daemon's mount subtype or as its program.
const (
	Unknown      Kind = ""
	Archivemount Kind = "archivemount"
	Bindfs       Kind = "bindfs"
	Cryfs        Kind = "cryfs"
	Dummyfs      Kind = "belay-dummyfs"
	Fuse2fs      Kind = "fuse2fs"
	FuseZip      Kind = "fuse-zip"
	Gocryptfs    Kind = "gocryptfs"
	Mergerfs     Kind = "mergerfs"
	Rclone       Kind = "rclone"
	S3fs         Kind = "s3fs"
	Sshfs        Kind = "sshfs"
)

func table() map[Kind]relay.Traits {
	return map[Kind]relay.Traits{
		Bindfs:  {Durability: relay.DurableAtOnce, StableInodes: true},
		Dummyfs: {Durability: relay.DurableAtFsync, StableInodes: true, Buffers: true},
		// It encrypts each 4 KiB as one block.
		Gocryptfs: {Durability: relay.DurableAtFsync, StableInodes: true, BlockSize: 4096},
		// Its inode numbers are the store's only with use_ino, which the relay finds out.
		Mergerfs: {Durability: relay.DurableAtOnce},
		S3fs:     {Durability: relay.DurableAtFsync, Buffers: true},
		Sshfs:    {Durability: relay.DurableAtFsync, Disconnects: true},
		// Its fsync does nothing, and its write cache records a file only when no handle is left.
		Rclone: {Durability: relay.DurableAtLastClose, ForgetsEmptyFolders: true},
		// Each has an archive, an image or a vault to itself, and stores it for certain only at its exit.
		Archivemount: {Durability: relay.DurableAtExit, SoleClient: true},
		Cryfs:        {Durability: relay.DurableAtExit, SoleClient: true},
		Fuse2fs:      {Durability: relay.DurableAtExit, SoleClient: true},
		FuseZip:      {Durability: relay.DurableAtExit, SoleClient: true},
	}
}

// Traits are what can be declared about a daemon.
type Traits struct{}

// Daemon is all that Belay assumes about one daemon.
type Daemon struct{ Kind }

// Identify finds a daemon by its mount's subtype, or else by the program that mounted. declared may be nil.
func Identify(subtype, program string, declared *Traits) Daemon {
	for _, kind := range []Kind{Kind(subtype), Kind(program)} {
		if _, known := table()[kind]; known {
			return Daemon{kind}
		}
	}
	return Daemon{}
}

// RelayTraits returns what the relay may assume about the daemon.
func (k Kind) RelayTraits() relay.Traits { return table()[k] }

// QuickExit says that the daemon has nothing to save when it exits, so that it may be hurried.
func (k Kind) QuickExit() bool { return !k.RelayTraits().SavesAtExit() }

// WithoutSight adapts a command line to a daemon that will not find its mount in the mount table.
func WithoutSight(args []string) []string { return args }

// Environment returns defaults for every daemon's environment. They cannot wait until
// the daemon is identified, because that happens when it mounts. The mount point tells this mount
// from the machine's others.
func Environment(mountpoint string) []string {
	return []string{
		// `rclone --daemon` would look for its mount in the mount table, and kill its child for want of it.
		"RCLONE_DAEMON_WAIT=0",
		"RCLONE_PARTIAL_SUFFIX=" + partialSuffix(mountpoint),
	}
}
