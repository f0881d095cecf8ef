package history

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func seeds() (from, to uint64) {
	first, _ := strconv.ParseUint(os.Getenv("BELAY_SEED"), 10, 32)
	count, err := strconv.ParseUint(os.Getenv("RAPID_CHECKS"), 10, 32)
	if err != nil {
		count = 2000
	}
	return first << 32, first<<32 + count
}

func differences(got, want *memory) (paths []string) {
	has, wants := got.describe(), want.describe()
	all := maps.Clone(has)
	maps.Copy(all, wants)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if has[path] != wants[path] {
			paths = append(paths, fmt.Sprintf("%s: got %s, want %s", path, has[path], wants[path]))
		}
	}
	return paths
}

func (a *application) story() string {
	var story strings.Builder
	for _, c := range a.log {
		fmt.Fprintf(&story, "kind %d doubtful %t %q %q [%d+%d] %o size %d\n", c.Kind, c.Doubtful, c.Path, c.Name, c.Offset, c.Length, c.Attr.Mode, c.Attr.Size)
	}
	return story.String()
}

// randomHistory returns each state that the store has passed through, the acknowledged one last.
func randomHistory(seed uint64, links bool) (*application, []*memory) {
	a := newApplication(seed)
	a.make("d", unix.S_IFDIR|0o755, "")
	for _, path := range []string{"a", "b", "d/a"} {
		a.put(path, string(a.noise(16)))
	}
	for range a.IntN(15) {
		a.step(false)
	}
	a.begin()
	states := []*memory{a.store.clone()}
	for range 1 + a.IntN(40) {
		a.step(links)
		states = append(states, a.store.clone())
	}
	return a, states
}

// repairThroughKills cuts repairs short, each at a random change, until one ends.
func (a *application) repairThroughKills(store *memory, conditions Conditions) Report {
	for tries := 0; ; tries++ {
		store.budget = a.IntN(4 + tries)
		report, err := a.tree.Repair(store, conditions)
		if !errors.Is(err, errDied) {
			store.budget = -1
			return report
		}
	}
}

func TestAnyEarlierStateIsBroughtUpToDate(t *testing.T) {
	from, to := seeds()
	repaired, guessed := 0, 0
	for seed := from; seed < to; seed++ {
		a, states := randomHistory(seed, seed%4 == 0)
		want, at := states[len(states)-1], a.IntN(len(states))
		store := states[at]
		conditions := a.conditions()
		conditions.StableInodes, conditions.Forgetful = seed%3 == 0, true
		store = store.clone()
		report := a.repairThroughKills(store, conditions)
		if slices.ContainsFunc(report.Losses, func(loss Loss) bool { return strings.Contains(loss.Reason, "cannot be told") }) {
			guessed++
			continue
		}
		if wrong := differences(store, want); len(wrong) > 0 || len(report.Losses) > 0 {
			t.Fatalf("seed %d, from state %d %q:\n%s%s\nlosses: %+v", seed, at, states[at].describe(), a.story(), strings.Join(wrong, "\n"), report.Losses)
		}
		repaired += int(bit(store.changes > 0))
		store.changes = 0
		a.tree.Forget()
		if again, err := a.tree.Repair(store, conditions); err != nil || store.changes > 0 || again.Changed() {
			t.Fatalf("seed %d: a second repair made %d changes: %+v, %v\n%s", seed, store.changes, again, err, a.story())
		}
	}
	if count := int(to - from); repaired < count/2 || guessed > count/100 {
		t.Errorf("of %d stores, %d needed a repair and %d a guess", count, repaired, guessed)
	}
}

// A daemon that stores each file in its own time leaves names from one moment and bytes from others.
func TestFilesStoredOutOfOrderAreBroughtUpToDate(t *testing.T) {
	from, to := seeds()
	for seed := from; seed < to; seed++ {
		a, states := randomHistory(seed, false)
		store := states[a.IntN(len(states))].clone()
		for _, node := range slices.Sorted(maps.Keys(store.inodes)) {
			if other := states[a.IntN(len(states))].inodes[node]; other != nil && other.attr.isFile() {
				store.inodes[node].data, store.inodes[node].attr.Mtime = slices.Clone(other.data), other.attr.Mtime
			}
		}
		before, conditions := store.describe(), a.conditions()
		conditions.Forgetful = true
		report := a.repairThroughKills(store, conditions)
		if slices.ContainsFunc(report.Losses, func(loss Loss) bool { return strings.Contains(loss.Reason, "cannot be told") }) {
			continue
		}
		if wrong := differences(store, states[len(states)-1]); len(wrong) > 0 || len(report.Losses) > 0 {
			t.Fatalf("seed %d, from %q:\n%s%s\nlosses: %+v", seed, before, a.story(), strings.Join(wrong, "\n"), report.Losses)
		}
	}
}

// What the request destroyed cannot come back, and is no loss: it is sent again.
func TestUnansweredRequestIsNoLossAndNoForgetting(t *testing.T) {
	from, to := seeds()
	for seed := from; seed < to; seed++ {
		a, _ := randomHistory(seed, false)
		a.doubtful = true
		a.step(false)
		a.doubtful = false
		report, err := a.tree.Repair(a.store, a.conditions())
		if err != nil || len(report.Losses) > 0 || report.Forgot {
			t.Fatalf("seed %d:\n%s%+v, %v", seed, a.story(), report, err)
		}
	}
}

func TestAnotherClientsBytesAreNeverOverwrittenOrRemoved(t *testing.T) {
	from, to := seeds()
	reported := 0
	for seed := from; seed < to; seed++ {
		a, states := randomHistory(seed, false)
		store, theirs := states[a.IntN(len(states))].clone(), strings.Repeat("THEIRS!!", 1+a.IntN(5))
		node, folder, name := store.resolve(a.path())
		if folder == 0 || node != 0 && !store.inodes[node].attr.isFile() {
			continue
		}
		_ = store.Unlink(folder, name)
		_, file, _ := store.Create(folder, name, unix.S_IFREG|0o644)
		_ = file.Write([]byte(theirs), 0)
		before := store.describe()
		report := a.repairThroughKills(store, a.conditions())
		reported += int(bit(len(report.Losses) > 0))
		if !slices.ContainsFunc(slices.Collect(maps.Values(store.describe())), func(seen string) bool { return strings.Contains(seen, `"`+theirs) }) {
			t.Fatalf("seed %d: their file is gone from %q:\n%s%q", seed, before, a.story(), store.describe())
		}
	}
	if reported < int(to-from)/100 {
		t.Errorf("only %d repairs met their file", reported)
	}
}
