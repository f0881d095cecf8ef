package launch

import (
	"errors"
	"fmt"
	"os"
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
	if err := probe(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// probe is a daemon that tries each filtered call. None can mount anything: its device is a pipe.
func probe(decoy string) error {
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return err
	}
	mount := func(target, options string) error {
		return unix.Mount("source", target, "fuse.probe", unix.MS_RDONLY, fmt.Sprintf("fd=%d,%s", pipe[1], options))
	}
	if _, err := unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, 4096); !errors.Is(err, unix.EPERM) {
		return errors.Join(errors.New("a pipe can be resized"), err)
	}
	if _, err := unix.Fsopen("fuse", 0); !errors.Is(err, unix.ENOSYS) {
		return errors.Join(errors.New("fsopen is there"), err)
	}
	if mount(filepath.Dir(decoy), "allow_other") == nil || mount(decoy, "frobnicate") == nil {
		return errors.New("a mount elsewhere or with a bad option succeeds")
	}
	if err := errors.Join(os.Chdir(decoy), mount(".", "allow_other"), unix.Unmount(decoy, 0)); err != nil {
		return err
	}
	if mount(decoy, "allow_other") == nil {
		return errors.New("a second mount succeeds")
	}
	_, err := unix.Write(pipe[1], []byte("hello"))
	return err
}

func TestDaemonGetsTheSocketInPlaceOfItsDevice(t *testing.T) {
	reaper, reaperErr := theReaper()
	self, selfErr := os.Executable()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err := errors.Join(reaperErr, selfErr, err); err != nil {
		t.Fatal(err)
	}
	defer link.CloseAll(pair[0])
	folder, requests := t.TempDir(), make(chan Request, 2)
	daemon, err := Start(reaper, Config{
		Path: self, Args: []string{probeName, Placeholder}, Folder: folder, Output: unix.Stderr, Socket: pair[1],
		Mounted: func(request Request) { requests <- request }, Refused: func(error) {},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	defer time.AfterFunc(time.Minute, func() { _ = daemon.Child.Signal(unix.SIGKILL) }).Stop()
	if exit := <-daemon.Child.Exited; !exit.Success() || len(requests) != 1 {
		t.Fatalf("the daemon %s after %d mounts", exit, len(requests))
	}
	if got := <-requests; got.Options.Access() != "ro,allow_other" || got.Options.Subtype != "probe" || got.Program != filepath.Base(self) {
		t.Errorf("the request is %+v", got)
	}
	message := make([]byte, 16)
	if size, _, err := unix.Recvfrom(pair[0], message, unix.MSG_DONTWAIT); err != nil || string(message[:size]) != "hello" {
		t.Errorf("the socket gives %q, %v", message, err)
	}
	if _, err := unix.Fsopen("", 0); errors.Is(err, unix.ENOSYS) {
		t.Error("the launcher itself is filtered")
	}
	if err := errors.Join(CleanFolder(folder), os.Remove(folder)); err != nil {
		t.Error(err)
	}
}

func TestStandInReadsTheCommandLinesOfTheLibraries(t *testing.T) {
	for line, want := range map[string]helperCall{
		"-o rw,subtype=x -- /d":           {mountpoint: "/d", options: "rw,subtype=x", socket: "3"},
		"/d -o ro -oallow_other":          {mountpoint: "/d", options: "ro,allow_other", socket: "3"},
		"-u -q -z -- /d":                  {mountpoint: "/d", socket: "3", idle: true},
		"--auto-unmount --comm-fd=9 -- d": {mountpoint: "d", socket: "9", idle: true},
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
