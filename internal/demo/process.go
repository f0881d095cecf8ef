package demo

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// patience bounds each wait for something that takes milliseconds.
const patience = 10 * time.Second

// childAttributes keep a terminal's Ctrl-C from a child, so that the demo ends
// things in order, and end the child if the demo is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}

// process is a belay command that runs in the background.
type process struct {
	name    string
	logPath string
	handle  *os.Process
	exited  chan struct{}
}

// start logs to a file. With a pipe, Wait would outlast every process that inherits it.
func start(executable, logPath string, args ...string) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(executable, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start belay %s: %w", args[0], err)
	}
	p := &process{name: "belay " + args[0], logPath: logPath, handle: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Its log says more than its status.
		close(p.exited)
	}()
	return p, nil
}

// await polls until ready returns nil, for as long as the process lives.
func (p *process) await(ctx context.Context, ready func() error) error {
	deadline := time.After(patience)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
			return fmt.Errorf("%s ended early:\n%s", p.name, p.log())
		case <-deadline:
			return fmt.Errorf("%s is not ready after %v: %w\n%s", p.name, patience, err, p.log())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (p *process) log() []byte {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return []byte(err.Error())
	}
	return bytes.TrimSpace(text)
}

// terminate asks the process to end. The only failure is that it already has.
func (p *process) terminate() { _ = p.handle.Signal(syscall.SIGTERM) }

// wait waits for the end that was asked for, and then forces it.
func (p *process) wait() error {
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		_ = p.handle.Kill()
		return fmt.Errorf("%s did not end within %v, and was killed", p.name, patience)
	}
}

// output runs a belay command to its end.
func output(ctx context.Context, executable string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, executable, args...)
	cmd.Stderr = &stderr
	cmd.SysProcAttr = childAttributes()
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("belay %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}
