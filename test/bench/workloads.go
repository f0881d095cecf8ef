package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

const (
	page           = 4096
	bigFile        = "big"
	cachedReadName = "Cached read"
	cachedSize     = 16 * mib
)

// trial is one caller's run of one workload on one mount.
type trial struct {
	settings
	// top is the mount point, and dir an empty folder in it.
	top, dir string
	// from is where this caller's streamMiB begin in the big file, which was in the store already.
	from int64
	// timed runs the measured part, which returns how many units it did.
	timed func(func() (int, error)) error
}

type workload struct {
	name, unit string
	run        func(trial) error
}

func workloads() []workload {
	return []workload{
		{"Stream read", "MiB", streamRead}, {"Stream write", "MiB", streamWrite},
		{"Create", "op", create}, {"Write 4 KiB", "op", smallWrite}, {"Stat", "op", stat},
		{"Unlink", "op", unlink}, {"Random read 4 KiB", "op", randomRead},
		{cachedReadName, "MiB", cachedRead}, {"Create, write, stat, unlink", "files", lifeOfAFile},
	}
}

func (t trial) big() string { return filepath.Join(t.top, bigFile) }

func (t trial) path(i int) string { return filepath.Join(t.dir, fmt.Sprint(i)) }

// repeat calls op until the window ends.
func (t trial) repeat(op func(i int) error) (int, error) {
	n := 0
	for end := time.Now().Add(t.window); n == 0 || time.Now().Before(end); n++ {
		if err := op(n); err != nil {
			return n, err
		}
	}
	return n, nil
}

func (t trial) timeRepeats(op func(i int) error) error {
	return t.timed(func() (int, error) { return t.repeat(op) })
}

// withColdFile opens the big file with none of it in the mount's page cache.
func (t trial) withColdFile(use func(*os.File) error) error {
	return withFile(t.big(), unix.O_RDONLY, func(file *os.File) error {
		if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
			return err
		}
		return use(file)
	})
}

func streamRead(t trial) error {
	buf := make([]byte, mib)
	return t.withColdFile(func(file *os.File) error {
		return t.timed(func() (int, error) {
			for i := range t.streamMiB {
				if _, err := file.ReadAt(buf, t.from+int64(i)*mib); err != nil {
					return 0, err
				}
			}
			return t.streamMiB, nil
		})
	})
}

func streamWrite(t trial) error {
	data := harness.Noise(1, mib)
	return t.timed(func() (int, error) {
		return t.streamMiB, withFile(t.path(0), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) (err error) {
			for i := 0; i < t.streamMiB && err == nil; i++ {
				_, err = file.Write(data)
			}
			return err
		})
	})
}

func (t trial) touch(i int) error {
	return withFile(t.path(i), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(*os.File) error { return nil })
}

func create(t trial) error { return t.timeRepeats(t.touch) }

func smallWrite(t trial) error {
	data := harness.Noise(1, page)
	return t.timed(func() (n int, err error) {
		err = withFile(t.path(0), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) error {
			n, err = t.repeat(func(int) error { _, err := file.Write(data); return err })
			return err
		})
		return n, err
	})
}

// askDaemon is a stat that the kernel may not answer from its cache.
func askDaemon(path string) error {
	return unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
}

func stat(t trial) error { return t.timeRepeats(func(int) error { return askDaemon(t.big()) }) }

func unlink(t trial) error {
	n, err := t.repeat(t.touch)
	if err != nil {
		return err
	}
	return t.timed(func() (int, error) {
		for i := range n {
			if err := unix.Unlink(t.path(i)); err != nil {
				return 0, err
			}
		}
		return n, nil
	})
}

// randomRead turns read-ahead off, and reads no page twice while others are unread.
func randomRead(t trial) error {
	buf, order := make([]byte, page), rand.New(rand.NewPCG(1, 1)).Perm(t.streamMiB*mib/page)
	return t.withColdFile(func(file *os.File) error {
		if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM); err != nil {
			return err
		}
		return t.timeRepeats(func(i int) error {
			if i > 0 && i%len(order) == 0 {
				if err := unix.Fadvise(int(file.Fd()), t.from, int64(t.streamMiB)*mib, unix.FADV_DONTNEED); err != nil {
					return err
				}
			}
			_, err := file.ReadAt(buf, t.from+int64(order[i%len(order)])*page)
			return err
		})
	})
}

func cachedRead(t trial) error {
	buf, span := make([]byte, mib), min(cachedSize/mib, t.streamMiB)
	return withFile(t.big(), unix.O_RDONLY, func(file *os.File) error {
		read := func(i int) error { _, err := file.ReadAt(buf, int64(i%span)*mib); return err }
		for i := range span {
			if err := read(i); err != nil {
				return err
			}
		}
		return t.timeRepeats(read)
	})
}

func lifeOfAFile(t trial) error {
	data := harness.Noise(1, page)
	return t.timeRepeats(func(i int) error {
		return errors.Join(harness.WriteFile(t.path(i), data), askDaemon(t.path(i)), unix.Unlink(t.path(i)))
	})
}
