package try

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/safepath"
)

// Each measurement ends at its size, or after measureTime on a slow store.
const (
	measureTime   = 2 * time.Second
	largeFileMiB  = 16
	smallFiles    = 200
	smallFileSize = 4096
)

// repeat calls do up to limit times, and returns how often it did.
func repeat(ctx context.Context, limit int, do func(n int) error) (count int, err error) {
	for began := time.Now(); count < limit && err == nil && time.Since(began) < measureTime; count++ {
		err = errors.Join(do(count), ctx.Err())
	}
	return count, err
}

// measure works in a new folder, and removes it.
func measure(ctx context.Context, dir string) (Speed, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return Speed{}, err
	}
	chunk := make([]byte, 1<<20)
	rand.Read(chunk)
	var speed Speed
	var written int
	began := time.Now()
	err := withFile(filepath.Join(dir, "large"), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) (err error) {
		written, err = repeat(ctx, largeFileMiB, func(int) error {
			_, err := file.Write(chunk)
			return err
		})
		return err
	})
	speed.WriteMiBPerSecond = float64(written) / time.Since(began).Seconds()
	if err == nil {
		began = time.Now()
		written, err = repeat(ctx, smallFiles, func(n int) error { return writeFile(filepath.Join(dir, strconv.Itoa(n)), chunk[:smallFileSize]) })
		speed.FilesPerSecond = float64(written) / time.Since(began).Seconds()
	}
	if err != nil {
		return speed, fmt.Errorf("measure the mount: %w", err)
	}
	// A daemon may not have let go of the last file yet. What stays goes with the trial's folder.
	_ = safepath.RemoveTree(filepath.Dir(dir), filepath.Base(dir))
	return speed, nil
}
