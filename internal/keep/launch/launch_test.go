package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

const probeName = "probe-daemon"

// theReaper serves every run of the tests: two reapers would take each other's children.
var theReaper = sync.OnceValues(func() (*proc.Reaper, error) { return proc.NewReaper(func(proc.Exit) {}) })

func TestMain(m *testing.M) {
	if os.Args[0] != probeName {
		os.Exit(m.Run())
	}
	if err := probe(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// probe is a program that tries each filtered call, and mounts twice. None can mount anything: its devices are pipes.
func probe(first, second string) error {
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return err
	}
	mount := func(target, options string, device int) error {
		return unix.Mount("source", target, "fuse.probe", unix.MS_RDONLY, fmt.Sprintf("fd=%d,%s", device, options))
	}
	if _, err := unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, 4096); !errors.Is(err, unix.EPERM) {
		return errors.Join(errors.New("a pipe can be resized"), err)
	}
	if _, err := unix.Vmsplice(pipe[1], []unix.Iovec{{Base: new(byte), Len: 1}}, 0); !errors.Is(err, unix.EINVAL) {
		return errors.Join(errors.New("vmsplice is there"), err)
	}
	if _, err := unix.Fsopen("fuse", 0); !errors.Is(err, unix.ENOSYS) {
		return errors.Join(errors.New("fsopen is there"), err)
	}
	if mount(filepath.Dir(first), "allow_other", pipe[0]) == nil || mount(first, "frobnicate", pipe[0]) == nil {
		return errors.New("a mount elsewhere or with a bad option succeeds")
	}
	if err := errors.Join(os.Chdir(first), mount(".", "allow_other", pipe[0]), mount(second, "default_permissions", pipe[1])); err != nil {
		return err
	}
	if err := unix.Unmount(second, 0); !errors.Is(err, unix.EBUSY) {
		return errors.Join(errors.New("an unmount does not get its point's answer"), err)
	}
	_, firstErr := unix.Write(pipe[0], []byte(first))
	_, secondErr := unix.Write(pipe[1], []byte(second))
	return errors.Join(firstErr, secondErr)
}

// recordingPoint gives its socket to whoever mounts.
type recordingPoint struct {
	path    string
	sockets [2]int
	calls   chan MountCall
}

func (p *recordingPoint) Mount(call MountCall) error {
	p.calls <- call
	err := call.Give(p.sockets[1])
	if err == nil {
		call.Succeed()
	}
	return err
}

func (*recordingPoint) Unmount(int) error  { return unix.EBUSY }
func (*recordingPoint) Remount(bool) error { return nil }

func TestOneTrapGivesEachMountItsOwnSocket(t *testing.T) {
	reaper, reaperErr := theReaper()
	self, selfErr := os.Executable()
	if err := errors.Join(reaperErr, selfErr); err != nil {
		t.Fatal(err)
	}
	var points []*recordingPoint
	for range 2 {
		sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { link.CloseAll(sockets[:]...) })
		points = append(points, &recordingPoint{path: t.TempDir(), sockets: sockets, calls: make(chan MountCall, 8)})
	}
	trap, child, err := StartTrapped(TrapConfig{
		Reaper: reaper, Refused: func(error) {}, Elsewhere: func(Target) error { return nil },
		Find: func(target Target) Point {
			if at := slices.IndexFunc(points, func(p *recordingPoint) bool { return target.is(p.path) }); at >= 0 {
				return points[at]
			}
			return nil
		},
	}, proc.Spec{Path: self, Args: []string{probeName, points[0].path, points[1].path}, Files: []int{0, 1, 2}}, func() error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	defer trap.Close()
	defer time.AfterFunc(time.Minute, func() { _ = child.Signal(unix.SIGKILL) }).Stop()
	if exit := <-child.Exited; !exit.Success() {
		t.Fatalf("the program %s", exit)
	}
	for i, access := range []string{"ro,allow_other", "ro,default_permissions"} {
		if got := <-points[i].calls; got.Options.Access() != access || got.Options.Subtype != "probe" || got.Program != filepath.Base(self) {
			t.Errorf("the call is %+v", got)
		}
		message := make([]byte, unix.PathMax)
		if size, _, err := unix.Recvfrom(points[i].sockets[0], message, unix.MSG_DONTWAIT); err != nil || string(message[:size]) != points[i].path {
			t.Errorf("the socket of %s gives %q, %v", points[i].path, bytes.TrimRight(message, "\x00"), err)
		}
	}
	if _, err := unix.Fsopen("", 0); errors.Is(err, unix.ENOSYS) {
		t.Error("the launcher itself is filtered")
	}
}

func TestAFusermountWhoseDaemonHasDiedMountsForNobody(t *testing.T) {
	sleep, err := exec.LookPath("sleep")
	name := filepath.Join(t.TempDir(), "fusermount3")
	orphan := exec.CommandContext(t.Context(), name, "1000")
	orphan.Args[0] = "sleep"
	if err := errors.Join(err, os.Symlink(sleep, name), orphan.Start()); err != nil {
		t.Fatal(err)
	}
	// It has its name by the time that it has its arguments.
	for args := []byte(nil); !bytes.HasPrefix(args, []byte("sleep")); {
		if args, err = os.ReadFile(proc.Path(orphan.Process.Pid, "cmdline")); err != nil {
			t.Fatal(err)
		}
	}
	if pid, program, err := principal(orphan.Process.Pid); err == nil {
		t.Errorf("it mounts for the process %d, %s", pid, program)
	}
}

func TestStandInReadsTheCommandLinesOfTheLibraries(t *testing.T) {
	for line, want := range map[string]helperCall{
		"-o rw,subtype=x -- /d":           {mountpoint: "/d", options: "rw,subtype=x", socket: "3"},
		"/d -o ro -oallow_other":          {mountpoint: "/d", options: "ro,allow_other", socket: "3"},
		"-u -q -z -- /d":                  {mountpoint: "/d", socket: "3", unmount: true, lazy: true},
		"--auto-unmount --comm-fd=9 -- d": {mountpoint: "d", socket: "9", watch: true},
		"-V":                              {socket: "3", version: true},
		"-o ro":                           {},
		"--frobnicate /d":                 {},
	} {
		if got, err := parseHelperCall(strings.Fields(line), "3"); got != want || (err != nil) != (want == helperCall{}) {
			t.Errorf("%q gives %+v, %v", line, got, err)
		}
	}
}

func TestPlaceholderIsReplacedInsideArgumentsOnly(t *testing.T) {
	if got, want := substitute([]string{"{}", "--at={}/", "{}{}"}, "/d"), []string{"{}", "--at=/d/", "/d/d"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if CheckArgs([]string{"{}", "x"}) == nil || CheckArgs(nil) == nil {
		t.Error("a command line without a place for the mount point passes")
	}
}

func TestFilesPutInTheDecoyAreNotDeleted(t *testing.T) {
	folder := t.TempDir()
	for range 2 {
		decoy, err := NewDecoy(folder, false, nil)
		if err != nil {
			t.Fatal(err)
		}
		file, err := os.OpenFile(filepath.Join(decoy.Path(), "precious"), os.O_CREATE|os.O_EXCL, 0o600)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	err := CleanFolder(folder, nil)
	if found, _ := filepath.Glob(filepath.Join(folder, "*", "precious")); len(found) != 2 || err == nil {
		t.Errorf("the files are at %v, and cleaning gives %v", found, err)
	}
}
