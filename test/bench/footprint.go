package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

const (
	fewFiles = 100
	// Belay gives memory back a second after its start, and a second after the last request.
	settling = 3 * time.Second
	// idleSpan is as long as the slowest of its timers.
	idleSpan = 15 * time.Second
)

func idleCost(cfg settings) error {
	heading("Idle mounts", fmt.Sprintf("All of Belay's processes for %d mounts, over %v, after one file has been written and read on each.", cfg.mounts, idleSpan),
		"Daemon", "Processes", "Memory (PSS) for each mount", "Share of a core for all", "Context switches a second for each mount")
	return cfg.eachDaemon([]harness.Daemon{harness.SSHFS()}, func(daemon harness.Daemon) error {
		return addIdleMounts(cfg, daemon, cfg.mounts, nil)
	})
}

// addIdleMounts makes more mounts, and then measures their processes and the given ones.
func addIdleMounts(cfg settings, daemon harness.Daemon, more int, all processes) error {
	if more == 0 {
		return measureIdle(cfg, daemon.Name, all)
	}
	return withMount(daemon, nil, false, func(m *harness.Mount) error {
		if daemon.Writes != harness.NoWrites {
			if err := harness.WriteFile(m.Path("file"), harness.Noise(1, mib)); err != nil {
				return err
			}
		}
		_, readErr := harness.ReadTree(m.Dir)
		own, err := belayProcesses(m)
		if err = errors.Join(err, readErr); err != nil {
			return err
		}
		return addIdleMounts(cfg, daemon, more-1, append(all, own...))
	})
}

func measureIdle(cfg settings, daemon string, own processes) error {
	time.Sleep(settling)
	before, beforeErr := own.cpu()
	switchesBefore := own.switches()
	time.Sleep(idleSpan)
	switches := own.switches() - switchesBefore
	after, afterErr := own.cpu()
	memory, err := own.memory()
	if err = errors.Join(err, beforeErr, afterErr); err != nil {
		return err
	}
	fmt.Printf("| %s | %d | %s | %.2f%% | %.1f |\n", daemon, len(own), inMiB(memory/int64(cfg.mounts)),
		100*(after-before).Seconds()/idleSpan.Seconds(), float64(switches)/idleSpan.Seconds()/float64(cfg.mounts))
	return nil
}

// cachedFiles gives each size a mount of its own, because a killed relay's successor
// has not yet grown its heap.
func cachedFiles(cfg settings) error {
	heading("Cached files",
		fmt.Sprintf("A synthetic daemon, with 16-byte names in folders of %d. The pause is the median of %d relay kills, less the daemon's start.", folderSize, cfg.kills),
		"Files", "Memory (PSS)", "Growth per file", "Pause after a relay kill")
	for _, count := range []int{fewFiles, cfg.files / 10, cfg.files} {
		if err := withMount(syntheticDaemon(), nil, false, func(m *harness.Mount) error { return cacheFiles(cfg, m, count) }); err != nil {
			return err
		}
	}
	return nil
}

func cacheFiles(cfg settings, m *harness.Mount, count int) error {
	time.Sleep(settling)
	empty, err := belayMemory(m)
	if err != nil {
		return err
	}
	for i := range count {
		if err := unix.Stat(m.Path(syntheticPath(i)), new(unix.Stat_t)); err != nil {
			return err
		}
	}
	full, memoryErr := belayMemory(m)
	status, err := m.Status()
	if err = errors.Join(err, memoryErr); err != nil {
		return err
	}
	if status.Nodes < count {
		return fmt.Errorf("the kernel kept only %d of %d files; free some memory or lower -files", status.Nodes, count)
	}
	var pauses []float64
	for range cfg.kills {
		p, err := timePause(m, harness.RoleRelay, func() error { return askDaemon(m.Path(syntheticPath(count - 1))) })
		if err != nil {
			return err
		}
		pauses = append(pauses, p.seen-p.daemonStart)
	}
	growth := "too few to tell"
	if count > fewFiles {
		growth = fmt.Sprintf("%d bytes", (full-empty)/int64(count))
	}
	fmt.Printf("| %d | %s | %s | %.1f ms |\n", count, inMiB(full), growth, median(pauses))
	return nil
}

func longWrite(cfg settings) error {
	const memoryBound = 64 * mib
	heading("One long write", "To one open file, with the default bounds, on sshfs. Peaks are sampled every 32 MiB.",
		"Written", "Peak journal in memory", "Peak spill", "Peak memory (PSS)", "Always protected")
	return withMount(harness.SSHFS(), nil, false, func(m *harness.Mount) error {
		own, err := belayProcesses(m)
		if err != nil {
			return err
		}
		return withFile(m.Path("long"), unix.O_WRONLY|unix.O_CREAT, func(file *os.File) error {
			var inMemory, spilled, memory int64
			protected := true
			data := harness.Noise(1, mib)
			for written := 1; written <= cfg.journalMiB; written++ {
				if _, err := file.Write(data); err != nil {
					return err
				}
				if written%32 != 0 && written != cfg.journalMiB {
					continue
				}
				now, memoryErr := own.memory()
				status, err := m.Status()
				if err = errors.Join(err, memoryErr); err != nil {
					return err
				}
				for _, file := range status.Files {
					protected = protected && file.Protection == harness.Protected
				}
				inMemory, spilled, memory = max(inMemory, status.JournalMemoryBytes), max(spilled, status.JournalSpillBytes), max(memory, now)
			}
			fmt.Printf("| %d MiB | %s | %s | %s | %t |\n", cfg.journalMiB, inMiB(inMemory), inMiB(spilled), inMiB(memory), protected)
			if inMemory > memoryBound {
				return errors.New("the journal outgrew its bounds")
			}
			return nil
		})
	})
}
