package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func growingWorkloads() []workload {
	return []workload{
		{"Hard links of one file, made and removed", "links", manyLinks}, {"Files in one folder, made, listed and removed", "files", manyNames},
		{"Open files, written and closed", "files", manyOpenFiles}, {"Scattered writes to one file", "writes", scatteredWrites},
	}
}

func growth(cfg settings) error {
	heading("Growth", "Belay's CPU for each item, on one core. A cost that grows with its job alone has the ratio 1.",
		"Daemon", "Job", fmt.Sprint(cfg.items/10, " items"), fmt.Sprint(cfg.items, " items"), "Ratio")
	return pinned(func() error {
		return cfg.eachDaemon([]harness.Daemon{harness.Gocryptfs(), harness.FuseOverlayfs(), harness.Bindfs()}, func(daemon harness.Daemon) error {
			for _, w := range growingWorkloads() {
				if !cfg.wants(w.name) {
					continue
				}
				if err := withMount(daemon, nil, false, func(m *harness.Mount) error { return growthRow(cfg, daemon.Name, w, m) }); err != nil {
					return fmt.Errorf("%s: %w", w.name, err)
				}
			}
			return nil
		})
	})
}

func growthRow(cfg settings, daemon string, w workload, m *harness.Mount) error {
	own, err := belayProcesses(m)
	if err != nil {
		return err
	}
	kept, tenth := side{Mount: m, belay: own}, cfg
	tenth.items /= 10
	small, smallErr := kept.measure(tenth, w, 1)
	large, largeErr := kept.measure(cfg, w, 1)
	if err := errors.Join(smallErr, largeErr); err != nil {
		return err
	}
	fmt.Printf("| %s | %s | %.0f µs | %.0f µs | %.1f |\n", daemon, w.name, small.belayCPU, large.belayCPU, large.belayCPU/small.belayCPU)
	return nil
}

// timeSteps does each step for every item, and then the next step.
func (t trial) timeSteps(steps ...func(i int) error) error {
	return t.timed(func() (int, error) {
		for _, step := range steps {
			for i := range t.items {
				if err := step(i); err != nil {
					return 0, err
				}
			}
		}
		return t.items, nil
	})
}

func (t trial) remove(i int) error { return unix.Unlink(t.path(i)) }

func manyLinks(t trial) error {
	if err := t.touch(-1); err != nil {
		return err
	}
	return t.timeSteps(func(i int) error { return unix.Link(t.path(-1), t.path(i)) }, t.remove)
}

func manyNames(t trial) error {
	return t.timeSteps(t.touch, func(i int) (err error) {
		if i == 0 {
			_, err = os.ReadDir(t.dir)
		}
		return errors.Join(err, t.remove(i))
	})
}

func manyOpenFiles(t trial) error {
	files := make([]*os.File, t.items)
	return t.timeSteps(
		func(i int) (err error) {
			files[i], err = harness.Open(t.path(i), unix.O_WRONLY|unix.O_CREAT, 0o644)
			return err
		},
		func(i int) error { _, err := files[i].WriteString("a line\n"); return err },
		func(i int) error { return files[i].Close() },
	)
}

func scatteredWrites(t trial) error {
	data, order := harness.Noise(1, page), rand.New(rand.NewPCG(1, 1)).Perm(t.items)
	return withFile(t.path(0), unix.O_RDWR|unix.O_CREAT, func(file *os.File) error {
		return t.timeSteps(func(i int) error { _, err := file.WriteAt(data, int64(order[i])*page); return err })
	})
}
