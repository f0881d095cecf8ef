package onhost

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/linux/fusemount"
)

// verbatim is a string that JSON keeps whole even if it is not UTF-8.
type verbatim string

func (v verbatim) MarshalText() ([]byte, error) { return []byte(strconv.Quote(string(v))), nil }

func (v *verbatim) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(string(text))
	*v = verbatim(plain)
	return err
}

func convert[To, From ~string](texts []From) []To {
	converted := make([]To, len(texts))
	for i, text := range texts {
		converted[i] = To(text)
	}
	return converted
}

// command is a daemon's command line.
type command struct {
	Path verbatim   `json:"path"`
	Args []verbatim `json:"args"`
	// Marked is Args with the placeholder for the mount point, if they name that once by its path instead.
	Marked []verbatim `json:"marked,omitempty"`
	// Unplaced says that no argument names the mount point.
	Unplaced bool            `json:"unplaced,omitempty"`
	Traits   *daemons.Traits `json:"traits,omitempty"`
}

// marked returns the arguments in a form that another path can be put in.
func (c command) marked() ([]string, error) {
	if args := convert[string](c.Args); launch.CheckArgs(args) == nil {
		return args, nil
	}
	if c.Marked == nil {
		return nil, fmt.Errorf("here %s must be given another folder than the mount point, and exactly one of its arguments "+
			"must say where: write %s where it expects its mount point", c.name(), launch.Placeholder)
	}
	return convert[string](c.Marked), nil
}

// name is all that may be shown of a command: its arguments can hold secrets.
func (c command) name() string { return filepath.Base(string(c.Path)) }

// resolveCommand finds the daemon on this process's PATH.
func resolveCommand(argv []string, mountpoint string) (command, error) {
	if len(argv) == 0 {
		return command{}, errors.New("no daemon is given")
	}
	path, err := exec.LookPath(argv[0])
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return command{}, fmt.Errorf("the daemon %s is not found on PATH: install it, or give its path", argv[0])
	case err != nil:
		return command{}, fmt.Errorf("cannot run the daemon: %w", err)
	}
	if path, err = filepath.Abs(path); err != nil {
		return command{}, fmt.Errorf("find the daemon %s: %w", argv[0], err)
	}
	resolved := command{Path: verbatim(path), Args: convert[verbatim](argv)}
	named, placeholder := 0, launch.CheckArgs(argv) == nil
	for i, arg := range append([]string{path}, argv[1:]...) {
		key, value, _ := strings.Cut(arg, "=")
		var mark string
		switch {
		case !placeholder && i > 0 && names(arg, mountpoint):
			mark = launch.Placeholder
		case !placeholder && i > 0 && names(value, mountpoint):
			mark = key + "=" + launch.Placeholder
		case leadsInto(arg, mountpoint), filepath.IsAbs(value) && leadsInto(value, mountpoint):
			return command{}, fmt.Errorf("%s lies in the mount point, which the mount will cover: keep the daemon's files elsewhere", arg)
		default:
			continue
		}
		if named++; named == 1 {
			resolved.Marked = slices.Clone(resolved.Args)
			resolved.Marked[i] = verbatim(mark)
		} else {
			resolved.Marked = nil // One may be a bucket of the same name, or the folder's own content.
		}
	}
	resolved.Unplaced = named == 0 && !placeholder
	return resolved, nil
}

func names(arg, mountpoint string) bool {
	path, err := fusemount.Canonical(arg)
	return arg != "" && err == nil && path == mountpoint
}

// leadsInto reports whether an argument is a path in the mount point. A relative one
// may be a mere word, so it counts only if there is something there for a daemon to use.
func leadsInto(arg, mountpoint string) bool {
	if filepath.IsAbs(arg) && keep.Within(filepath.Clean(arg), mountpoint) {
		return true
	}
	path, err := fusemount.Canonical(arg)
	if err != nil || !keep.Within(path, mountpoint) {
		return false
	} else if filepath.IsAbs(arg) {
		return true
	}
	// From inside the folder, a relative path stays below the mount.
	if here, err := unix.Getwd(); err != nil || keep.Within(here, mountpoint) {
		return false
	}
	if mounts, err := fusemount.At(mountpoint); err != nil || len(mounts) > 0 {
		return path != mountpoint
	}
	entries, err := os.ReadDir(mountpoint)
	return path != mountpoint || (err == nil && len(entries) > 0)
}

// daemonEnvironment returns this process's environment, with defaults for what it lacks.
func daemonEnvironment(defaults []string) []verbatim {
	env := os.Environ()
	for _, variable := range defaults {
		name, _, _ := strings.Cut(variable, "=")
		if _, set := os.LookupEnv(name); !set {
			env = append(env, variable)
		}
	}
	return convert[verbatim](env)
}
