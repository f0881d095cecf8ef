package guarantees

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// The model is a folder on the local disk: the kernel's own file system says what
// each call should return, and nothing kills it. BELAY_SEED or -rapid.seed picks the
// sequences, and -rapid.checks their number.
func TestRandomOperationsAndKillsMatchTheModel(t *testing.T) {
	seed, err := harness.EnvInt("BELAY_SEED", 1)
	harness.Check(t, err)
	defaults := map[string]string{
		"rapid.seed": strconv.Itoa(seed), "rapid.checks": "25", "rapid.steps": "60",
		"rapid.nofailfile": "true", "rapid.shrinktime": "20s",
	}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		harness.Check(t, flag.Set(name, value))
	}
	for _, daemon := range []harness.Daemon{harness.Dummyfs(), scripted.Daemon()} {
		for _, plain := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/plain=%t", daemon.Name, plain), func(t *testing.T) {
				s := newScene(t, daemon, nil, harness.Options{Plain: plain, Watchdog: 10 * time.Minute})
				rapid.Check(t, func(t *rapid.T) { compareWithModel(t, s.Mount, !plain) })
			})
		}
	}
}

// side is the mount or the model, with the files that are open on it.
type side struct {
	root string
	open [3]*os.File
}

func (s *side) path(name string) string { return filepath.Join(s.root, name) }

func (s *side) closeAll() (err error) {
	for i, file := range s.open {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
		s.open[i] = nil
	}
	return err
}

// An operation returns what a caller could observe of it.
type operation func(*side) (string, error)

func (op operation) outcome(s *side) string {
	seen, err := op(s)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return unix.ErrnoName(errno)
	}
	return fmt.Sprint(seen, err)
}

func drawName(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "b", "d/a", "c", "d/b", "d", "e", "e/a", "d/e"}).Draw(t, "name")
}

func onName(do func(path string) (string, error)) func(*rapid.T) operation {
	return func(t *rapid.T) operation {
		name := drawName(t)
		return func(s *side) (string, error) { return do(s.path(name)) }
	}
}

func onTwoNames(do func(from, to string) error) func(*rapid.T) operation {
	return func(t *rapid.T) operation {
		from, to := drawName(t), drawName(t)
		return func(s *side) (string, error) { return "", do(s.path(from), s.path(to)) }
	}
}

func onFile(do func(file *os.File, offset int64, data []byte) (string, error)) func(*rapid.T) operation {
	return func(t *rapid.T) operation {
		slot, offset, size := rapid.IntRange(0, 2).Draw(t, "slot"), rapid.Int64Range(0, 20_000).Draw(t, "offset"), rapid.IntRange(1, 9000).Draw(t, "size")
		return func(s *side) (string, error) {
			if s.open[slot] == nil {
				return "", unix.EBADF
			}
			return do(s.open[slot], offset, harness.Noise(uint64(offset)<<20+uint64(size), size))
		}
	}
}

func drawOpen(t *rapid.T) operation {
	slot, name := rapid.IntRange(0, 2).Draw(t, "slot"), drawName(t)
	flags := rapid.SampledFrom([]int{
		unix.O_RDWR | unix.O_CREAT, unix.O_RDWR | unix.O_CREAT | unix.O_APPEND, unix.O_RDWR | unix.O_CREAT | unix.O_EXCL,
		unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC, unix.O_RDWR,
	}).Draw(t, "flags")
	return func(s *side) (string, error) {
		file, err := harness.Open(s.path(name), flags, 0o644)
		if old := s.open[slot]; err == nil {
			if s.open[slot] = file; old != nil {
				err = old.Close()
			}
		}
		return "", err
	}
}

func operations() map[string]func(*rapid.T) operation {
	return map[string]func(*rapid.T) operation{
		"open":   drawOpen,
		"mkdir":  onName(func(path string) (string, error) { return "", unix.Mkdir(path, 0o755) }),
		"rmdir":  onName(func(path string) (string, error) { return "", unix.Rmdir(path) }),
		"unlink": onName(func(path string) (string, error) { return "", unix.Unlink(path) }),
		"rename": onTwoNames(unix.Rename),
		"link":   onTwoNames(unix.Link),
		"cat": onName(func(path string) (string, error) {
			data, err := harness.ReadFile(path)
			return string(data), err
		}),
		"list": onName(func(path string) (string, error) {
			dir, err := harness.Open(filepath.Dir(path), unix.O_RDONLY|unix.O_DIRECTORY, 0)
			if err != nil {
				return "", err
			}
			names, err := dir.Readdirnames(0)
			slices.Sort(names)
			return fmt.Sprint(names), errors.Join(err, dir.Close())
		}),
		"write": onFile(func(file *os.File, _ int64, data []byte) (string, error) {
			n, err := file.Write(data)
			return strconv.Itoa(n), err
		}),
		"seek": onFile(func(file *os.File, offset int64, _ []byte) (string, error) {
			at, err := file.Seek(offset, io.SeekStart)
			return strconv.FormatInt(at, 10), err
		}),
		"read": onFile(func(file *os.File, _ int64, _ []byte) (string, error) {
			data, err := reread(file)
			return string(data), err
		}),
		"truncate": onFile(func(file *os.File, size int64, _ []byte) (string, error) { return "", file.Truncate(size) }),
		"fsync":    onFile(func(file *os.File, _ int64, _ []byte) (string, error) { return "", file.Sync() }),
		"fstat": onFile(func(file *os.File, _ int64, _ []byte) (string, error) {
			var st unix.Stat_t
			err := unix.Fstat(fd(file), &st)
			return fmt.Sprint(st.Size, " bytes"), err
		}),
	}
}

func compareWithModel(t *rapid.T, m *harness.Mount, kills bool) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	modelRoot, err := harness.Scratch()
	must(err)
	name := filepath.Base(modelRoot)
	model, mounted := &side{root: modelRoot}, &side{root: m.Path(name)}
	for _, s := range []*side{model, mounted} {
		must(files("a", "first", "d/a", "second").Write(s.root))
		for slot, name := range []string{"a", "d/a"} {
			s.open[slot], err = harness.Open(s.path(name), unix.O_RDWR, 0)
			must(err)
		}
		t.Cleanup(func() { _ = s.closeAll() })
	}
	actions := map[string]func(*rapid.T){}
	for title, draw := range operations() {
		actions[title] = func(t *rapid.T) {
			op := draw(t)
			if err := harness.SameBytes([]byte(op.outcome(mounted)), []byte(op.outcome(model))); err != nil {
				t.Fatalf("%s departs from the model: %v", title, err)
			}
		}
	}
	if kills {
		// The kill lands a moment later, among the next operations.
		landed := make(chan struct{}, 1)
		t.Cleanup(func() { landed <- struct{}{} })
		actions["kill"] = func(t *rapid.T) {
			role := rapid.SampledFrom(harness.Roles()).Draw(t, "role")
			delay := time.Duration(rapid.IntRange(0, 1000).Draw(t, "microseconds")) * time.Microsecond
			landed <- struct{}{}
			status, err := m.Await(harness.Status.Whole)
			time.AfterFunc(delay, func() { status.Kill(role); <-landed })
			must(err)
		}
	}
	t.Repeat(actions)
	must(errors.Join(model.closeAll(), mounted.closeAll()))
	want, err := harness.ReadTree(model.root)
	must(err)
	for _, root := range []string{mounted.root, m.Store.Path(name)} {
		must(harness.Poll(harness.Patience, func() error {
			got, err := harness.ReadTree(root)
			return errors.Join(err, got.Match(want))
		}))
	}
}
