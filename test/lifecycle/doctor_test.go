package lifecycle

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/test/harness"
)

// diagnosis is what `belay doctor -o json` printed.
type diagnosis struct{ Findings []doctor.Finding }

// consult runs a script in a mount namespace of its own, where $DOCTOR is the command, and $1 a new folder.
func consult(t *testing.T, script string) diagnosis {
	t.Helper()
	dir := must(harness.Scratch())(t)
	result, err := harness.Run(harness.Command{
		Argv: []string{"unshare", "--mount", "sh", "-ec", script, "sh", dir},
		Env: []string{
			"DOCTOR=" + belay(t) + " doctor -o json --timeout 1m --state-dir " + dir + "/state",
			fmt.Sprintf("NOBODY=setpriv --reuid %d --regid %[1]d --clear-groups", nobody),
		},
	})
	var d diagnosis
	if json.Unmarshal([]byte(result.Stdout), &d) != nil {
		t.Fatalf("%s printed %q: %v", script, result.Stdout, err)
	}
	if ill := slices.ContainsFunc(d.Findings, func(f doctor.Finding) bool { return f.Status == doctor.Problem }); result.Code > 1 || ill != (result.Code == 1) {
		t.Errorf("the exit status is %d, with %s", result.Code, result.Stdout)
	}
	return d
}

func (d diagnosis) has(check doctor.Check, status doctor.Status, words ...string) bool {
	return slices.ContainsFunc(d.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Status == status && (f.Mend == "") == (status == doctor.OK) &&
			!slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(f.Message+" "+f.Mend, word) })
	})
}

func (d diagnosis) want(t *testing.T, check doctor.Check, status doctor.Status, words ...string) {
	t.Helper()
	if !d.has(check, status, words...) {
		t.Errorf("%s has no %s with %q in %+v", check, status, words, d.Findings)
	}
}

func TestDoctorFindsWhatAMachineLacks(t *testing.T) {
	harness.Require(t, "unshare", "setpriv", "setarch", "fusermount3")
	const (
		// device gives /dev/fuse the mode in $mode.
		device = `mount -t tmpfs none "$1"; mknod -m $mode "$1/fuse" c 10 229; mount --bind "$1/fuse" /dev/fuse; `
		helper = `helper=$(command -v fusermount3); `
	)
	for name, c := range map[string]struct {
		script string
		check  doctor.Check
		status doctor.Status
		word   string
	}{
		"an old kernel":         {`setarch --uname-2.6 $DOCTOR`, "kernel", doctor.Problem, "Boot Linux 5."},
		"no device":             {`mount -t tmpfs none /dev; $DOCTOR`, "fuse-device", doctor.Problem, "modprobe fuse"},
		"a closed device":       {`mode=600; ` + device + `$NOBODY $DOCTOR`, "fuse-device", doctor.Problem, "chmod 666"},
		"an open device":        {`mode=666; ` + device + `$NOBODY $DOCTOR`, "fuse-device", doctor.OK, ""},
		"a working fusermount":  {`$NOBODY $DOCTOR`, "fusermount", doctor.OK, ""},
		"no fusermount":         {helper + `touch "$1/none"; mount --bind "$1/none" $helper; $NOBODY $DOCTOR`, "fusermount", doctor.Problem, "fuse3"},
		"a powerless one":       {helper + `cat $helper >"$1/copy"; chmod 755 "$1/copy"; mount --bind "$1/copy" $helper; $NOBODY $DOCTOR`, "fusermount", doctor.Problem, "set-user-ID"},
		"one mounted nosuid":    {helper + `mount --bind -o nosuid $helper $helper; $NOBODY $DOCTOR`, "fusermount", doctor.Problem, "nosuid"},
		"no new privileges":     {`$NOBODY --no-new-privs $DOCTOR`, "fusermount", doctor.Problem, "NoNewPrivileges"},
		"no loop devices":       {`mount -t tmpfs none /sys; mount -t tmpfs none /dev; mknod /dev/null c 1 3; $DOCTOR`, "loop-devices", doctor.Warning, "modprobe loop"},
		"no cgroups":            {`mount -t tmpfs none /sys; $DOCTOR`, "cgroups", doctor.Warning, "no I/O controller"},
		"a small disk":          {`mount -t tmpfs -o size=8m,mode=700 none "$1"; $DOCTOR`, "state-folder", doctor.Warning, "8 MiB free"},
		"a full disk":           {`mount -t tmpfs -o size=2m,mode=700 none "$1"; head -c 2m /dev/zero >"$1/fill"; $DOCTOR`, "state-folder", doctor.Problem, "is full"},
		"no inodes":             {`mount -t tmpfs -o nr_inodes=2,mode=700 none "$1"; $DOCTOR`, "state-folder", doctor.Problem, "inodes"},
		"a read-only disk":      {`mount -t tmpfs -o ro none "$1"; $DOCTOR`, "state-folder", doctor.Problem, "read-only"},
		"a folder open to all":  {`mkdir -m 777 "$1/state"; $DOCTOR`, "state-folder", doctor.Problem, "every user may write"},
		"another user's folder": {`mkdir -m 700 "$1/state"; $NOBODY $DOCTOR`, "kept-mounts", doctor.Unknown, "permission denied"},
		// The limit is that of the new user namespace alone.
		"no user namespaces": {`unshare --map-root-user sh -ec 'echo 0 >/proc/sys/user/max_user_namespaces; $DOCTOR'`, "user-namespaces", doctor.Warning, "max_user_namespaces"},
	} {
		t.Run(name, func(t *testing.T) { consult(t, c.script).want(t, c.check, c.status, c.word) })
	}
}

func TestDoctorPassesAHealthyMachineAndMakesNothing(t *testing.T) {
	harness.Require(t, "unshare")
	m := harness.Kept(t, harness.Dummyfs())
	d := consult(t, `$DOCTOR --state-dir `+m.StateDir)
	for _, check := range []doctor.Check{"kernel", "fuse-device", "fusermount"} {
		d.want(t, check, doctor.OK)
	}
	d.want(t, "kept-mounts", doctor.OK, "1 mount,")
	if d.has("fuse-mounts", doctor.Problem, m.Dir) {
		t.Errorf("a working mount is reported: %+v", d.Findings)
	}
	absent := filepath.Join(must(harness.Scratch())(t), "a")
	consult(t, `$DOCTOR --state-dir `+absent+"/b")
	if _, err := os.Lstat(absent); err == nil {
		t.Error("the state folder was made")
	}
}

func TestDoctorNamesDeadMounts(t *testing.T) {
	harness.Require(t, "unshare", "setpriv")
	plain, kept := harness.Plain(t, harness.Dummyfs()), harness.Kept(t, harness.Dummyfs())
	plain.Foreground.Signal(syscall.SIGKILL)
	// Stopped first, none can replace another.
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range kept.Processes() {
			_ = syscall.Kill(pid, signal) // It may have gone with its parent.
		}
	}
	harness.Eventually(t, func() error {
		d := consult(t, `$DOCTOR --state-dir `+kept.StateDir)
		if !d.has("fuse-mounts", doctor.Problem, "is dead", "fusermount3 -uz "+plain.Dir) || !d.has("fuse-mounts", doctor.Problem, "is dead", "belay unmount "+kept.Dir) ||
			!d.has("kept-mounts", doctor.Problem, kept.Dir, "is dead") {
			return fmt.Errorf("found %+v", d.Findings)
		}
		return nil
	})
	// The kernel answers for another user's mount, and says that all is well.
	consult(t, `$NOBODY $DOCTOR`).want(t, "fuse-mounts", doctor.Unknown, plain.Dir)
}

// The relay reads the request, so whoever sent it cannot even be killed.
func TestDoctorOutlivesAMountThatHangs(t *testing.T) {
	harness.Require(t, "unshare")
	m := harness.Kept(t, harness.Dummyfs())
	daemon := must(m.Status())(t).DaemonPID
	harness.Check(t, syscall.Kill(daemon, syscall.SIGSTOP))
	defer func() { harness.Check(t, syscall.Kill(daemon, syscall.SIGCONT)) }()
	harness.Eventually(t, func() error {
		// The pipe ends only when nothing has it open.
		d := consult(t, `text=$($DOCTOR --timeout 1s --state-dir `+m.Path("state")+` 2>&1) || status=$?; printf %s "$text"; exit $status`)
		if !d.has("fuse-mounts", doctor.Problem, m.Dir, "did not answer") || !d.has("state-folder", doctor.Problem, "No answer") {
			return fmt.Errorf("found %+v", d.Findings)
		}
		return nil
	})
}

func TestDoctorNamesWritesAtRisk(t *testing.T) {
	harness.Require(t, "unshare")
	m := harness.Kept(t, harness.Dummyfs(), "--journal-memory", "0", "--journal-spill", "0")
	file := must(harness.Open(m.Path("report"), os.O_CREATE|os.O_WRONLY, 0o644))(t)
	defer file.Close()
	must(file.WriteString("not stored yet"))(t)
	script := `$DOCTOR --state-dir ` + m.StateDir
	consult(t, script).want(t, "kept-mounts", doctor.Problem, "do not fit in the journal", "report (14 bytes)")
	must(m.Restart(harness.RoleDaemon))(t)
	consult(t, script).want(t, "kept-mounts", doctor.Problem, "are lost", "report")
}
