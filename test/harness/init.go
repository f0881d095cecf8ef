package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// initSocket lies in the namespace's own /run. Both ends are the same binary, so
// the messages need no version.
const initSocket = "/run/harness.sock"

// initRequest has one field set. A connection carries one request.
type initRequest struct {
	Launch *Command
	Watch  *watch
}

// watch asks init to abort a mount unless the connection closes in time.
type watch struct {
	Mountpoint string
	Timeout    time.Duration
	Log        string
}

type launched struct {
	PID   int
	Error string
}

// reaper starts init's children and collects every process that exits, orphans too.
type reaper struct {
	mu      sync.Mutex // held from a fork until its entry is in waiting
	waiting map[int]chan syscall.WaitStatus
}

func runInit() (int, error) {
	if err := furnishNamespaces(); err != nil {
		return 0, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", initSocket)
	if err != nil {
		return 0, err
	}
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			r.reap()
		}
	}()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(conn)
		}
	}()
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	// A preemption signal would interrupt FUSE requests at random, and a daemon may
	// answer an interrupt with EINTR.
	env := mergeEnv(os.Environ(), envStage+"="+stageInner, "GODEBUG=asyncpreemptoff=1",
		"TMPDIR="+os.Getenv(envScratch), "XDG_RUNTIME_DIR=/run")
	_, done, err := r.start(self, os.Args, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}})
	if err != nil {
		return 0, err
	}
	return exitCode(<-done), nil
}

func furnishNamespaces() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	// Belay's default state folder must exist to be covered. It stays behind, empty.
	const stateDir = "/var/lib/belay"
	private := filepath.Join(os.Getenv(envScratch), "state")
	if err := errors.Join(os.MkdirAll(stateDir, 0o700), os.Mkdir(private, 0o700), unix.Mount(private, stateDir, "", unix.MS_BIND, "")); err != nil {
		return fmt.Errorf("cover %s: %w", stateDir, err)
	}
	sock, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(sock) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(sock, unix.SIOCSIFFLAGS, loopback); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	return nil
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, nil, fmt.Errorf("start %s: %w", path, err)
	}
	r.waiting[pid] = make(chan syscall.WaitStatus, 1)
	return pid, r.waiting[pid], nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if done, ok := r.waiting[pid]; ok {
			done <- status
			delete(r.waiting, pid)
		}
	}
}

// serve ignores a failure to reply: the inner process has then gone, and init follows.
func (r *reaper) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var request initRequest
	if json.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	if request.Watch != nil {
		timer := time.AfterFunc(request.Watch.Timeout, request.Watch.fire)
		_, _ = io.Copy(io.Discard, conn)
		timer.Stop()
		return
	}
	replies := json.NewEncoder(conn)
	pid, done, err := r.launch(request.Launch)
	if err != nil {
		_ = replies.Encode(launched{Error: err.Error()})
		return
	}
	_ = replies.Encode(launched{PID: pid})
	_ = replies.Encode(exitCode(<-done))
}

func (r *reaper) launch(c *Command) (int, <-chan syscall.WaitStatus, error) {
	race := "GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(os.Getenv(envScratch), "race")
	attr := &syscall.ProcAttr{
		Env: mergeEnv(os.Environ(), append([]string{race, envStage + "=" + stageInner, "XDG_RUNTIME_DIR=/run"}, c.Env...)...),
		Sys: &syscall.SysProcAttr{Setsid: true},
	}
	if c.UID != 0 {
		attr.Sys.Credential = &syscall.Credential{Uid: c.UID, Gid: c.GID}
	}
	for i, path := range []string{c.Stdin, c.Stdout, c.Stderr} {
		flags := unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND
		if i == 0 {
			flags = unix.O_RDONLY
		}
		if c.Terminal != "" {
			path, flags, attr.Sys.Setctty = c.Terminal, unix.O_RDWR|unix.O_NOCTTY, true
		}
		if path == "" {
			path = os.DevNull
		}
		file, err := Open(path, flags, 0o644)
		if err != nil {
			return 0, nil, err
		}
		defer func() { _ = file.Close() }()
		attr.Files = append(attr.Files, file.Fd())
	}
	return r.start(c.Argv[0], c.Argv, attr)
}

const watchdogNotice = "harness: the watchdog aborted the mount"

func (w *watch) fire() {
	_ = appendLine(w.Log, fmt.Sprintf("%s after %v", watchdogNotice, w.Timeout))
	abort(w.Mountpoint)
}

// abort ends the FUSE connection of each mount at a path, which fails every waiting
// call, and detaches it.
func abort(mountpoint string) {
	for Mounted(mountpoint) {
		if unix.Unmount(mountpoint, unix.MNT_FORCE|unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) != nil {
			return
		}
	}
}
