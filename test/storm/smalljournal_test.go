package storm

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// oneChangeEach makes, overwrites and removes files, many of them larger than the journal. It changes
// no file twice, which would take it off the list of lost ones. A call may fail: the file is then in refused.
func oneChangeEach(refused map[string]bool) job {
	const seeded = 60
	seeds := harness.Tree{}
	for n := range seeded {
		seeds[fmt.Sprintf("old-%d", n)] = harness.Noise(uint64(n), 1000)
	}
	return job{name: "files", seed: seeds, run: func(d *desk) error {
		for n := 0; d.next(); n++ {
			name, old := fmt.Sprintf("new-%d", n), n%3 == 0 && n/3 < seeded
			if old {
				name = fmt.Sprintf("old-%d", n/3)
			}
			if old && d.IntN(2) == 0 {
				refused[name] = d.remove(name) != nil
				continue
			}
			d.want[name] = d.noise([]int{2 << 10, 40 << 10, 400 << 10}[d.IntN(3)])
			refused[name] = nil != d.withFile(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) error {
				for piece := range slices.Chunk(d.want[name], 128<<10) {
					if _, err := file.Write(piece); err != nil {
						return err
					}
					time.Sleep(5 * time.Millisecond)
				}
				return nil
			})
		}
		return nil
	}}
}

// Every file is kept, so a soak is several storms.
func TestStormWithTooSmallAJournalListsEveryLoss(t *testing.T) {
	const longest = 50
	for _, habit := range []lazyfs.Habit{lazyfs.AtExit, lazyfs.Lying} {
		for left := fewKills(t); left > 0; left -= longest {
			t.Run(fmt.Sprintf("%s/%d kills to go", habit, left), func(t *testing.T) {
				everyLossIsListed(t, lazyfs.Daemon(habit), min(left, longest))
			})
		}
	}
}

func everyLossIsListed(t *testing.T, daemon harness.Daemon, kills int) {
	t.Helper()
	refused := map[string]bool{}
	opts := harness.Options{Flags: []string{"--journal-memory", "64KiB", "--journal-spill", "0"}, Watchdog: watchdogFor(kills)}
	c := startCrew(t, daemon, opts, []job{oneChangeEach(refused)})
	k := newKiller(t, harness.RoleDaemon)
	k.burst, k.checkpoints = 1, true
	harness.Check(t, k.rage(c, kills))
	harness.Check(t, c.halt())
	status, err := c.mount.Await(harness.Status.Whole)
	harness.Check(t, err)
	if err := c.unmount(); (err != nil) != (alarm(status) != "") {
		t.Errorf("the status had %q, and the unmount ends with: %v", alarm(status), err)
	}
	// An unmount that reports a loss has still ended the mount.
	_, err = c.mount.Foreground.Wait(harness.Patience)
	harness.Check(t, err)
	stored, err := c.store.Read()
	harness.Check(t, err)

	d, differing := c.desks[0], 0
	names := slices.Concat(slices.Collect(maps.Keys(refused)), slices.Collect(maps.Keys(d.want)))
	slices.Sort(names)
	var silent []string
	for _, name := range slices.Compact(names) {
		path := d.name + "/" + name
		got, exists := stored[path]
		want, wanted := d.want[name]
		if refused[name] || exists == wanted && bytes.Equal(got, want) {
			continue
		}
		differing++
		if !slices.Contains(status.Lost, path) {
			silent = append(silent, path)
		}
	}
	t.Logf("%v; %s; %d files differ, and %d are listed as lost", k, c.tally(), differing, len(status.Lost))
	if len(silent) > 0 {
		t.Errorf("with seed %d, %d files differ and are not listed: %.500s", seed(t), len(silent), strings.Join(silent, " "))
	}
}
