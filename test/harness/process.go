package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Patience is how long the harness waits for anything that should be quick.
const Patience = 30 * time.Second

// Command describes a process for init to start.
type Command struct {
	Argv []string
	// Env adds to the environment, or replaces variables in it.
	Env []string
	// Stdin, Stdout and Stderr are paths outside any FUSE mount. Output is appended.
	Stdin, Stdout, Stderr string
	// Terminal is the path of a terminal that takes the place of all three, and controls the process.
	Terminal string
	// UID and GID apply unless UID is 0.
	UID, GID uint32
}

// Process is a process started by Launch.
type Process struct {
	PID  int
	done chan struct{}
	code int // set before done is closed
}

func askInit(request initRequest) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", initSocket)
	if err != nil {
		return nil, fmt.Errorf("reach init (does TestMain call harness.Main?): %w", err)
	}
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Launch starts a process without forking this one.
func Launch(c Command) (*Process, error) {
	path, err := exec.LookPath(c.Argv[0])
	if err != nil {
		return nil, err
	}
	c.Argv = append([]string{path}, c.Argv[1:]...)
	conn, err := askInit(initRequest{Launch: &c})
	if err != nil {
		return nil, err
	}
	replies := json.NewDecoder(conn)
	var reply launched
	if err := replies.Decode(&reply); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if reply.Error != "" {
		return nil, errors.Join(errors.New(reply.Error), conn.Close())
	}
	p := &Process{PID: reply.PID, done: make(chan struct{}), code: -1}
	go func() {
		// The code stays -1 if init has gone.
		_ = replies.Decode(&p.code)
		_ = conn.Close()
		close(p.done)
	}()
	return p, nil
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) {
	if !p.Exited() {
		_ = syscall.Kill(p.PID, sig)
	}
}

// Wait returns the exit status, which is 128 plus the signal for a killed process.
func (p *Process) Wait(timeout time.Duration) (int, error) {
	select {
	case <-p.done:
		return p.code, nil
	case <-time.After(timeout):
		return 0, fmt.Errorf("process %d still runs after %v", p.PID, timeout)
	}
}

// Result is what a finished command left.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a command to its end and captures its output. An exit status other than
// 0 is an error, and the Result is valid then too.
func Run(c Command) (Result, error) {
	dir, err := Scratch()
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	c.Stdout, c.Stderr = filepath.Join(dir, "out"), filepath.Join(dir, "err")
	p, err := Launch(c)
	if err != nil {
		return Result{}, err
	}
	code, err := p.Wait(2 * Patience)
	p.Signal(syscall.SIGKILL)
	stdout, outErr := os.ReadFile(c.Stdout)
	stderr, errErr := os.ReadFile(c.Stderr)
	if code != 0 {
		err = fmt.Errorf("exit status %d", code)
	}
	if err = errors.Join(err, outErr, errErr); err != nil {
		err = fmt.Errorf("run %q: %w: %s", c.Argv, err, bytes.TrimSpace(stderr))
	}
	return Result{Code: code, Stdout: string(stdout), Stderr: string(stderr)}, err
}

// Belay runs the belay binary to its end.
func Belay(args ...string) (Result, error) {
	binary, err := Binary()
	if err != nil {
		return Result{}, err
	}
	return Run(Command{Argv: append([]string{binary}, args...)})
}

// Alive reports whether a process exists and has a thread that has not exited.
func Alive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return false
	}
	return !bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n"))
}

// ownedBy lists the processes that inherited the given value of envOwner.
func ownedBy(owner string) []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		environ, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ"))
		if bytes.Contains(environ, []byte(envOwner+"="+owner+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func mergeEnv(base []string, overrides ...string) []string {
	env := slices.Clone(base)
	for _, override := range overrides {
		name, _, _ := strings.Cut(override, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		env = append(env, override)
	}
	return env
}

// Poll calls check until it returns nil, and returns its last error after timeout.
func Poll(timeout time.Duration, check func() error) error {
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return nil
		}
		waited := time.Since(start)
		if waited > timeout {
			return fmt.Errorf("after %v: %w", timeout, err)
		}
		time.Sleep(min(2*time.Millisecond+waited/4, 200*time.Millisecond))
	}
}
