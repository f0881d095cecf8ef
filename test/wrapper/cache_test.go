package wrapper_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

func put(path string, flags int, at int64, text string) error {
	file, err := harness.Open(path, unix.O_WRONLY|flags, 0o644)
	if err != nil {
		return err
	}
	if flags&unix.O_APPEND != 0 {
		_, err = file.WriteString(text)
	} else if text != "" {
		_, err = file.WriteAt([]byte(text), at)
	}
	return errors.Join(err, file.Close())
}

func TestAChangeOutlivesTheCache(t *testing.T) {
	t.Parallel()
	const old = "0123456789"
	past := time.Unix(1e9, 0)
	type path = func(string) string
	for name, c := range map[string]struct {
		change func(path) error
		want   map[string]string
		timed  string
	}{
		"truncate by path": {change: func(p path) error { return unix.Truncate(p("a"), 0) }, want: map[string]string{"a": ""}},
		"empty at open":    {change: func(p path) error { return put(p("a"), unix.O_TRUNC, 0, "") }, want: map[string]string{"a": ""}},
		"overwrite":        {change: func(p path) error { return put(p("a"), unix.O_TRUNC, 0, "new") }, want: map[string]string{"a": "new"}},
		"patch":            {change: func(p path) error { return put(p("a"), 0, 2, "xx") }, want: map[string]string{"a": "01xx456789"}},
		"append":           {change: func(p path) error { return put(p("a"), unix.O_APPEND, 0, "x") }, want: map[string]string{"a": old + "x"}},
		"replace by rename": {change: func(p path) error {
			return errors.Join(put(p("tmp"), unix.O_CREAT, 0, "new"), unix.Rename(p("tmp"), p("a")))
		}, want: map[string]string{"a": "new"}},
		"append and rename": {change: func(p path) error {
			return errors.Join(put(p("a"), unix.O_APPEND, 0, "x"), unix.Rename(p("a"), p("b")))
		}, want: map[string]string{"b": old + "x"}},
		"write and set the time": {change: func(p path) error {
			return errors.Join(put(p("b"), unix.O_CREAT, 0, "new"), os.Chtimes(p("b"), past, past))
		}, want: map[string]string{"a": old, "b": "new"}, timed: "b"},
		"new folder renamed": {change: func(p path) error {
			return errors.Join(unix.Mkdir(p("d"), 0o755), put(p("d/b"), unix.O_CREAT, 0, "new"), unix.Rename(p("d"), p("e")))
		}, want: map[string]string{"a": old, "e/b": "new"}},
		"remove and make again": {change: func(p path) error {
			return errors.Join(unix.Unlink(p("a")), put(p("a"), unix.O_CREAT, 0, "new"))
		}, want: map[string]string{"a": "new"}},
	} {
		t.Run(name, func(t *testing.T) {
			node := started(t)
			s := &scene{t: t}
			s.store = harness.NewStore(t, harness.RcloneCached("--vfs-write-back", "4s", "--daemon"), harness.Tree{"a": []byte(old)})
			s.Foreign = node.Volume("volume", s.store)
			s.must(errors.Join(s.Stage(), s.Publish(pod)))
			s.must(c.change(s.path))
			time.Sleep(1500 * time.Millisecond) // By then a cache that lasts would have ended the journal.
			killContainer(s)
			s.serving()
			s.want = harness.Tree{}
			for file, text := range c.want {
				s.want[file] = []byte(text)
				if got, err := harness.ReadFile(s.path(file)); err != nil || string(got) != text {
					t.Errorf("the mount has %q for %s, and not %q: %v (loud: %v)", got, file, text, err, s.Logged("are lost"))
				}
			}
			s.must(errors.Join(s.Unpublish(pod), s.Unstage()))
			for file, text := range c.want {
				if got, err := os.ReadFile(filepath.Join(s.store.Dir, file)); err != nil || string(got) != text {
					t.Errorf("the store has %q for %s, and not %q: %v", got, file, text, err)
				}
			}
			if info, err := os.Stat(filepath.Join(s.store.Dir, c.timed)); c.timed != "" && (err != nil || !info.ModTime().Equal(past)) {
				t.Errorf("the time is not stored: %v", err)
			}
		})
	}
}

func TestAnOverwriteBeyondTheJournalIsStoredOrLoud(t *testing.T) {
	t.Parallel()
	const size = 12 << 20
	node := rig.NewWrapped(t)
	harness.Check(t, errors.Join(os.MkdirAll(string(node.State), 0o700), unix.Mount("state", string(node.State), "tmpfs", 0, "size=2m")))
	t.Cleanup(func() { _ = unix.Unmount(string(node.State), unix.MNT_DETACH) })
	node.StartHolder()
	node.StartContainer()
	node.AwaitPlugin()
	s := &scene{t: t}
	s.store = harness.NewStore(t, harness.RcloneCached("--vfs-write-back", "20s", "--daemon"), harness.Tree{"a": harness.Noise(1, size)})
	s.Foreign = node.Volume("volume", s.store)
	s.must(errors.Join(s.Stage(), s.Publish(pod), harness.WriteFile(s.path("a"), harness.Noise(2, size))))
	time.Sleep(1500 * time.Millisecond)
	killContainer(s)
	s.serving()
	if got, err := harness.ReadFile(s.path("a")); err == nil && !bytes.Equal(got, harness.Noise(2, size)) {
		t.Errorf("the file reads without an error, and is old: %v (loud: %v)", bytes.Equal(got, harness.Noise(1, size)), s.Logged("are lost"))
	}
}

func TestARefusedDaemonDoesNotHideTheLastOnesUploads(t *testing.T) {
	node := started(t)
	s := &scene{t: t}
	s.store = harness.NewStore(t, harness.RcloneCached("--vfs-write-back", "1h"), nil)
	// While the switch is there, a daemon mounts that passes for fuse2fs, and is refused for want of an image.
	const either = `[ -e "$0" ] && exec bindfs -f -o subtype=fuse2fs / "$4"; exec "$@"`
	swap := filepath.Join(s.store.Home, "switch")
	s.store.Argv = append([]string{"sh", "-c", either, swap}, s.store.Argv...)
	s.Foreign = node.Volume("volume", s.store)
	s.must(errors.Join(s.Stage(), s.Publish(pod), harness.WriteFile(s.path("a"), []byte("text"))))
	uploads := func() []string {
		status, err := s.status()
		s.must(err)
		return status.Uploads
	}
	harness.Eventually(t, func() error {
		if len(uploads()) == 0 {
			return errors.New("no upload is listed")
		}
		return nil
	})
	s.must(os.WriteFile(swap, nil, 0o600))
	killDaemon(s)
	harness.Eventually(t, func() error {
		if !s.Logged("fuse2fs's image") {
			return errors.New("no daemon has been refused")
		}
		return nil
	})
	time.Sleep(2 * time.Second) // The status is made anew each second.
	if got := uploads(); len(got) != 1 {
		t.Errorf("the uploads are %q", got)
	}
}
