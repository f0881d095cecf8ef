package workload

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// watcher collects a run's log, and lets a test act between two of its steps.
type watcher struct {
	log   strings.Builder
	after func(line string)
}

func (w *watcher) Write(line []byte) (int, error) {
	if w.after != nil {
		w.after(string(line))
	}
	return w.log.Write(line)
}

func (w *watcher) run(ctx context.Context, cfg Config) error {
	cfg.ReadInterval = time.Millisecond
	cfg.Log = slog.New(slog.NewTextHandler(w, nil))
	return Run(ctx, cfg)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileWith(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func expectContent(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the file holds %q (%v), want %q", got, err, want)
	}
}

func TestReaderOutlivesAnUnlinkOnlyWithTheFileKeptOpen(t *testing.T) {
	for name, c := range map[string]struct {
		cfg            Config
		reads, failing int
	}{
		"kept open":     {Config{KeepOpen: true}, 3, 0},
		"reopened":      {Config{}, 1, 2},
		"exit on error": {Config{ExitOnError: true}, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.cfg.File, c.cfg.Count = fileWith(t, []byte("hello\x1b\n")), 3
			w := watcher{after: func(string) { os.Remove(c.cfg.File) }}
			if err := w.run(t.Context(), c.cfg); errors.Is(err, fs.ErrNotExist) != (c.failing > 0) {
				t.Errorf("the run returned %v", err)
			}
			log := w.log.String()
			if strings.Count(log, `bytes=7 content="hello\x1b\n"`) != c.reads || strings.Count(log, "read failed") != c.failing {
				t.Errorf("want %d reads and %d failures in:\n%s", c.reads, c.failing, log)
			}
		})
	}
}

func TestWriterContinuesItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, cfg := range []Config{{}, {KeepOpen: true}, {Fsync: true}} {
		cfg.File, cfg.Write, cfg.Count = path, true, 2
		must(t, new(watcher).run(t.Context(), cfg))
	}
	expectContent(t, path, records(1, 2, 3, 4, 5, 6))
}

func TestWriterReportsALossOnce(t *testing.T) {
	path := fileWith(t, nil)
	w := watcher{after: func(line string) {
		if strings.Contains(line, "record=3 ") {
			must(t, os.Truncate(path, RecordSize))
		}
	}}
	err := w.run(t.Context(), Config{File: path, Write: true, KeepOpen: true, Count: 20})
	if err == nil || err.Error() != "damaged records: 2 lost (2-3)" {
		t.Errorf("the run returned %v", err)
	}
}

func TestWriterFindsALossFromBeforeItStarted(t *testing.T) {
	path := fileWith(t, records(1, 3))
	err := new(watcher).run(t.Context(), Config{File: path, Write: true, ExitOnError: true})
	if err == nil || !strings.Contains(err.Error(), "1 lost (2)") {
		t.Errorf("the run returned %v", err)
	}
	expectContent(t, path, records(1, 3))
}

func TestAFailedWriteIsNotALoss(t *testing.T) {
	path := fileWith(t, nil)
	folder := filepath.Dir(path)
	writer, err := NewWriter(path, WriterOptions{})
	must(t, err)
	_, err = writer.Append()
	must(t, err)
	must(t, os.Rename(folder, folder+".away"))
	if _, err := writer.Append(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the write without a folder returned %v", err)
	}
	must(t, os.Rename(folder+".away", folder))
	_, err = writer.Append()
	must(t, err)

	resumed, err := NewWriter(path, WriterOptions{})
	must(t, err)
	for _, w := range []*Writer{writer, resumed} {
		verdict, err := w.Verify()
		must(t, errors.Join(err, verdict.Err()))
		if got := w.Acknowledged().String(); got != "1, 3" {
			t.Errorf("acknowledged are %s, want 1, 3", got)
		}
	}
}

func TestWriterLeavesAForeignFileAlone(t *testing.T) {
	for content, want := range map[string]string{
		"root:x:0:0\n":          "holds no workload records",
		"belay/v2 something\n":  "version",
		string(records(maxSeq)): "every record number",
	} {
		path := fileWith(t, []byte(content))
		err := new(watcher).run(t.Context(), Config{File: path, Write: true})
		if !errors.Is(err, ErrForeign) || !strings.Contains(err.Error(), want) {
			t.Errorf("on %q the run returned %v", content, err)
		}
		expectContent(t, path, []byte(content))
	}
}

func TestAnInterruptedWriterVerifiesBeforeItEnds(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	var w watcher
	must(t, w.run(ctx, Config{File: fileWith(t, nil), Write: true, KeepOpen: true, WriteInterval: time.Hour}))
	if log := w.log.String(); !strings.Contains(log, "msg=verified records=1 ") {
		t.Errorf("no verification in:\n%s", log)
	}
}
