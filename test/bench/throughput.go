package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func throughput(cfg settings) error { return compare(cfg, "Throughput") }

func pinnedThroughput(cfg settings) error {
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
	return errors.Join(compare(cfg, "Throughput with the application, Belay and the daemon on one core"), confine(&all))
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

func compare(cfg settings, title string) error {
	heading(title, fmt.Sprintf("Medians of %d interleaved rounds. Streams are %d MiB. CPU is Belay's processes, as a share of one core.", cfg.rounds, cfg.streamMiB),
		"Daemon", "Workload", "Plain", "Kept", "Kept/plain", "Range", "Belay's CPU")
	seed := harness.Tree{bigFile: harness.Noise(1, cfg.streamMiB*mib)}
	return cfg.eachDaemon([]harness.Daemon{harness.SSHFS(), harness.Rclone(), harness.Bindfs()}, func(daemon harness.Daemon) error {
		return withMount(daemon, seed, true, func(plain *harness.Mount) error {
			return withMount(daemon, seed, false, func(kept *harness.Mount) error {
				// The seeds would otherwise be written back during the first rounds.
				err := withFile(kept.Store.Home, unix.O_RDONLY, func(dir *os.File) error { return unix.Syncfs(int(dir.Fd())) })
				if err != nil {
					return err
				}
				own, err := belayProcesses(kept)
				if err != nil {
					return err
				}
				for _, w := range workloads() {
					if !slices.ContainsFunc(strings.Split(cfg.workloads, ","), func(word string) bool { return strings.Contains(w.name, word) }) {
						continue
					}
					if err := compareOne(cfg, daemon, w, [2]*harness.Mount{plain, kept}, own); err != nil {
						return fmt.Errorf("%s: %w", w.name, err)
					}
				}
				return nil
			})
		})
	})
}

func compareOne(cfg settings, daemon harness.Daemon, w workload, mounts [2]*harness.Mount, own processes) error {
	const plain, kept = 0, 1
	var rates, shares [2][]float64
	var ratios []float64
	// The first run pays for memory that later ones reuse, so it does not count.
	for _, m := range mounts {
		if _, _, err := measure(cfg, w, m, own); err != nil {
			return err
		}
	}
	for round := range cfg.rounds {
		// The mounts take turns to go first.
		for _, side := range []int{round % 2, 1 - round%2} {
			rate, share, err := measure(cfg, w, mounts[side], own)
			if err != nil {
				return err
			}
			rates[side], shares[side] = append(rates[side], rate), append(shares[side], share)
		}
		ratios = append(ratios, rates[kept][round]/rates[plain][round])
	}
	fmt.Printf("| %s | %s | %.0f %s | %.0f %[4]s | %.2[6]f | %.2f–%.2f | %.0f%% |\n", daemon.Name, w.name,
		median(rates[plain]), w.unit, median(rates[kept]), median(ratios), slices.Min(ratios), slices.Max(ratios), 100*median(shares[kept]))
	return nil
}

// measure returns a workload's units per second, and the share of a core that own used.
func measure(cfg settings, w workload, m *harness.Mount, own processes) (rate, share float64, err error) {
	dir, err := os.MkdirTemp(m.Dir, "trial")
	if err != nil {
		return 0, 0, err
	}
	err = w.run(trial{settings: cfg, dir: dir, big: m.Path(bigFile), timed: func(work func() (int, error)) error {
		cpuBefore, beforeErr := own.cpu()
		start := time.Now()
		units, err := work()
		elapsed := time.Since(start).Seconds()
		cpuAfter, afterErr := own.cpu()
		rate, share = float64(units)/elapsed, (cpuAfter-cpuBefore).Seconds()/elapsed
		return errors.Join(err, beforeErr, afterErr)
	}})
	if err != nil {
		return 0, 0, err
	}
	// A file whose release is still on its way keeps the folder for a moment.
	return rate, share, harness.Poll(harness.Patience, func() error { return os.RemoveAll(dir) })
}
