package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

const manyCallers = 16

func targetDaemons() []harness.Daemon {
	return []harness.Daemon{harness.SSHFS(), harness.Rclone(), harness.S3FS(), harness.Bindfs()}
}

func (cfg settings) streamSeed() harness.Tree {
	return harness.Tree{bigFile: harness.Noise(1, cfg.streamMiB*mib)}
}

func onOneCore(cfg settings) error {
	return pinned(func() error {
		return comparison{"One core for the application, Belay and the daemon", targetDaemons(), cfg.streamSeed(), workloads(), 1}.run(cfg)
	})
}

func withManyCallers(cfg settings) error {
	// Each caller's open would empty the cache that the others have filled.
	uncached := slices.DeleteFunc(workloads(), func(w workload) bool { return w.name == cachedReadName })
	return comparison{fmt.Sprintf("All cores, %d callers", manyCallers), targetDaemons(), cfg.streamSeed(), uncached, manyCallers}.run(cfg)
}

func withOneCaller(cfg settings) error {
	return comparison{"All cores, one caller", []harness.Daemon{harness.SSHFS()}, cfg.streamSeed(), workloads(), 1}.run(cfg)
}

func withLatency(cfg settings) error {
	return comparison{fmt.Sprintf("A store with %v of latency", storeLatency), []harness.Daemon{distantSSHFS()}, cfg.streamSeed(), workloads(), 1}.run(cfg)
}

// pinned confines all that is started during a measurement to one core.
func pinned(measure func() error) error {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	if err := confine(&one); err != nil {
		return err
	}
	return errors.Join(measure(), confine(&all))
}

// confine sets the affinity of this process and of the harness's init, whose
// children inherit it.
func confine(cpus *unix.CPUSet) error {
	for _, pid := range []int{1, os.Getpid()} {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		for _, thread := range threads {
			tid, err := strconv.Atoi(thread.Name())
			if err == nil {
				err = unix.SchedSetaffinity(tid, cpus)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
