package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// pause is what one kill cost, in milliseconds.
type pause struct{ seen, daemonStart float64 }

// timePause kills a process and times the first call that must wait for its successor.
func timePause(m *harness.Mount, role harness.Role, call func() error) (pause, error) {
	before, err := m.Await(harness.Status.Whole)
	if err != nil {
		return pause{}, err
	}
	// Let the last start finish its business, and the status command exit.
	time.Sleep(150 * time.Millisecond)
	start := time.Now()
	if !before.Kill(role) {
		return pause{}, fmt.Errorf("the %s had died already", role)
	}
	// A process can answer once more between the signal and its death.
	for dead := false; !dead; {
		dead = !harness.Alive(before.PID(role))
		if err := call(); err != nil {
			return pause{}, err
		}
	}
	seen := time.Since(start)
	after, err := m.AwaitRecovery(before)
	return pause{seen: seen.Seconds() * 1000, daemonStart: after.LastDaemonStartMs}, err
}

func daemonPauses(cfg settings) error {
	heading("Pause after a daemon kill",
		fmt.Sprintf("From SIGKILL to the return of the application's next call, over %d kills, with 2 MiB unflushed where the daemon takes writes.", cfg.kills),
		"Daemon", "Median", "Longest", "Median of the daemon's start")
	return cfg.eachDaemon(harness.Daemons(), func(daemon harness.Daemon) error {
		return withMount(daemon, harness.Tree{"seed": nil}, false, func(m *harness.Mount) error {
			var seen, starts []float64
			for i := range cfg.kills {
				p, err := pauseWithUnflushed(m, daemon, m.Path(fmt.Sprint(i)))
				if err != nil {
					return err
				}
				seen, starts = append(seen, p.seen), append(starts, p.daemonStart)
			}
			fmt.Printf("| %s | %.0f ms | %.0f ms | %.0f ms |\n", daemon.Name, median(seen), slices.Max(seen), median(starts))
			return nil
		})
	})
}

func pauseWithUnflushed(m *harness.Mount, daemon harness.Daemon, path string) (p pause, err error) {
	if daemon.Writes == harness.NoWrites {
		return timePause(m, harness.RoleDaemon, func() error { return askDaemon(m.Path("seed")) })
	}
	err = withFile(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) error {
		if _, err := file.Write(harness.Noise(1, 2*mib)); err != nil {
			return err
		}
		p, err = timePause(m, harness.RoleDaemon, func() error { _, err := file.WriteString("."); return err })
		return err
	})
	return p, err
}

func openFilePauses(cfg settings) error {
	heading("Pause with many open files",
		fmt.Sprintf("From SIGKILL of the daemon to the return of a call on the file that was opened last, less the daemon's start. Medians of %d kills.", cfg.kills),
		"Daemon", fmt.Sprint(cfg.items/10, " open files"), fmt.Sprint(cfg.items, " open files"))
	seed := harness.Tree{}
	for i := range cfg.items {
		seed[syntheticPath(i)] = nil
	}
	return cfg.eachDaemon([]harness.Daemon{harness.SSHFS(), harness.Bindfs()}, func(daemon harness.Daemon) error {
		return withMount(daemon, seed, false, func(m *harness.Mount) error {
			few, fewErr := pauseWithOpenFiles(cfg, m, cfg.items/10)
			many, manyErr := pauseWithOpenFiles(cfg, m, cfg.items)
			if err := errors.Join(fewErr, manyErr); err != nil {
				return err
			}
			fmt.Printf("| %s | %.0f ms | %.0f ms |\n", daemon.Name, few, many)
			return nil
		})
	})
}

func pauseWithOpenFiles(cfg settings, m *harness.Mount, count int) (float64, error) {
	for i := range count {
		file, err := harness.Open(m.Path(syntheticPath(i)), unix.O_RDONLY, 0)
		if err != nil {
			return 0, err
		}
		defer file.Close()
	}
	var pauses []float64
	for range cfg.kills {
		p, err := timePause(m, harness.RoleDaemon, func() error { return askDaemon(m.Path(syntheticPath(count - 1))) })
		// A change to a folder returns once all files are open again.
		if err = errors.Join(err, os.Chmod(m.Dir, 0o755)); err != nil {
			return 0, err
		}
		pauses = append(pauses, p.seen-p.daemonStart)
	}
	return median(pauses), nil
}
