package daemons

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// invocation is how a process was started.
type invocation struct {
	args, env []string
	dir       string
	pid       int
}

func invocationOf(pid int) (invocation, error) {
	env, envErr := os.ReadFile(proc.Path(pid, "environ"))
	dir, dirErr := os.Readlink(proc.Path(pid, "cwd"))
	// This comes last: it shows whether the process was still whole when the others were read.
	args, argsErr := os.ReadFile(proc.Path(pid, "cmdline"))
	if err := errors.Join(argsErr, envErr, dirErr); err != nil {
		return invocation{}, err
	}
	if len(args) == 0 {
		return invocation{}, errors.New("it has exited")
	}
	split := func(text []byte) []string { return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00") }
	return invocation{args: split(args), env: split(env), dir: dir, pid: pid}, nil
}

func (i invocation) variable(name string) string {
	for _, variable := range i.env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func (i invocation) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(i.dir, path)
}
