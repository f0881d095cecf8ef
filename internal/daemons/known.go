package daemons

// The kinds that code refers to. Any other needs only its row.
const (
	Unknown   Kind = ""
	Blobfuse2 Kind = "blobfuse2"
	Dummyfs   Kind = "belay-dummyfs"
	Fuse2fs   Kind = "fuse2fs"
	Rclone    Kind = "rclone"
)

// known has a row for each daemon. One that needs code has its row's content in a file of its name.
func known() map[Kind]plugin {
	yes := new(true)
	// It has an archive or a vault to itself, and stores it for certain only at its exit.
	archive := plugin{traits: Traits{Durable: AtExit, SoleClient: yes}}
	return map[Kind]plugin{
		"archivemount": archive,
		"bindfs":       {traits: Traits{Durable: AtOnce, QuickExit: yes, StableInodes: yes}},
		Blobfuse2:      blobfuse2(),
		"cryfs":        archive,
		Dummyfs:        {traits: Traits{Durable: AtFsync, QuickExit: yes, StableInodes: yes, StoresWholeFiles: yes}},
		Fuse2fs:        fuse2fs(),
		"fuse-zip":     archive,
		// It encrypts each 4 KiB as one block.
		"gocryptfs": {traits: Traits{Durable: AtFsync, QuickExit: yes, StableInodes: yes, BlockSize: new(uint32(4096))}},
		// Its inode numbers are the store's only with use_ino, which the relay finds out.
		"mergerfs": {traits: Traits{Durable: AtOnce, QuickExit: yes}},
		Rclone:     rclone(),
		"s3fs":     {traits: Traits{Durable: AtFsync, QuickExit: yes, StoresWholeFiles: yes}},
		"sshfs":    {traits: Traits{Durable: AtFsync, QuickExit: yes, Disconnects: yes}},
	}
}

// MountHelpers names the programs that known daemons run in place of fusermount.
func MountHelpers() []string { return []string{"mergerfs-fusermount"} }
