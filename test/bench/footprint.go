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
)

func idleCost(cfg settings) error {
	const span = 3 * time.Second
	heading("An idle mount", "All of Belay's processes, after one file has been written and read.",
		"Daemon", "Processes", "Memory (PSS)", fmt.Sprintf("CPU in %v", span))
	return cfg.eachDaemon([]harness.Daemon{harness.SSHFS(), harness.Rclone(), harness.Bindfs()}, func(daemon harness.Daemon) error {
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
			time.Sleep(settling)
			before, beforeErr := own.cpu()
			time.Sleep(span)
			after, afterErr := own.cpu()
			memory, err := own.memory()
			if err = errors.Join(err, beforeErr, afterErr); err != nil {
				return err
			}
			fmt.Printf("| %s | %d | %s | %.2f ms |\n", daemon.Name, len(own), inMiB(memory), (after-before).Seconds()*1000)
			return nil
		})
	})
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
