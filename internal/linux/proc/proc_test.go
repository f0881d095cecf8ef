package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestNoNameConfusesTheStatusParser(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringOf(rapid.SampledFrom([]rune("() \nT1a"))).Draw(t, "name")
		got, err := parseStat(fmt.Appendf(nil, "7 (%s) T 5 7 6 0 -1 4194308 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0\n", name))
		want := Process{ID: ID{PID: 7, Start: 99}, Name: name, Parent: 5, Session: 6, Stopped: true, Exiting: true}
		if err != nil || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

func FuzzParseStat(f *testing.F) {
	f.Add([]byte("7 (a) S 5 7 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99"))
	f.Add([]byte(") ("))
	f.Fuzz(func(t *testing.T, line []byte) {
		if process, err := parseStat(line); err == nil && !strings.Contains(string(line), "("+process.Name+")") {
			t.Errorf("the name %q is not in %q", process.Name, line)
		}
	})
}

// useUpDescriptors makes every open fail with EMFILE.
func useUpDescriptors(t *testing.T) (restore func()) {
	t.Helper()
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	set := func(limit unix.Rlimit) {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
			t.Error(err)
		}
	}
	set(unix.Rlimit{Max: limit.Max})
	return func() { set(limit) }
}

func TestALiveProcessIsNotTakenForGoneWhenDescriptorsRunOut(t *testing.T) {
	self, err := Inspect(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	restore := useUpDescriptors(t)
	waited, signalled := self.Wait(t.Context()), self.Signal(0)
	restore()
	if !errors.Is(waited, unix.EMFILE) || !errors.Is(signalled, unix.EMFILE) {
		t.Errorf("Wait gave %v and Signal %v, want both to report the shortage", waited, signalled)
	}
}

// theReaper serves every run of the tests: two reapers would take each other's children.
var theReaper = sync.OnceValues(func() (*Reaper, error) { return NewReaper(func(Exit) {}) })

func TestReaper(t *testing.T) {
	reaper, err := theReaper()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	all := func(Process) Fate { return KillAndWait }
	defer reaper.Kill(ctx, all)
	shell := func(script string) Spec {
		return Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: os.Environ(), Session: true}
	}
	start := func(t *testing.T, script string) Child {
		child, err := reaper.Start(shell(script))
		if err != nil {
			t.Fatal(err)
		}
		return child
	}

	t.Run("kills orphans and spares what it is told to", func(t *testing.T) {
		spared := start(t, "exec sleep 600")
		<-start(t, "(sleep 600 & sleep 600 &) ; exit 0").Exited
		others := func(process Process) Fate {
			if process.ID == spared.ID {
				return Spare
			}
			return KillAndWait
		}
		if orphans := reaper.Descendants(others); len(orphans) != 2 {
			t.Errorf("the orphans are %+v", orphans)
		}
		listed, scanned := new(survey).children(os.Getpid()), new(survey).scannedChildren(os.Getpid())
		if !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(scanned))) {
			t.Errorf("the kernel lists %v, and a scan finds %v", listed, scanned)
		}
		reaper.Kill(ctx, others)
		if left := reaper.Descendants(all); len(left) != 1 || left[0].ID != spared.ID {
			t.Errorf("%+v are left", left)
		}
	})
	t.Run("misses no child when descriptors run out", func(t *testing.T) {
		child := start(t, "exec sleep 600")
		restore := useUpDescriptors(t)
		var shortage sync.WaitGroup
		shortage.Go(func() {
			time.Sleep(100 * time.Millisecond)
			restore()
		})
		found := reaper.Descendants(all)
		shortage.Wait()
		if !slices.ContainsFunc(found, func(p Process) bool { return p.ID == child.ID }) {
			t.Errorf("%+v lack %+v", found, child.ID)
		}
	})
	t.Run("does not signal a stranger with the same PID", func(t *testing.T) {
		child := start(t, "exec sleep 600")
		earlier := ID{PID: child.PID, Start: child.Start - 1}
		for _, err := range []error{earlier.Signal(unix.SIGKILL), earlier.Wait(ctx), child.Signal(unix.SIGTERM), child.Wait(ctx)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if exit := <-child.Exited; exit.String() != "was killed by SIGTERM" {
			t.Errorf("the child %s", exit)
		}
	})
	t.Run("stops waiting when told to", func(t *testing.T) {
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		if start(t, "exec sleep 600").Wait(brief) == nil || reaper.Run(brief, shell("exec sleep 600")) == nil {
			t.Error("a wait for a running process succeeds")
		}
	})
	t.Run("returns a failed program's output", func(t *testing.T) {
		if err := reaper.Run(ctx, shell("echo no luck >&2; exit 1")); err == nil || err.Error() != "no luck" {
			t.Errorf("got %v", err)
		}
	})
}
