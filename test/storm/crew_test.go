package storm

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

// A job is one application. It has a folder of the mount to itself.
type job struct {
	name string
	// seed is in the folder before the mount starts.
	seed harness.Tree
	// run works until d.next returns false, closes its files, and leaves in d.want
	// what its folder must hold.
	run func(d *desk) error
}

// desk is a job's folder, its randomness and its record of what was acknowledged.
type desk struct {
	*rand.Rand
	name   string
	dir    string
	want   harness.Tree
	quirks quirks

	steps atomic.Int64
	stop  *atomic.Bool
}

// next counts a step and reports whether to take another. It yields the processor
// now and then, so that a starting daemon is not starved.
func (d *desk) next() bool {
	if d.steps.Add(1)%4 == 0 {
		time.Sleep(time.Duration(d.IntN(8000)) * time.Microsecond)
	}
	return !d.stop.Load()
}

func (d *desk) path(name string) string { return filepath.Join(d.dir, name) }

func (d *desk) noise(limit int) []byte { return harness.Noise(d.Uint64(), 1+d.IntN(limit)) }

func (d *desk) readBack(name string) error {
	got, err := harness.ReadFile(d.path(name))
	if err == nil {
		err = harness.SameBytes(got, d.want[name])
	}
	if err != nil {
		return fmt.Errorf("read back %s: %w", name, err)
	}
	return nil
}

// crew is a set of jobs at work on one mount.
type crew struct {
	site
	// mount is nil if the site is a volume's.
	mount *harness.Mount
	desks []*desk
	stop  atomic.Bool
	done  sync.WaitGroup

	mu  sync.Mutex // protects err
	err error
}

// site is a mount of a store.
type site struct {
	dir     string
	store   *harness.Store
	unmount func() error
}

func seededStore(t *testing.T, daemon harness.Daemon, jobs []job) *harness.Store {
	t.Helper()
	seeds := harness.Tree{}
	for _, j := range jobs {
		addUnder(seeds, j.name, j.seed)
	}
	return harness.NewStore(t, daemon, seeds)
}

func startCrew(t *testing.T, daemon harness.Daemon, opts harness.Options, jobs []job) *crew {
	t.Helper()
	mount := harness.NewMount(t, seededStore(t, daemon, jobs), opts)
	c := startCrewAt(t, site{dir: mount.Dir, store: mount.Store, unmount: mount.Unmount}, daemon, jobs)
	c.mount = mount
	return c
}

func startCrewAt(t *testing.T, at site, daemon harness.Daemon, jobs []job) *crew {
	t.Helper()
	c := &crew{site: at}
	t.Cleanup(func() { c.stop.Store(true) })
	for i, j := range jobs {
		d := &desk{
			Rand: rand.New(rand.NewPCG(seed(t), uint64(i))),
			name: j.name, dir: filepath.Join(at.dir, j.name), want: harness.Tree{}, quirks: quirksOf(daemon), stop: &c.stop,
		}
		maps.Copy(d.want, j.seed)
		c.desks = append(c.desks, d)
		c.done.Go(func() {
			if err := j.run(d); err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.err = errors.Join(c.err, fmt.Errorf("%s, step %d, at %s: %w", j.name, d.steps.Load(), time.Now().Format("15:04:05.000"), err))
			}
		})
	}
	return c
}

func addUnder(tree harness.Tree, folder string, entries harness.Tree) {
	tree[folder+"/"] = nil
	for name, data := range entries {
		tree[folder+"/"+name] = data
	}
}

func (c *crew) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// advance waits until every job has finished a step, and returns any job's failure.
func (c *crew) advance() error {
	before := make([]int64, len(c.desks))
	for i, d := range c.desks {
		before[i] = d.steps.Load()
	}
	stuck := harness.Poll(harness.Patience, func() error {
		for i, d := range c.desks {
			if d.steps.Load() <= max(before[i], 1) && c.failure() == nil {
				return fmt.Errorf("%s is stuck at step %d", d.name, d.steps.Load())
			}
		}
		return nil
	})
	if stuck != nil {
		status, err := c.mount.Status()
		stuck = errors.Join(fmt.Errorf("%w, and the daemon has had the call %q for %.0f ms\n%s", stuck, status.OldestRequest, status.OldestRequestMs, waits()), err)
	}
	return errors.Join(stuck, c.failure())
}

// waits says where in the kernel each process is, which tells a call that Belay has lost from a program's own hang.
func waits() string {
	var all strings.Builder
	processes, _ := filepath.Glob("/proc/[0-9]*") // The pattern is valid.
	for _, process := range processes {
		all.WriteString(process)
		for _, name := range []string{"comm", "wchan", "syscall"} {
			text, _ := os.ReadFile(filepath.Join(process, name)) // It may have ended.
			all.WriteString(" " + strings.TrimSpace(string(text)))
		}
		all.WriteString("\n")
	}
	return all.String()
}

// halt stops the jobs, and returns any job's failure.
func (c *crew) halt() error {
	c.stop.Store(true)
	c.done.Wait()
	return c.failure()
}

func (c *crew) tally() string {
	var counts []string
	for _, d := range c.desks {
		counts = append(counts, fmt.Sprintf("%s %d", d.name, d.steps.Load()))
	}
	return "steps: " + strings.Join(counts, ", ")
}

// finish stops the jobs, and compares the mount and then the store with their records.
func (c *crew) finish(t *testing.T) {
	t.Helper()
	harness.Check(t, c.advance())
	harness.Check(t, c.halt())
	want := harness.Tree{}
	for _, d := range c.desks {
		addUnder(want, d.name, d.want)
	}
	t.Log(c.tally())
	// A release, and the upload that it may start, go on after close has returned.
	harness.Eventually(t, func() error {
		if err := c.store.Holds(want); err != nil {
			return fmt.Errorf("in the store: %w", err)
		}
		return nil
	})
	seen, err := harness.ReadTree(c.dir)
	harness.Check(t, err)
	if err := seen.Match(want); err != nil {
		t.Fatalf("in the mount: %v", err)
	}
	harness.Check(t, c.unmount())
	harness.Check(t, c.store.Holds(want))
}

// withFile opens a file for the length of use. An error from close counts.
func (d *desk) withFile(name string, flags int, use func(*os.File) error) error {
	file, err := harness.Open(d.path(name), flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}
