package dir

import (
	"testing"

	"github.com/belay-storage/belay/internal/linux/mount"
)

func TestFolderIsKnownByItsPlaceInThePool(t *testing.T) {
	for m, want := range map[mount.Mount]bool{
		{Root: "/srv/pool/volumes/v/data"}:                                       true,
		{Root: "/volumes/v/data/sub"}:                                            true,
		{Root: "/volumes/v/data//deleted"}:                                       true,
		{Root: "/", Type: "nfs4", Source: "server:/export/volumes/v/data"}:       true,
		{Root: "/", Type: "nfs4", Source: "server:/export"}:                      false,
		{Root: "/volumes/v2/data"}:                                               false,
		{Root: "/volumes/v/database"}:                                            false,
		{Root: "/volumes/other/data/volumes/v/data"}:                             false,
		{Root: "/volumes/v/data", Path: "/k/pods/1/volume-subpaths/other/app/0"}: false,
	} {
		if got := (Folder{Name: "v"}).Owns(m); got != want {
			t.Errorf("%+v: got %v", m, got)
		}
	}
}

func TestOnlyAContainerOfTheGivenPodsIsInThem(t *testing.T) {
	for cgroup, want := range map[string]bool{
		"0::/kubepods/burstable/pod12-ab/c1": true,
		"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice/cri-containerd-c1.scope": true,
		"0::/kubepods/burstable/pod12-ab":     false,
		"0::/kubepods/burstable/pod12-abc/c1": false,
		"0::/system.slice/kubelet.service":    false,
	} {
		if got := inPod(cgroup, []string{"12-ab"}); got != want {
			t.Errorf("%s: %v", cgroup, got)
		}
	}
}
