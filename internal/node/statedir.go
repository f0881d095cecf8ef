package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/volume"
)

// claimStateDir makes the state folder this process's, for as long as it lives.
func claimStateDir(ctx context.Context, dir volume.StateDir, log *slog.Logger) error {
	// What lies below is open to the users of mount pods, and must not be to those of the node.
	if err := errors.Join(os.MkdirAll(dir.Volumes(), 0o700), unix.Chmod(dir.Volumes(), 0o700)); err != nil {
		return fmt.Errorf("prepare the state folder (see --state-dir): %w", err)
	}
	fd, err := unix.Open(dir.Lock(), unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("open %s: %w", dir.Lock(), err)
	}
	for told := false; ; told = true {
		if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil {
			break
		}
		if !told {
			log.Info("waiting for the last node plugin to exit")
		}
		pause(ctx, 50*time.Millisecond)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", dir.Lock(), err)
	}
	if err := installSelf(dir.Binary()); err != nil {
		// A full disk must not keep the plugin from holding the mounts that run.
		log.Error("cannot copy this program for the daemons' containers; they get an earlier copy, or do not start", "error", err)
	}
	return nil
}

// installSelf replaces the file in one step. Running containers keep the one that they have.
func installSelf(path string) error {
	const self = "/proc/self/exe"
	if sameBytes(self, path) {
		return nil
	}
	source, err := os.Open(self)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	_, err = io.Copy(draft, source)
	if err := errors.Join(err, draft.Chmod(0o555), draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), path)
}

const comparedAtOnce = 256 << 10

// sameBytes is false if a file cannot be read. The mounts have no holder meanwhile, and a
// checksum would take seconds on a processor without instructions for it.
func sameBytes(one, other string) bool {
	var files [2]*os.File
	for i, path := range []string{one, other} {
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		defer file.Close()
		files[i] = file
	}
	a, b := make([]byte, comparedAtOnce), make([]byte, comparedAtOnce)
	for {
		n, err := io.ReadFull(files[0], a)
		m, otherErr := io.ReadFull(files[1], b)
		if !bytes.Equal(a[:n], b[:m]) || !errors.Is(err, otherErr) {
			return false
		}
		if err != nil {
			return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		}
	}
}
