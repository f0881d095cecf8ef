// Package fussyfs is a FUSE daemon that cares about its surroundings, as real daemons do. It
// shows a folder, stores each change at once, and has one Habit that it learned from a real daemon.
//
// A run that finds something amiss says what, and exits or kills itself. A run that has mounted
// and found all in order adds a line to a file, which Approvals counts.
package fussyfs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/test/harness"
)

// Habit is what the daemon does besides serving.
type Habit string

const (
	// GuardsItsSource refuses to start if its store is a source in the mount table, as ntfs-3g does.
	GuardsItsSource Habit = "guards-its-source"
	// UnmountsWhenIdle tries to unmount again and again once it is told to Idle, and exits
	// cleanly when that works, as gocryptfs -idle does.
	UnmountsWhenIdle Habit = "unmounts-when-idle"
	// PasswordFromFile reads its password from a file that an argument names.
	PasswordFromFile Habit = "password-from-file"
	// PasswordFromStdin reads its password from its standard input.
	PasswordFromStdin Habit = "password-from-stdin"
	// PasswordFromTerminal asks for its password at /dev/tty, as ssh does.
	PasswordFromTerminal Habit = "password-from-terminal"
	// WantsABareFolder refuses a mount point that has files or a mount, as rclone does.
	WantsABareFolder Habit = "wants-a-bare-folder"
	// WatchesItsInode kills itself when its mount point's inode is not 1, as JuiceFS does.
	WatchesItsInode Habit = "watches-its-inode"
	// Daemonizes serves from a child, and exits once the mount table has the mount, as rclone --daemon does.
	Daemonizes Habit = "daemonizes"
	// TestsARemount runs mount -o remount after it has mounted, as ceph-fuse does.
	TestsARemount Habit = "tests-a-remount"
	// MountsFromAChild opens /dev/fuse, has a child mount it, and serves it itself, as glusterfs does.
	MountsFromAChild Habit = "mounts-from-a-child"
	// SupervisesItsServer mounts, has a child serve, and starts another on the same descriptor if that
	// one dies, as JuiceFS does. The new child knows none of the files that are open.
	SupervisesItsServer Habit = "supervises-its-server"
	// WantsAnEmptyTempFolder refuses to start while its --tmp-path has files, and leaves some
	// there if it is killed. Its program has the name of blobfuse2, which does the same.
	WantsAnEmptyTempFolder Habit = "wants-an-empty-temp-folder"
	// CleansUp tries every way to be rid of a mount, before it mounts and at SIGTERM.
	CleansUp Habit = "cleans-up"
	// UsesItsMount finds its mount in the mount table, and writes and reads a file through it.
	UsesItsMount Habit = "uses-its-mount"
)

// Habits lists every habit.
func Habits() []Habit {
	return []Habit{
		GuardsItsSource, UnmountsWhenIdle, PasswordFromFile, PasswordFromStdin, PasswordFromTerminal, WantsABareFolder,
		WatchesItsInode, Daemonizes, TestsARemount, MountsFromAChild, SupervisesItsServer, WantsAnEmptyTempFolder,
		CleansUp, UsesItsMount,
	}
}

// Busy is what UnmountsWhenIdle prints when it first finds its mount in use.
const Busy = "the mount is busy"

const prompt = "Password for fussyfs: "

// These files lie in the store's Home.
const (
	approvalsFile = "approvals"
	idleFile      = "idle"
	doomFile      = "doom"
)

// Helper is the daemon's program. Pass it to harness.Main.
func Helper() harness.Helper { return harness.Helper{Name: "fussyfs", Run: run} }

// Daemon is the recipe for a daemon with the given habit.
func Daemon(habit Habit) harness.Daemon {
	return harness.Daemon{Name: string(habit), Tools: []string{"bash", "fusermount3", "mount"}, HardLinks: true, Configure: func(s *harness.Store) error {
		name, flags := "fussyfs", []string{"--habit", string(habit), "--home", s.Home}
		var err error
		switch habit {
		case PasswordFromFile:
			s.Password, flags = harness.ByPipe, append(flags, "--password-file", harness.SubstitutedPipe)
		case PasswordFromStdin:
			s.Password = harness.ByStdin
		case PasswordFromTerminal:
			s.Password, s.Prompt = harness.ByTerminal, prompt
		case WantsAnEmptyTempFolder:
			temp := filepath.Join(s.Home, "temp")
			name, flags, err = "blobfuse2", append(flags, "--tmp-path="+temp), os.Mkdir(temp, 0o755)
		default:
		}
		s.Argv = Helper().Argv(append(flags, s.Dir, "{}")...)
		program, installErr := install(s.Argv[0], name)
		s.Argv[0] = program
		return errors.Join(err, installErr)
	}}
}

// install gives the test binary another name, in a folder that an ordinary user may enter.
func install(binary, name string) (string, error) {
	dir, err := harness.Scratch()
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, name)
	if os.Link(binary, program) != nil {
		_, err = harness.Run(harness.Command{Argv: []string{"cp", binary, program}})
	}
	return program, err
}

// Approvals counts the runs on a store that have mounted and found all in order.
func Approvals(s *harness.Store) int {
	text, _ := os.ReadFile(filepath.Join(s.Home, approvalsFile)) // The first run makes the file.
	return bytes.Count(text, []byte("\n"))
}

// Idle tells UnmountsWhenIdle that its time is up, in this run and in later ones.
func Idle(s *harness.Store) error { return harness.WriteFile(filepath.Join(s.Home, idleFile), nil) }

// Doom makes WatchesItsInode die once, while it waits for the answer to a call on its own mount.
func Doom(s *harness.Store) error { return harness.WriteFile(filepath.Join(s.Home, doomFile), nil) }
