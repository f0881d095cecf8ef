package nodeplugin

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

const claimSize = 4 << 20

func dirVolume(t *testing.T, on *pool.Pool) *pool.Volume {
	t.Helper()
	stored, _, err := on.Create(t.Context(), pool.Request{Name: "pvc-" + pool.NewUUID().String(), Cluster: rig.Cluster, Kind: volume.KindDir, Size: claimSize})
	harness.Check(t, err)
	return stored
}

func dirSubject(t *testing.T, on *pool.Pool, stored *pool.Volume) *subject {
	t.Helper()
	s := &subject{scene: &scene{t: t, Volume: rig.NewNode(t, on).Attach(stored, volume.Exclusive)}, variety: dirKind, pool: on}
	s.dir = s.Target("app")
	return s
}

// poolOn makes a pool on a file system of its own. It returns the error of mount(8).
func poolOn(t *testing.T, script string) (*pool.Pool, error) {
	t.Helper()
	home, err := harness.Scratch()
	dir := filepath.Join(home, "pool")
	harness.Check(t, errors.Join(err, os.Mkdir(dir, 0o755)))
	if result, err := harness.Run(harness.Command{Argv: []string{"sh", "-ec", script, "sh", filepath.Join(home, "image"), dir}}); err != nil {
		return nil, errors.Join(err, errors.New(result.Stderr))
	}
	t.Cleanup(func() { harness.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return rig.NewPool(t, "main", dir), nil
}

func poolWithoutQuotas(t *testing.T) *pool.Pool {
	t.Helper()
	on, err := poolOn(t, `mount -t tmpfs -o size=64m pool "$2"`)
	harness.Check(t, err)
	return on
}

func fill(dir, name string, size int) error {
	return harness.WriteFile(filepath.Join(dir, name), make([]byte, size))
}

func (s *subject) awaitStopped(dir string) {
	s.t.Helper()
	s.await("writes fail with EROFS", func() bool { return errors.Is(fill(dir, fmt.Sprint("more-", pool.NewUUID()), 32<<10), unix.EROFS) })
}

func (s *subject) grow(size int64) {
	s.t.Helper()
	_, err := s.Stored.Grow(s.t.Context(), rig.Cluster, size)
	s.must(err)
}

// hack/vm-test.sh has a kernel with quotas. On one without, the volume must still be held near its size.
func TestDirVolumeIsHeldToItsSizeOnAPoolThatAsksForProjectQuotas(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{"xfs": "mkfs.xfs -q", "ext4": "mkfs.ext4 -q -O quota,project"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			on, err := poolOn(t, `truncate -s 320M "$1"; `+format+` "$1"; mount -o loop,prjquota "$1" "$2"`)
			if err != nil {
				t.Log("this kernel has no project quotas:", err)
				on, err = poolOn(t, `truncate -s 320M "$1"; mkfs.`+name+` -q "$1"; mount -o loop "$1" "$2"`)
				harness.Check(t, err)
				s := dirSubject(t, on, dirVolume(t, on))
				s.must(fill(s.Use(), "most", claimSize))
				s.awaitStopped(s.dir)
				return
			}
			dirSubject(t, on, dirVolume(t, on)).meetsItsQuota()
		})
	}
}

func (s *subject) meetsItsQuota() {
	shown := func() int64 {
		var stat unix.Statfs_t
		s.must(unix.Statfs(s.dir, &stat))
		return int64(stat.Blocks) * stat.Bsize
	}
	// ext4 lets CAP_SYS_RESOURCE past a quota, and containers lack that.
	write := func(mebibytes int) error {
		_, err := harness.Run(harness.Command{Argv: []string{
			"setpriv", "--bounding-set=-sys_resource", "dd", "if=/dev/zero", "bs=1M", "conv=fsync", fmt.Sprint("count=", mebibytes), "of=" + s.dir + "/folder/file",
		}})
		return err
	}
	s.must(os.Mkdir(s.Use()+"/folder", 0o755))
	if err := write(6); err == nil || shown() != claimSize {
		s.t.Fatalf("a write beyond the size gives %v, and df shows %d bytes", err, shown())
	}
	if used, err := s.Stored.Used(s.t.Context(), claimSize); err != nil || used < claimSize/2 || used > claimSize {
		s.t.Errorf("it is said to hold %d bytes: %v", used, err)
	}
	s.grow(2 * claimSize)
	s.await("df shows the new size", func() bool { return shown() == 2*claimSize })
	s.must(errors.Join(write(6), s.Leave()))
	s.grow(3 * claimSize)
	if s.Use(); shown() != 3*claimSize || s.Logged("VolumeFull") {
		s.t.Errorf("df shows %d bytes after a growth while it was not mounted", shown())
	}
	// A folder with files gets no project, since its links could then not be renamed.
	filled := dirVolume(s.t, s.pool)
	s.must(errors.Join(os.Symlink("target", filled.DataPath()+"/link"), fill(filled.DataPath(), "large", 2*claimSize)))
	other := dirSubject(s.t, s.pool, filled)
	s.must(os.Rename(other.Use()+"/link", other.dir+"/moved"))
	other.awaitStopped(other.dir)
}

func TestDirVolumeWithoutAQuotaIsStoppedAndItsNeighbourIsNot(t *testing.T) {
	t.Parallel()
	on := poolWithoutQuotas(t)
	s := dirSubject(t, on, dirVolume(t, on))
	neighbour := s.Attach(dirVolume(t, on), volume.Exclusive)
	s.must(errors.Join(fill(neighbour.Use(), "file", claimSize/2), s.put(s.Use(), 1), fill(s.dir, "most", claimSize)))
	s.awaitStopped(s.dir)
	s.await("an Event names it", func() bool { return s.Logged("reason=VolumeFull volume=" + string(s.ID)) })
	s.must(errors.Join(s.holds(s.dir, 1), fill(neighbour.Target("app"), "another", claimSize/4)))

	s.RestartPlugin()
	s.staysSo("it is read-only", func() bool { return errors.Is(fill(s.dir, "file", 0), unix.EROFS) })
	next := s.Target("next")
	s.must(errors.Join(s.Publish(next, false), fill(next, "small", 10)))
	s.staysSo("a new pod may make room", func() bool { return fill(next, "small", 10) == nil })
	s.grow(8 * claimSize)
	s.await("the first pod's target is writable again", func() bool { return fill(s.dir, "small", 10) == nil })
	s.must(errors.Join(s.Unpublish(next), s.Leave()))
	s.leftNothing()
}

func TestUnboundedVolumeOverItsSizeWorksUntilItsPoolIsNearlyFull(t *testing.T) {
	t.Parallel()
	on := poolWithoutQuotas(t)
	stored := dirVolume(t, on)
	spec := filepath.Join(filepath.Dir(stored.DataPath()), "volume.json")
	text, err := os.ReadFile(spec)
	harness.Check(t, errors.Join(err, os.WriteFile(spec, bytes.Replace(text, []byte(`,"bounded":true`), nil, 1), 0o644), fill(stored.DataPath(), "old", 4*claimSize)))
	s := dirSubject(t, on, stored)
	s.Use()
	s.await("an Event names it", func() bool { return s.Logged("VolumeOverSize") })
	s.must(fill(s.dir, "new", 2*claimSize))
	s.staysSo("it is writable", func() bool { return s.put(s.dir, 1) == nil })
	s.must(fill(s.dir, "too-much", 34<<20))
	s.awaitStopped(s.dir)
}

// unifiedCgroups returns where the machine has cgroup v2.
func unifiedCgroups(t *testing.T) string {
	t.Helper()
	for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if unix.Access(root+"/cgroup.subtree_control", unix.W_OK) == nil {
			return root
		}
	}
	harness.Skip(t, "needs cgroup v2")
	return ""
}

func TestOverflowStopsItsPodsContainersAndNoOtherProcess(t *testing.T) {
	t.Parallel()
	root, on := unifiedCgroups(t), poolWithoutQuotas(t)
	s, app := dirSubject(t, on, dirVolume(t, on)), rig.App{Name: "belay-test-" + pool.NewUUID().String()}
	s.ShowCgroups(root)
	s.must(errors.Join(s.Stage(), s.PublishFor(app)))
	s.dir = s.Target(app.Name)
	// contain returns the volume as a new container has it, and its cgroup.
	contain := func(pod, name, script string) (dir, group string) {
		group = filepath.Join(root, "pod"+pod, name)
		s.must(os.MkdirAll(group, 0o755))
		t.Cleanup(func() {
			s.await("the cgroup is removed", func() bool { return os.Remove(group) == nil })
			_ = os.Remove(filepath.Dir(group)) // It goes with the last.
		})
		note := filepath.Join(filepath.Dir(s.dir), name)
		s.Unshare(`echo $$ >`+group+`/cgroup.procs; mount --bind "$1" "$2/dir"; echo "/proc/$$/root$2/dir" >`+note+`; `+script, s.dir)
		text, err := os.ReadFile(note)
		s.must(err)
		return strings.TrimSpace(string(text)), group
	}
	runs := func(group string) bool { pids, _ := os.ReadFile(group + "/cgroup.procs"); return len(pids) > 0 }
	const holdsAFile = `exec 3>>"$2/dir/log"`
	_, writer := contain(app.Name, "writer", holdsAFile)
	dir, reader := contain(app.Name, "reader", "true")
	foreignDir, foreign := contain(app.Name+"-other", "foreign", holdsAFile)

	s.must(fill(foreignDir, "most", claimSize))
	s.await("the writer is killed", func() bool {
		return fill(foreignDir, fmt.Sprint("more-", pool.NewUUID()), 32<<10) == nil && !runs(writer)
	})
	s.await("the reader's mount is read-only", func() bool { return errors.Is(unix.Access(dir, unix.W_OK), unix.EROFS) })
	if !runs(reader) || !runs(foreign) {
		t.Error("a container was killed that is another pod's, or had no file open for writing")
	}
}
