package pool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/linux/filecopy"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

func snapshotOf(v *Volume, name string) SnapshotRequest {
	return SnapshotRequest{Name: name, Cluster: home, Copy: Copy{From: v.Handle.ID(), Pools: Set{v.pool}}}
}

func snapshot(t *testing.T, v *Volume, name string) *Snapshot {
	t.Helper()
	s, err := v.pool.Snapshot(t.Context(), snapshotOf(v, name))
	harness.Check(t, err)
	return s
}

func (r Request) from(id volume.ID, pools ...*Pool) Request {
	r.Copy = Copy{From: id, Pools: pools}
	return r
}

func contentFile(v *Volume) string {
	if v.Kind == volume.KindDir {
		return filepath.Join(v.DataPath(), "file")
	}
	return v.DataPath()
}

func put(t *testing.T, v *Volume, seed uint64, size int) {
	t.Helper()
	file, err := os.OpenFile(contentFile(v), os.O_WRONLY|os.O_CREATE, 0o600)
	harness.Check(t, err)
	harness.Check(t, errors.Join(errorOf(file.Write(harness.Noise(seed, size))), file.Close()))
}

func wantContent(t *testing.T, v *Volume, seed uint64, size int) {
	t.Helper()
	content, err := os.ReadFile(contentFile(v))
	harness.Check(t, errors.Join(err, harness.SameBytes(content[:min(size, len(content))], harness.Noise(seed, size))))
}

func eachKind(t *testing.T, test func(*testing.T, func(name string, size int64) Request)) {
	t.Run("dir", func(t *testing.T) { test(t, dir) })
	t.Run("block", func(t *testing.T) {
		test(t, func(name string, size int64) Request { return block(name, volume.Raw, size) })
	})
}

func TestCopiesNeedNeitherTheirSourceNorEachOther(t *testing.T) {
	eachKind(t, func(t *testing.T, kind func(string, int64) Request) {
		p, other, ctx := newPool(t, 32), newPool(t, 16), t.Context()
		v := create(t, p, kind("v", 2*mebibyte))
		grant := stage(t, v, "n1")
		harness.Check(t, errors.Join(v.ReplaceGroup(ctx, grant, nil, Group{GID: 2000}), v.Release(ctx, grant), errorOf(v.Detach(ctx, home, "", nobodyOff))))
		put(t, v, 1, mebibyte)
		s := snapshot(t, v, "v")
		put(t, v, 2, mebibyte)
		clone := create(t, p, kind("clone", 2*mebibyte).from(v.Handle.ID(), p))
		harness.Check(t, p.Delete(ctx, v.Handle, home))
		if again := snapshot(t, v, "v"); again.Nonce != s.Nonce || s.Size != 2*mebibyte {
			t.Errorf("%+v, and then %+v", s, again)
		}
		// Another cluster restores it, on another pool and larger.
		request := kind("restored", 4*mebibyte).from(s.Handle.ID(), other, p)
		request.Cluster = abroad
		restored := create(t, other, request)
		wantError(t, p.DeleteSnapshot(s.Handle, abroad), volume.Refused, "another cluster")
		harness.Check(t, errors.Join(p.DeleteSnapshot(s.Handle, home), p.DeleteSnapshot(s.Handle, home)))
		wantEntries(t, p, 1)
		wantContent(t, clone, 2, mebibyte)
		wantContent(t, create(t, other, request), 1, mebibyte)
		head, err := restored.Head()
		info, statErr := os.Stat(restored.DataPath())
		if err := errors.Join(err, statErr); err != nil || head.Size != 4*mebibyte || head.Group.GID != 2000 || head.Group.Walking || !info.IsDir() && info.Size() != head.Size {
			t.Errorf("%+v, %+v, %v", head, info, err)
		}
	})
}

func TestACopyIsDiscardedOnlyIfNoNodeHasHadIt(t *testing.T) {
	p := newPool(t, 16)
	v := create(t, p, dir("v", mebibyte))
	put(t, v, 1, 100)
	unused, used := create(t, p, dir("unused", mebibyte).from(v.Handle.ID(), p)), create(t, p, dir("used", mebibyte).from(v.Handle.ID(), p))
	harness.Check(t, errors.Join(used.Release(t.Context(), stage(t, used, "n1")), errorOf(used.Detach(t.Context(), home, "", nobodyOff))))
	for one, want := range map[*Volume]bool{v: false, unused: true, used: false} {
		if deleted, err := p.Discard(t.Context(), one.Handle, home); err != nil || deleted != want {
			t.Errorf("%s: %t, %v", one.Handle.Name, deleted, err)
		}
	}
}

func TestACopyThatCannotBeIsRefused(t *testing.T) {
	p, ctx := newPool(t, 64), t.Context()
	v, second := create(t, p, block("v", volume.Ext4, 17*mebibyte)), create(t, p, dir("second", mebibyte))
	id := snapshot(t, v, "s").Handle.ID()
	refused := func(request Request, class volume.Class, text string) {
		t.Helper()
		_, _, err := p.Create(ctx, request)
		wantError(t, err, class, text)
	}
	refused(dir("x", 17*mebibyte).from(id, p), volume.Invalid, "the source is a block volume with ext4")
	refused(block("x", volume.Raw, 17*mebibyte).from(id, p), volume.Invalid, "asks for a raw block volume")
	refused(block("x", volume.Ext4, 16*mebibyte).from(id, p), volume.Invalid, "ask for at least")
	refused(block("x", volume.Ext4, 17*mebibyte).from(id+"x", p), volume.Missing, "has no snapshot")
	refused(block("v", volume.Ext4, 17*mebibyte).from(id, p), volume.Conflict, "another source")
	foreign := dir("x", mebibyte).from(second.Handle.ID(), p)
	foreign.Cluster = abroad
	refused(foreign, volume.Refused, "another cluster")
	wantError(t, errorOf(p.Snapshot(ctx, snapshotOf(second, "s"))), volume.Conflict, "another volume")
	harness.Check(t, os.WriteFile(filepath.Join(filepath.Dir(v.DataPath()), "grow-1-1-1.undo"), nil, 0o600))
	wantError(t, errorOf(p.Snapshot(ctx, snapshotOf(v, "x"))), volume.Refused, "cut short")
	wantEntries(t, p, 3)
}

func TestASnapshotTakesNoRoomThatIsPromised(t *testing.T) {
	eachKind(t, func(t *testing.T, kind func(string, int64) Request) {
		p := newPool(t, 32)
		v, neighbour := create(t, p, kind("v", 8*mebibyte)), create(t, p, dir("neighbour", 18*mebibyte))
		put(t, v, 1, 8*mebibyte)
		wantError(t, errorOf(p.Snapshot(t.Context(), snapshotOf(v, "s"))), volume.Full, "cannot hold")
		wantEntries(t, p, 2)
		put(t, neighbour, 1, 18*mebibyte)
	})
	// The first measure does not go so deep.
	p := newPool(t, 32)
	v := create(t, p, dir("v", 8*mebibyte))
	create(t, p, dir("neighbour", 14*mebibyte))
	deep := filepath.Join(v.DataPath(), strings.Repeat("d/", 70))
	harness.Check(t, errors.Join(os.MkdirAll(deep, 0o700), os.WriteFile(deep+"/file", harness.Noise(1, 6*mebibyte), 0o600)))
	wantError(t, errorOf(p.Snapshot(t.Context(), snapshotOf(v, "s"))), volume.Full, "cannot hold")
	wantEntries(t, p, 2)
}

func TestAFileOfTheGreatestLengthHidesNoData(t *testing.T) {
	v := create(t, newPool(t, 8), dir("v", mebibyte))
	put(t, v, 1, 2*mebibyte)
	harness.Check(t, os.Truncate(contentFile(v), math.MaxInt64))
	if used, err := v.Used(t.Context(), mebibyte); err != nil || used != 2*mebibyte {
		t.Errorf("it uses %d bytes: %v", used, err)
	}
}

// A reflink takes its room only when its source is written again.
func TestSharedBlocksStayPromised(t *testing.T) {
	harness.Require(t, "mkfs.xfs", "lsattr")
	eachKind(t, func(t *testing.T, kind func(string, int64) Request) {
		top := t.TempDir()
		harness.Check(t, errorOf(harness.Run(harness.Command{Argv: []string{
			"sh", "-ec", `mount -t tmpfs memory "$0"; cd "$0"; truncate -s 320M image; mkfs.xfs -q image; mkdir pool; mount -o loop image pool`, top,
		}})))
		t.Cleanup(func() { _ = unix.Unmount(top, unix.MNT_DETACH) })
		_, _, err := Init(top + "/pool")
		harness.Check(t, err)
		p := New("main", top+"/pool")
		v := create(t, p, kind("v", 20*mebibyte))
		put(t, v, 1, 20*mebibyte)
		s := snapshot(t, v, "s")
		clone := create(t, p, kind("clone", 20*mebibyte).from(s.Handle.ID(), p))
		_, free, err := p.Space()
		if err != nil || s.Origin.Shared < 20*mebibyte || clone.Origin.Shared < 20*mebibyte {
			t.Fatalf("%+v, %+v, %v", s.Origin, clone.Origin, err)
		}
		_, _, err = New("main", p.Dir).Create(t.Context(), dir("rest", free-30*mebibyte))
		wantError(t, err, volume.Full, "cannot hold")
		create(t, New("main", p.Dir), dir("rest", free-45*mebibyte))
		put(t, v, 2, mebibyte)
		wantContent(t, clone, 1, 20*mebibyte)
		// Files that are there before their folder joins a project would escape its quota.
		if shown, err := harness.Run(harness.Command{Argv: []string{"lsattr", "-p", contentFile(clone)}}); clone.Kind == volume.KindDir && !strings.HasPrefix(shown.Stdout, fmt.Sprint(clone.project(), " ")) {
			t.Errorf("the copy is not in the project %d: %s, %v", clone.project(), shown.Stdout, err)
		}
	})
}

func TestACopyThatWaitsHoldsUpNoOther(t *testing.T) {
	p := newPool(t, 32)
	v, full := create(t, p, block("v", volume.Raw, mebibyte)), create(t, p, dir("full", 16*mebibyte))
	put(t, full, 1, 16*mebibyte)
	stage(t, v, "n1")
	ctx, cancel := context.WithTimeout(t.Context(), 4*roomPatience)
	ended := make(chan error)
	go func() { ended <- errorOf(p.Snapshot(ctx, snapshotOf(v, "waits"))) }()
	defer func() { cancel(); <-ended }()
	for orders := []Order(nil); len(orders) == 0; orders, _ = p.Orders("n1") {
		harness.Check(t, pause(ctx, time.Millisecond))
	}
	// This fits only once the folder has been measured again, which is made due.
	p.ledger.nextSurvey, p.ledger.nextMeasure = time.Time{}, time.Time{}
	_, _, err := p.Create(ctx, dir("fits", 8*mebibyte))
	harness.Check(t, err)
	wantError(t, errorOf(p.Snapshot(ctx, snapshotOf(full, "s"))), volume.Full, "cannot hold")
	harness.Check(t, ctx.Err())
}

func TestACopyEndsIfAnotherLeaderClearsItsDraft(t *testing.T) {
	p := newPool(t, 8)
	v := create(t, p, dir("v", mebibyte))
	put(t, v, 1, 100)
	// Each level takes a tick of the clock.
	deep := filepath.Join(v.DataPath(), strings.Repeat("d/", 20))
	harness.Check(t, errors.Join(os.MkdirAll(deep, 0o700), os.WriteFile(deep+"/file", nil, 0o600)))
	ctx, cancel := context.WithTimeout(t.Context(), folderPatience)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- errorOf(p.Snapshot(ctx, snapshotOf(v, "s"))) }()
	for parts := []string(nil); len(parts) == 0; parts, _ = filepath.Glob(filepath.Join(p.Dir, incomingDir, "*", workDir, "*")) {
		harness.Check(t, pause(ctx, time.Millisecond))
	}
	harness.Check(t, New(p.Name, p.Dir).Sweep(home))
	if err := <-ended; !errors.Is(err, os.ErrNotExist) {
		t.Fatal(err)
	}
	snapshot(t, v, "s")
}

// meddling calls meddle before the nth record that is added.
type meddling struct {
	kernelNames
	countdown *int
	meddle    func()
}

func (m meddling) link(root *os.Root, from, to string) error {
	if *m.countdown--; *m.countdown == 0 {
		m.meddle()
	}
	return m.kernelNames.link(root, from, to)
}

func TestWhatBefallsASourceDuringTheCopyIsNoticed(t *testing.T) {
	// The second record of a copy comes after all of the data has been read.
	during := func(t *testing.T, request Request, meddle func(*Volume)) (*Snapshot, error) {
		p := newPool(t, 16)
		v := create(t, p, request)
		p.names = meddling{countdown: new(2), meddle: func() { meddle(v) }}
		s, err := p.Snapshot(t.Context(), snapshotOf(v, "s"))
		if handles, _ := p.SnapshotHandles(); err != nil && len(handles) > 0 {
			t.Errorf("%v is there after %v", handles, err)
		}
		return s, err
	}
	eachKind(t, func(t *testing.T, kind func(string, int64) Request) {
		_, err := during(t, kind("v", mebibyte), func(v *Volume) { harness.Check(t, v.pool.Delete(t.Context(), v.Handle, home)) })
		wantError(t, err, volume.Missing, "deleted while")
	})
	_, err := during(t, block("v", volume.Raw, mebibyte), func(v *Volume) { harness.Check(t, v.Release(t.Context(), stage(t, v, "n1"))) })
	wantError(t, err, volume.Busy, "n1 began to use")
	s, err := during(t, dir("v", mebibyte), func(v *Volume) { harness.Check(t, v.ReplaceGroup(t.Context(), stage(t, v, "n1"), nil, Group{GID: 7})) })
	if err != nil || !s.Group.Walking {
		t.Errorf("the files may lack the group of %+v: %v", s, err)
	}

	p := newPool(t, 16)
	v := create(t, p, dir("v", mebibyte))
	s = snapshot(t, v, "s")
	from, err := Copy{From: s.Handle.ID(), Pools: Set{p}}.open(home)
	harness.Check(t, errors.Join(err, from.end(t.Context(), false), p.DeleteSnapshot(s.Handle, home)))
	snapshot(t, v, "s")
	wantError(t, from.end(t.Context(), false), volume.Missing, "deleted while")
}

// asNode waits for an order, and does what a node might.
func asNode(ctx context.Context, p *Pool, act func(Order)) {
	for pause(ctx, answerPoll/10) == nil {
		if others, _ := p.Orders("n2"); len(others) > 0 {
			return
		}
		orders, _ := p.Orders("n1")
		for _, order := range orders {
			act(order)
		}
	}
}

func copyAsNode(ctx context.Context, v *Volume, order Order) {
	_ = order.Fill(ctx, func(to *os.File, _ func()) (filecopy.Result, error) {
		image, err := v.OpenData(false)
		if err != nil {
			return filecopy.Result{}, err
		}
		defer image.Close()
		return filecopy.Result{Instant: now()}, errorOf(filecopy.File(ctx, to, image))
	})
}

// The answer may go before the order does, and then the node takes the order for a new one.
func TestALateTryOfTheNodeDoesNotSpoilItsCopy(t *testing.T) {
	p := newPool(t, 16)
	v := create(t, p, block("v", volume.Raw, mebibyte))
	stage(t, v, "n1")
	go asNode(t.Context(), p, func(order Order) {
		for tries, err := 0, error(nil); tries < 2 && err == nil; {
			err = order.Fill(t.Context(), func(to *os.File, _ func()) (filecopy.Result, error) {
				tries++
				return filecopy.Result{Instant: now()}, to.Truncate(mebibyte)
			})
		}
	})
	for range 12 {
		s, err := p.Snapshot(t.Context(), snapshotOf(v, "s"))
		harness.Check(t, err)
		harness.Check(t, p.DeleteSnapshot(s.Handle, home))
	}
}

func TestAnImageInUseIsCopiedOnlyByItsNode(t *testing.T) {
	for name, c := range map[string]struct {
		act   func(context.Context, *Volume, Order)
		class volume.Class
		text  string
	}{
		"fails": {func(ctx context.Context, _ *Volume, order Order) {
			_ = order.Fill(ctx, func(*os.File, func()) (filecopy.Result, error) { return filecopy.Result{}, errors.New("no tracing") })
		}, volume.Refused, "no tracing"},
		"lets go": {func(ctx context.Context, v *Volume, _ Order) {
			_ = v.Release(ctx, volume.Grant{Cluster: home, Node: "n1"})
		}, volume.Busy, "let go"},
		"is outrun": {func(ctx context.Context, _ *Volume, order Order) {
			_ = order.Fill(ctx, func(_ *os.File, outrun func()) (filecopy.Result, error) {
				outrun()
				<-ctx.Done()
				return filecopy.Result{}, nil
			})
		}, volume.Uncertain, "canceled"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(t, 16)
			v := create(t, p, block("v", volume.Raw, mebibyte))
			stage(t, v, "n1")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go asNode(ctx, p, func(order Order) { c.act(ctx, v, order) })
			request := snapshotOf(v, "s")
			request.Copy.Waiting = func(reason string) {
				if strings.Contains(reason, "written faster") {
					cancel()
				}
			}
			wantError(t, errorOf(p.Snapshot(ctx, request)), c.class, c.text)
			wantEntries(t, p, 1)
		})
	}
}

func copyingHelper() harness.Helper {
	return harness.Helper{Name: "copying", Run: func(args []string) error {
		return errors.Join(os.Setenv(crash.FileVariable, args[1]), copying(context.Background(), New("main", args[0]), args[2]))
	}}
}

// copying takes one step with the volume v, as the controller would.
func copying(ctx context.Context, p *Pool, step string) error {
	id, err := p.ID()
	v, openErr := p.Open(volume.Handle{Pool: p.Name, PoolID: id, Name: "v"})
	if err := errors.Join(err, openErr); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go asNode(ctx, p, func(order Order) { copyAsNode(ctx, v, order) })
	switch step {
	case "snapshot":
		return errorOf(p.Snapshot(ctx, snapshotOf(v, "s")))
	case "restore":
		_, _, err := p.Create(ctx, Request{Name: "restored", Cluster: home, Kind: v.Kind, Size: 4 * mebibyte}.from(v.Handle.Snapshot("s").ID(), p))
		return err
	}
	return p.DeleteSnapshot(v.Handle.Snapshot("s"), home)
}
