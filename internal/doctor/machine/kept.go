//go:build linux

package machine

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// leastRoom and leastInodes are what records and ledgers need, with some to spare.
	leastRoom, leastInodes = 1 << 20, 16
	// spillRoom is the least that leaves a journal room worth having.
	spillRoom = 1 << 30
	// hangsAfter is how long a call may take before it is worth a warning.
	hangsAfter = 30 * time.Second
)

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

func (m Machine) stateFolders() doctor.Findings {
	var found doctor.Findings
	const mend = "Mend that folder, or give `belay mount` another with --state-dir."
	switch dir, existing, refused := m.Keep.NextStateDir(); {
	case dir == "":
		found.Add(doctor.Problem, "No mount can be kept, for want of a state folder: "+oneLine(refused)+".", mend)
	case refused != nil:
		found.Add(doctor.Warning, fmt.Sprintf("New mounts keep their state in %s, which may be cleaned: %s.", dir, oneLine(refused)), mend)
		fallthrough
	default:
		found = append(found, room(dir, existing)...)
	}
	if _, err := os.Stat(volume.DefaultStateDir); err == nil {
		found = append(found, room(volume.DefaultStateDir, volume.DefaultStateDir)...)
	}
	return found
}

// room measures the file system of a folder at one above it that exists.
func room(dir, existing string) doctor.Findings {
	var disk unix.Statfs_t
	if err := unix.Statfs(existing, &disk); err != nil {
		return doctor.One(doctor.Problem, fmt.Sprintf("The file system of %s does not work: %v.", dir, err), "Mend it, or choose another state folder.")
	}
	free, mend := int64(disk.Bavail)*disk.Frsize, "Free some room there: df -h "+doctor.Quote(existing)
	switch {
	case free < leastRoom:
		return doctor.One(doctor.Problem, fmt.Sprintf("The disk of %s is full. Writes that outgrow a journal's memory are unprotected, and a new mount may fail.", dir), mend)
	case disk.Files > 0 && disk.Ffree < leastInodes:
		return doctor.One(doctor.Problem, fmt.Sprintf("The disk of %s is out of inodes, so a new mount may fail.", dir), "Delete some files there: df -i "+doctor.Quote(existing))
	case free < spillRoom:
		return doctor.One(doctor.Warning, fmt.Sprintf("%s has %s free, and a mount's journal may need more than %s. Writes that do not fit are unprotected.",
			dir, doctor.Size(free), doctor.Size(spillRoom)), mend)
	}
	return doctor.Well(fmt.Sprintf("%s has %s free.", dir, doctor.Size(free)))
}

func (m Machine) keptMounts() doctor.Findings {
	mounts, problems, err := m.Keep.List()
	if err != nil {
		return doctor.One(doctor.Unknown, "The kept mounts cannot be listed: "+err.Error()+".", "Run this as the user who owns the state folder.")
	}
	var found doctor.Findings
	for _, problem := range problems {
		found.Add(doctor.Problem, "A kept mount does not answer: "+oneLine(problem)+".",
			"Clear a dead one with `belay unmount`, and mount it again. Send a stopped holder SIGCONT, or SIGKILL to have it replaced.")
	}
	for _, mount := range mounts {
		found = append(found, keptMount(mount)...)
	}
	if len(mounts) == 0 {
		return found.Or("This user keeps no mount.")
	}
	return found.Or("This user keeps " + report.Counted(len(mounts), "mount") + ", serving and with every write protected.")
}

func keptMount(mount onhost.Status) (found doctor.Findings) {
	exit := ""
	if mount.LastExit != "" {
		exit = " Its last exit: " + mount.LastExit + "."
	}
	status := "`belay status " + doctor.Quote(mount.Mountpoint) + "`"
	switch mount.State {
	case onhost.Serving:
	case onhost.Unavailable:
		found.Add(doctor.Problem, fmt.Sprintf("Calls on %s fail, because %s has been away too long.%s", mount.Mountpoint, mount.Daemon, exit),
			"The log of its `belay mount` says why the daemon does not start. Mend that, or give it another command with `belay upgrade`.")
	default:
		found.Add(doctor.Warning, fmt.Sprintf("%s is %s, so calls may wait.%s", mount.Mountpoint, mount.State, exit),
			"If "+status+" goes on saying so, read the log of its `belay mount`.")
	}
	files := map[relay.Protection][]relay.FileStatus{}
	for _, file := range mount.Files {
		files[file.Protection] = append(files[file.Protection], file)
	}
	if losses := mount.Losses(); losses.Any() {
		found.Add(doctor.Problem, fmt.Sprintf("In %s, %s.", mount.Mountpoint, losses),
			"Check a damaged store while it is unmounted. Replace or remove lost files, or run `belay acknowledge "+doctor.Quote(mount.Mountpoint)+"`.")
	}
	if age := time.Duration(mount.OldestRequestMs) * time.Millisecond; age > hangsAfter {
		found.Add(doctor.Warning, fmt.Sprintf("A call on %s (%s) has had no answer for %v.", mount.Mountpoint, mount.OldestRequest, age.Round(time.Second)),
			"See whether "+mount.Daemon+" can reach its store. --hang-timeout restarts a daemon that hangs.")
	}
	if bare := files[relay.Unprotected]; len(bare) > 0 {
		found.Add(doctor.Problem, fmt.Sprintf("Writes in %s do not fit in the journal, and are lost if %s dies now: %s.", mount.Mountpoint, mount.Daemon, keep.DescribeFiles(bare)),
			"Leave the daemon running until "+status+" no longer lists them. Give the state folder more room, and --journal-spill too if it is set.")
	}
	return found
}
