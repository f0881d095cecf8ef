package nodeplugin

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/kind/block"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

// database commits as fast as it can. Commit n writes n to a page that follows from n, and then to page 0,
// each durably. So what a power cut leaves is the first so many commits, and perhaps half of the next.
type database struct {
	pages     int
	committed atomic.Uint64
}

func (d *database) page(commit uint64) int {
	return 1 + rand.New(rand.NewPCG(commit, 1)).IntN(d.pages-1)
}

// start returns once there are commits. They go on until the test ends.
func (d *database) start(s *subject) {
	s.t.Helper()
	file, err := harness.Open(s.file(s.dir), unix.O_WRONLY|unix.O_CREAT|unix.O_DIRECT|unix.O_DSYNC, 0o644)
	s.must(err)
	memory, err := unix.Mmap(-1, 0, d.pages*blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	s.must(err)
	_, err = file.Write(memory)
	s.must(err)
	ctx, cancel := context.WithCancel(s.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for commit := uint64(1); ctx.Err() == nil; commit++ {
			copy(memory, pageOf(commit))
			for _, page := range []int{d.page(commit), 0} {
				if _, err := file.WriteAt(memory[:blockSize], int64(page)*blockSize); err != nil {
					s.t.Error(err)
					return
				}
			}
			d.committed.Store(commit)
		}
	})
	stop := sync.OnceFunc(func() {
		cancel()
		writing.Wait()
		s.must(errors.Join(file.Close(), unix.Munmap(memory)))
	})
	s.t.Cleanup(stop)
	s.await("there are commits", func() bool { return d.committed.Load() > 10 })
}

func pageOf(commit uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, commit), blockSize/8)
}

// check wants at least so many commits in a copy.
func (d *database) check(path string, least uint64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content := make([]byte, d.pages*blockSize)
	if _, err := io.ReadFull(file, content); err != nil {
		return err
	}
	pages, last := slices.Collect(slices.Chunk(content, blockSize)), binary.LittleEndian.Uint64(content)
	want := make([]uint64, d.pages)
	for commit := uint64(1); commit <= last; commit++ {
		want[0], want[d.page(commit)] = commit, commit
	}
	for page, found := range pages {
		if !bytes.Equal(found, pageOf(want[page])) && (page != d.page(last+1) || !bytes.Equal(found, pageOf(last+1))) {
			return fmt.Errorf("the copy is torn: after %d commits, page %d has %d and not %d", last, page, binary.LittleEndian.Uint64(found), want[page])
		}
	}
	if last < least {
		return fmt.Errorf("the copy has %d commits, and %d were acknowledged before it was asked for", last, least)
	}
	return nil
}

func (s *subject) snapshot(name string) (*pool.Snapshot, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Minute)
	defer cancel()
	return s.pool.Snapshot(ctx, pool.SnapshotRequest{Name: name, Cluster: rig.Cluster, Copy: pool.Copy{From: s.ID, Pools: pool.Set{s.pool}}})
}

// beside makes a volume from a source, and gives it to a pod on the same node.
func (s *subject) beside(from volume.ID, size int64) *subject {
	s.t.Helper()
	stored, _, err := s.pool.Create(s.t.Context(), pool.Request{
		Name: "pvc-" + pool.NewUUID().String(), Cluster: rig.Cluster, Kind: s.kind, Filesystem: s.filesystem, Size: size,
		Copy: pool.Copy{From: from, Pools: pool.Set{s.pool}},
	})
	s.must(err)
	other := &subject{scene: &scene{t: s.t, Volume: s.Attach(stored, volume.Exclusive)}, variety: s.variety, pool: s.pool}
	other.dir = other.Use()
	return other
}

// sized is a subject with a volume of at least 64 MiB, on a pool with a file system of its own.
func sized(t *testing.T, v variety, poolType string, mebibytes int) (*subject, int64) {
	t.Helper()
	on, err := poolOn(t, fmt.Sprintf(`truncate -s %dM "$1"; mkfs.%s -q "$1"; mount -o loop "$1" "$2"`, 4*mebibytes+2000, poolType))
	harness.Check(t, err)
	size := v.filesystem.ImageSize(int64(mebibytes) << 20)
	stored := rig.ProvisionSized(t, on, v.kind, v.filesystem, size)
	s := &subject{scene: &scene{t: t, Volume: rig.NewNode(t, on).Attach(stored, volume.Exclusive)}, variety: v, pool: on}
	s.dir = s.Use()
	return s, size
}

// A pool on XFS has reflinks, and one on ext4 has none.
func TestABusyDatabaseGetsItsSnapshotAsAfterACrash(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		variety
		poolType string
	}{{rawKind, "ext4"}, {ext4Kind, "ext4"}, {xfsKind, "xfs"}, {xfsKind, "ext4"}, {ext4Kind, "xfs"}, {rawKind, "xfs"}} {
		t.Run(c.name+" on "+c.poolType, func(t *testing.T) {
			rounds, mebibytes := 1, 32
			if harness.Soak() {
				rounds, mebibytes = 5, 256
			} else if i > 2 {
				harness.SoakOnly(t)
			}
			t.Parallel()
			s, size := sized(t, c.variety, c.poolType, mebibytes)
			d := &database{pages: mebibytes << 19 / blockSize}
			d.start(s)
			for round := range rounds {
				if !s.Raw {
					s.must(os.WriteFile(s.dir+"/unsynced", fmt.Append(nil, round), 0o600))
				}
				least, began := d.committed.Load(), time.Now()
				made, err := s.snapshot(fmt.Sprint("snapshot-", round))
				s.must(err)
				t.Logf("took %s, with %d commits meanwhile", time.Since(began), d.committed.Load()-least)
				if made.Origin.Shared > 0 != (c.poolType == "xfs") {
					t.Errorf("it shares %d bytes", made.Origin.Shared)
				}
				restored := s.beside(made.Handle.ID(), size+128<<20)
				s.must(d.check(restored.file(restored.dir), least))
				if total, err := restored.Size(restored.dir); err != nil || total < size+32<<20 {
					t.Errorf("it has not grown to its claim: %d bytes, %v", total, err)
				}
				if text, err := os.ReadFile(restored.dir + "/unsynced"); !s.Raw && string(text) != fmt.Sprint(round) {
					t.Errorf("what was written just before is %q: %v", text, err)
				}
				s.must(errors.Join(restored.Leave(), restored.Detach(false), s.pool.DeleteSnapshot(made.Handle, rig.Cluster)))
				if c.variety == ext4Kind {
					s.run("e2fsck", "-fn", restored.image())
				}
				s.must(s.pool.Delete(t.Context(), restored.Stored.Handle, rig.Cluster))
			}
		})
	}
}

func TestACrashOfThePluginDuringACopyHoldsUpNoWrite(t *testing.T) {
	t.Parallel()
	s, size := sized(t, ext4Kind, "ext4", 32)
	d := &database{pages: 1024}
	d.start(s)
	s.CrashAt(block.PointCopying)
	var made *pool.Snapshot
	done := make(chan error, 1)
	go func() {
		var err error
		made, err = s.snapshot("snapshot")
		done <- err
	}()
	s.await("the plugin has crashed", s.Crashed)
	least := d.committed.Load()
	s.await("commits go on", func() bool { return d.committed.Load() > least+10 })
	s.RestartPlugin()
	s.must(<-done)
	restored := s.beside(made.Handle.ID(), size)
	s.must(errors.Join(d.check(restored.file(restored.dir), least), restored.Leave()))
}

func TestACloneNeedsNoWalkForItsGroup(t *testing.T) {
	forEach(t, []variety{dirKind, ext4Kind}, func(s *subject) {
		pod := app("app", 2000, 1000)
		s.start(pod, 0)
		stored, _, err := s.pool.Create(s.t.Context(), pool.Request{
			Name: "pvc-" + pool.NewUUID().String(), Cluster: rig.Cluster, Kind: s.kind, Filesystem: s.filesystem, Size: s.filesystem.ImageSize(1),
			Copy: pool.Copy{From: s.ID, Pools: pool.Set{s.pool}},
		})
		s.must(err)
		clone := &subject{scene: &scene{t: s.t, Volume: s.Attach(stored, volume.Exclusive)}, variety: s.variety, pool: s.pool}
		s.must(errors.Join(clone.Stage(), clone.PublishFor(pod)))
		clone.requireAccess(pod)
		clone.requireWalks(0)
	})
}
