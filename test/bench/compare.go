package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// comparison is a table of workloads, each on a plain mount and on a kept one.
type comparison struct {
	title     string
	daemons   []harness.Daemon
	seed      harness.Tree
	workloads []workload
	callers   int
}

// side is one of the two mounts, with the processes that serve it.
type side struct {
	*harness.Mount
	daemon, belay processes
}

// result is that of one run. All but the rate are for each unit of work, and the times are in µs.
type result struct{ rate, cpu, belayCPU, switches float64 }

func (c comparison) run(cfg settings) error {
	heading(c.title, fmt.Sprintf("Medians of %d interleaved rounds. Streams are %d MiB. CPU is that of the application, Belay and the daemon together, "+
		"for each unit of work, and so are Belay's own CPU and its context switches.", cfg.rounds, cfg.streamMiB),
		"Daemon", "Workload", "Plain", "Kept/plain", "Range", "CPU, plain", "CPU, kept/plain", "Belay's CPU", "Belay's switches")
	return cfg.eachDaemon(c.daemons, func(daemon harness.Daemon) error {
		return withMount(daemon, c.seed, true, func(plain *harness.Mount) error {
			return withMount(daemon, c.seed, false, func(kept *harness.Mount) error { return c.runOn(cfg, daemon.Name, plain, kept) })
		})
	})
}

func (c comparison) runOn(cfg settings, daemon string, plain, kept *harness.Mount) error {
	// The seeds would otherwise be written back during the first rounds.
	syncErr := withFile(kept.Store.Home, unix.O_RDONLY, func(dir *os.File) error { return unix.Syncfs(int(dir.Fd())) })
	own, ownErr := belayProcesses(kept)
	status, err := kept.Status()
	if err = errors.Join(err, syncErr, ownErr); err != nil {
		return err
	}
	sides := [2]side{{plain, processes{plain.Foreground.PID}, nil}, {kept, processes{status.DaemonPID}, own}}
	for _, w := range c.workloads {
		if !cfg.wants(w.name) {
			continue
		}
		if err := c.row(cfg, daemon, w, sides); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

func (c comparison) row(cfg settings, daemon string, w workload, sides [2]side) error {
	const plain, kept = 0, 1
	rounds := make([][2]result, 1+cfg.rounds)
	for i := range rounds {
		// The mounts take turns to go first.
		for _, turn := range []int{i % 2, 1 - i%2} {
			var err error
			if rounds[i][turn], err = sides[turn].measure(cfg, w, c.callers); err != nil {
				return err
			}
		}
	}
	column := func(pick func([2]result) float64) (values []float64) {
		// The first round pays for memory that later ones reuse, so it does not count.
		for _, round := range rounds[1:] {
			values = append(values, pick(round))
		}
		return values
	}
	ratios := column(func(r [2]result) float64 { return r[kept].rate / r[plain].rate })
	fmt.Printf("| %s | %s | %.0f %s/s | %.2f | %.2f–%.2f | %.1f µs | %.2f | %.1f µs | %.1f |\n", daemon, w.name,
		median(column(func(r [2]result) float64 { return r[plain].rate })), w.unit, median(ratios), slices.Min(ratios), slices.Max(ratios),
		median(column(func(r [2]result) float64 { return r[plain].cpu })),
		median(column(func(r [2]result) float64 { return r[kept].cpu / r[plain].cpu })),
		median(column(func(r [2]result) float64 { return r[kept].belayCPU })),
		median(column(func(r [2]result) float64 { return r[kept].switches })))
	return nil
}

// reading is what has been used up to a moment.
type reading struct {
	at            time.Time
	cpu, belayCPU time.Duration
	switches      int64
}

func (s side) read() (reading, error) {
	application, applicationErr := ownCPU()
	daemon, daemonErr := s.daemon.cpu()
	belay, belayErr := s.belay.cpu()
	return reading{at: time.Now(), cpu: application + daemon + belay, belayCPU: belay}, errors.Join(applicationErr, daemonErr, belayErr)
}

// stopwatch times callers together, from when all are ready until the last is done.
type stopwatch struct {
	side        side
	callers     int
	mu          sync.Mutex
	ready, done int
	started     chan struct{}
	ended       chan struct{}
	start, end  reading
	units       int
}

func (w *stopwatch) time(work func() (int, error)) error {
	var startErr, endErr error
	w.mu.Lock()
	if w.ready++; w.ready == w.callers {
		switches := w.side.belay.switches() // Counting them is slow, so it is done outside the readings.
		w.start, startErr = w.side.read()
		w.start.switches = switches
		close(w.started)
	}
	w.mu.Unlock()
	<-w.started
	units, err := work()
	w.mu.Lock()
	if w.units, w.done = w.units+units, w.done+1; w.done == w.callers {
		w.end, endErr = w.side.read()
		w.end.switches = w.side.belay.switches()
		close(w.ended)
	}
	w.mu.Unlock()
	<-w.ended
	return errors.Join(err, startErr, endErr)
}

func (w *stopwatch) result() result {
	units := float64(w.units)
	return result{
		rate:     units / w.end.at.Sub(w.start.at).Seconds(),
		cpu:      float64((w.end.cpu - w.start.cpu).Microseconds()) / units,
		belayCPU: float64((w.end.belayCPU - w.start.belayCPU).Microseconds()) / units,
		switches: float64(w.end.switches-w.start.switches) / units,
	}
}

// measure runs a workload once for each caller, all at the same time.
func (s side) measure(cfg settings, w workload, callers int) (result, error) {
	watch := &stopwatch{side: s, callers: callers, started: make(chan struct{}), ended: make(chan struct{})}
	dirs := make([]string, callers)
	for i := range dirs {
		var err error
		if dirs[i], err = os.MkdirTemp(s.Dir, "trial"); err != nil {
			return result{}, err
		}
	}
	cfg.streamMiB /= callers
	var group errgroup.Group
	for i, dir := range dirs {
		group.Go(func() error {
			timed := false
			err := w.run(trial{settings: cfg, top: s.Dir, dir: dir, from: int64(i * cfg.streamMiB * mib), timed: func(work func() (int, error)) error {
				timed = true
				return watch.time(work)
			}})
			if !timed { // The others wait for this one.
				err = errors.Join(err, watch.time(func() (int, error) { return 0, nil }))
			}
			return err
		})
	}
	err := group.Wait()
	for _, dir := range dirs {
		// A file whose release is still on its way keeps the folder for a moment.
		err = errors.Join(err, harness.Poll(harness.Patience, func() error { return os.RemoveAll(dir) }))
	}
	return watch.result(), err
}
