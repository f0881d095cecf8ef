// Package lazyfs is a FUSE daemon that acknowledges changes long before it stores them,
// as archive mounters and write-back caches do. Belay does not know its subtype.
//
// It works on a tree in memory, and its Habit says when that tree is saved. Every habit
// saves at a clean exit: after an unmount, at the end of its device, which follows DESTROY,
// or on SIGTERM. A save is one rename, so a kill loses what was not saved and damages
// nothing. SlowArchive is the exception.
package lazyfs

import (
	"fmt"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

// Habit says when the daemon stores a change, other than at its clean exit.
type Habit string

const (
	// AtExit stores nothing sooner, and does not implement fsync.
	AtExit Habit = "at-exit"
	// OnFsync stores all names and attributes at any fsync, and the bytes of that one file.
	OnFsync Habit = "on-fsync"
	// AfterClose stores the same a second after a file is closed, and does not implement fsync.
	AfterClose Habit = "after-close"
	// Lying answers every fsync with success, and honours only one in eight.
	Lying Habit = "lying"
)

// Habits lists every habit.
func Habits() []Habit { return []Habit{AtExit, OnFsync, AfterClose, Lying} }

// Helper is the daemon's program. Pass it to harness.Main.
func Helper() harness.Helper { return harness.Helper{Name: "lazyfs", Run: serve} }

// Daemon is the recipe for a daemon with the given habit.
func Daemon(habit Habit) harness.Daemon { return recipe("lazyfs-"+string(habit), habit, 0) }

// SlowArchive is AtExit, but takes the given time to save, and overwrites its store in place.
// If it is killed meanwhile, no later run can open the store.
func SlowArchive(saveTime time.Duration) harness.Daemon {
	return recipe(fmt.Sprintf("lazyfs-archive-%v", saveTime), AtExit, saveTime)
}

func recipe(name string, habit Habit, saveTime time.Duration) harness.Daemon {
	return harness.Daemon{Name: name, HardLinks: true, Configure: func(s *harness.Store) error {
		s.Argv = Helper().Argv(string(habit), saveTime.String(), s.Home+"/lazyfs", "{}")
		return s.UsePlainMounts()
	}}
}
