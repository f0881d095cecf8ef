package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const labScript = "hack/lab.sh"

// scripts runs the project's scripts on one lab.
type scripts struct {
	source string // the clone
	dir    string // LAB_DIR
}

func (s scripts) command(ctx context.Context, script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.source, script), args...)
	cmd.Dir = s.source
	cmd.Env = append(os.Environ(), envDir+"="+s.dir)
	// A script's children must end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// run returns a script's standard output. An error includes all that it printed.
func (s scripts) run(ctx context.Context, script string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, script, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w\n%s%s", script, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (s scripts) lab(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	return s.run(ctx, labScript, args...)
}
