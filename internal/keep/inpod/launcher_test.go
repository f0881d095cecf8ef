package inpod

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/daemons"
)

func TestUploadsAreKnownThoughTheirNoteCannotBeWritten(t *testing.T) {
	l, queue := &launcher{LauncherConfig: LauncherConfig{LauncherDir: t.TempDir()}}, daemons.Queue{Folder: t.TempDir()}
	// A folder in the draft's place fails the write, as a full disk does.
	if err := errors.Join(
		os.MkdirAll(filepath.Join(l.LauncherDir, queueName+".new", "in-the-way"), 0o700),
		os.WriteFile(filepath.Join(queue.Folder, "report"), []byte(`{"Dirty":true}`), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	if l.StoreQueue(queue) == nil {
		t.Fatal("the note was written")
	}
	// The attempt gave that folder a file's mode, with which only root could remove it.
	if err := os.Chmod(filepath.Join(l.LauncherDir, queueName+".new"), 0o700); err != nil {
		t.Fatal(err)
	}
	if got := l.describeUploads(); !strings.Contains(got, "report is not uploaded") {
		t.Fatalf("an unstage is told %q, and must wait for the file", got)
	}
}
