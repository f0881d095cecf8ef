package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

const (
	home, abroad volume.Cluster = "home", "abroad"
	mebibyte                    = 1 << 20
)

func TestMain(m *testing.M) {
	os.Exit(harness.Isolate(harness.Config{NoBinary: true, Helpers: []harness.Helper{lifeHelper(), copyingHelper()}}, m.Run))
}

// newPool makes a pool on a filesystem of its own.
func newPool(t testing.TB, mebibytes int) *Pool {
	t.Helper()
	harness.Require(t)
	dir := t.TempDir()
	harness.Check(t, unix.Mount("pool", dir, "tmpfs", 0, fmt.Sprintf("size=%dm,nr_inodes=5000", mebibytes)))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	_, _, err := Init(dir)
	harness.Check(t, err)
	return New("main", dir)
}

func dir(name string, size int64) Request {
	return Request{Name: name, Cluster: home, Kind: volume.KindDir, Size: size}
}

func block(name string, filesystem volume.Filesystem, size int64) Request {
	return Request{Name: name, Cluster: home, Kind: volume.KindBlock, Filesystem: filesystem, Size: size}
}

func create(t testing.TB, p *Pool, request Request) *Volume {
	t.Helper()
	v, _, err := p.Create(t.Context(), request)
	harness.Check(t, err)
	return v
}

func stage(t *testing.T, v *Volume, node string) volume.Grant {
	t.Helper()
	grant, err := v.Attach(t.Context(), home, node, volume.Exclusive)
	harness.Check(t, err)
	_, err = v.Stage(t.Context(), grant)
	harness.Check(t, err)
	return grant
}

func nobodyOff(context.Context, string) (bool, error) { return false, nil }

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, class volume.Class, text string) {
	t.Helper()
	if err == nil || volume.ClassOf(err) != class || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v of class %d, want %q of class %d", err, volume.ClassOf(err), text, class)
	}
}

// wantEntries counts all that the pool's folders hold, but for the ballast.
func wantEntries(t *testing.T, p *Pool, want int) {
	t.Helper()
	if found, err := filepath.Glob(filepath.Join(p.Dir, "[^b]*", "*")); err != nil || len(found) != want {
		t.Fatalf("the pool holds %q, want %d entries: %v", found, want, err)
	}
}

func lifeHelper() harness.Helper {
	return harness.Helper{Name: "life", Run: func(args []string) error {
		if err := os.Setenv(crash.FileVariable, args[1]); err != nil {
			return err
		}
		return live(context.Background(), New("main", args[0]), args[2])
	}}
}

// live takes one step of a volume's life, as the controller would.
func live(ctx context.Context, p *Pool, step string) error {
	if step == "create" {
		request := block("v", volume.Ext4, 16*mebibyte)
		request.Claim = "tenant/claim"
		_, _, err := p.Create(ctx, request)
		return err
	}
	id, err := p.ID()
	handle := volume.Handle{Pool: p.Name, PoolID: id, Name: "v"}
	if step == "delete" {
		return errors.Join(err, p.Delete(ctx, handle, home))
	}
	v, err := p.Open(handle)
	switch {
	case err != nil:
		return err
	case step == "attach":
		return errorOf(v.Attach(ctx, home, "n1", volume.Exclusive))
	case step == "expand":
		return errorOf(v.Grow(ctx, home, 24*mebibyte))
	}
	return errorOf(v.Detach(ctx, home, "n1", nobodyOff))
}
