package harness_test

import (
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// A store that is read through a plain mount must show its seed, and what an earlier mount wrote.
func TestStoresKeepWhatAPlainMountWrote(t *testing.T) {
	daemons := []harness.Daemon{
		harness.Fuse2fs(), harness.FuseZip(), harness.Archivemount(), harness.Cryfs(), harness.FuseOverlayfs(),
		harness.NTFS(), harness.NTFSImage(), harness.ExFAT(), harness.SSHFSAsking(),
		harness.GocryptfsAsking(harness.ByPipe), harness.GocryptfsAsking(harness.ByStdin), harness.GocryptfsAsking(harness.ByTerminal),
	}
	if harness.Soak() {
		daemons = append(daemons, harness.CurrentRclone(), harness.CurrentRcloneCached("--vfs-write-back", "0"), harness.SeaweedFS())
	}
	if daemon, given := harness.GivenS3Daemon(); given {
		daemons = append(daemons, daemon)
	}
	served, err := harness.ServedDaemons()
	harness.Check(t, err)
	for _, daemon := range append(daemons, served...) {
		t.Run(daemon.Name, func(t *testing.T) {
			store := harness.NewStore(t, daemon, harness.Tree{"d/": nil, "d/seed": []byte("seed")})
			stored := func() error {
				return store.Holds(harness.Tree{"d/": nil, "d/seed": []byte("seed"), "d/new": []byte("new")})
			}
			harness.Check(t, store.WithPlainMount(func(dir string) error {
				if err := (harness.Tree{"d/new": []byte("new")}).Write(dir); err != nil || daemon.Name != "rclone-cached-current" {
					return err
				}
				// It uploads at the release, which the kernel sends after the close, and drops at an unmount.
				return harness.Poll(harness.Patience, stored)
			}))
			harness.Check(t, stored())
		})
	}
}
