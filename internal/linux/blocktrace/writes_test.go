package blocktrace

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Isolate(harness.Config{NoBinary: true}, m.Run)) }

func extents(b Blocks, longest int64) (all []Extent) {
	b.Extents(longest, func(e Extent) { all = append(all, e) })
	return all
}

func TestBlocksAreThoseThatWereTouched(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const blocks, longest = 300, 7 * BlockSize
		set, want, got := Blocks{}, make([]bool, blocks), make([]bool, blocks)
		for range rapid.IntRange(0, 6).Draw(t, "count") {
			first := rapid.Int64Range(0, blocks*8-1).Draw(t, "first")
			end := rapid.Int64Range(first+1, blocks*8).Draw(t, "end")
			set.Add(Extent{first * sectorSize, end * sectorSize})
			for sector := first; sector < end; sector++ {
				want[sector/8] = true
			}
		}
		for _, e := range extents(set, longest) {
			for at := e.Start; at < e.End; at += BlockSize {
				got[at/BlockSize] = !got[at/BlockSize] && e.End-e.Start <= longest
			}
		}
		if !slices.Equal(got, want) {
			t.Fatal(got, want)
		}
	})
}

// followed returns a new loop device, open for direct I/O, and an aligned block to write.
func followed(t *testing.T) (*Writes, *os.File, []byte) {
	t.Helper()
	harness.Require(t, "losetup")
	result, err := harness.Run(harness.Command{Argv: []string{"sh", "-ec", `truncate -s 1M "$0"; losetup --find --show "$0"`, filepath.Join(t.TempDir(), "image")}})
	harness.Check(t, err)
	device, err := os.OpenFile(strings.TrimSpace(result.Stdout), os.O_RDWR|unix.O_DIRECT, 0)
	harness.Check(t, err)
	var stat unix.Stat_t
	t.Cleanup(func() {
		harness.Check(t, errors.Join(unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0), device.Close()))
	})
	block, err := unix.Mmap(-1, 0, BlockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	harness.Check(t, errors.Join(err, unix.Fstat(int(device.Fd()), &stat)))
	w, err := Follow(stat.Rdev)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		harness.Skip(t, "this kernel has no tracepoints")
	}
	harness.Check(t, err)
	t.Cleanup(w.Close)
	return w, device, block
}

func errorOf(_ int, err error) error { return err }

func TestWritesAndDiscardsAreSeenAndReadsAreNot(t *testing.T) {
	w, device, block := followed(t)
	harness.Check(t, errors.Join(errorOf(device.WriteAt(block[:512], 5*BlockSize+512)), errorOf(device.ReadAt(block, 0)), device.Sync(),
		unix.Fallocate(int(device.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 70*BlockSize, 2*BlockSize)))
	want, whole := []Extent{{5 * BlockSize, 6 * BlockSize}, {70 * BlockSize, 72 * BlockSize}}, Extent{0, 1 << 20}
	disturbed := w.Disturbed(whole)
	written, err := w.Mark()
	if err := errors.Join(err, w.Check()); err != nil || !slices.Equal(extents(written, 1<<20), want) || !slices.Equal(extents(disturbed, 1<<20), want) || len(w.Disturbed(whole)) > 0 {
		t.Fatal(err, written, disturbed)
	}
}

func TestAMissedWriteIsNeverSilent(t *testing.T) {
	t.Run("hidden", func(t *testing.T) {
		w, device, block := followed(t)
		for _, r := range w.rings {
			for _, fd := range r.events {
				harness.Check(t, unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0))
			}
		}
		if harness.Check(t, errorOf(device.WriteAt(block, 0))); !errors.Is(w.Check(), ErrMissed) {
			t.Fatal("the check passes")
		}
	})
	t.Run("overflow", func(t *testing.T) {
		w, device, block := followed(t)
		w.mu.Lock()
		for !slices.ContainsFunc(w.rings, func(r *ring) bool { return r.control().Data_head > r.control().Data_size-largestRecord }) {
			harness.Check(t, errorOf(device.WriteAt(block, 0)))
		}
		w.mu.Unlock()
		if _, err := w.Mark(); !errors.Is(err, ErrMissed) {
			t.Fatal(err)
		}
	})
}
