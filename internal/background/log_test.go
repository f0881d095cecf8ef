package background

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestALongLogIsBegunAgainUnderItsWriters(t *testing.T) {
	log, err := OpenLog(t.TempDir(), "/mnt/a b")
	harness.Check(t, err)
	defer log.Close()
	for range 2 {
		_, err = log.file.Write(append(make([]byte, 2*logLimit), "end"...))
		harness.Check(t, err)
		trim(log.file, log.Path())
	}
	_, err = log.file.WriteString("next")
	now, nowErr := os.ReadFile(log.Path())
	older, olderErr := os.ReadFile(log.Path() + olderSuffix)
	harness.Check(t, errors.Join(err, nowErr, olderErr))
	if string(now) != "next" || len(older) != logLimit || !bytes.HasSuffix(older, []byte("end")) {
		t.Fatalf("the log has %d bytes, and the older one %d", len(now), len(older))
	}
}

func TestALogIsOnlyEverAPrivateFile(t *testing.T) {
	for name, plant := range map[string]func(other, path string) error{
		"a symbolic link": os.Symlink,
		"a hard link":     os.Link,
		"a pipe":          func(_, path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		dir := t.TempDir()
		other := filepath.Join(dir, "other")
		harness.Check(t, errors.Join(os.WriteFile(other, nil, 0o644), plant(other, filepath.Join(dir, logName("/mnt")))))
		if _, err := OpenLog(dir, "/mnt"); err == nil {
			t.Errorf("%s is taken for the log", name)
		}
	}
	dir := t.TempDir()
	harness.Check(t, os.WriteFile(filepath.Join(dir, logName("/mnt")), nil, 0o644))
	log, err := OpenLog(dir, "/mnt")
	harness.Check(t, err)
	defer log.Close()
	if info, err := os.Stat(log.Path()); err != nil || info.Mode() != 0o600 {
		t.Errorf("the log is %v, %v", info, err)
	}
}
