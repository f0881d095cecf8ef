package launch

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Placeholder stands for the mount point in a daemon's arguments.
const Placeholder = "{}"

// CheckArgs refuses a command line that has no place for the mount point.
func CheckArgs(args []string) error {
	if len(args) == 0 {
		return errors.New("no daemon is given")
	}
	if !slices.ContainsFunc(args[1:], func(arg string) bool { return strings.Contains(arg, Placeholder) }) {
		return fmt.Errorf("the arguments of %s lack %s: write it where the daemon expects its mount point",
			filepath.Base(args[0]), Placeholder)
	}
	return nil
}

func substitute(args []string, mountpoint string) []string {
	args = slices.Clone(args)
	for i := 1; i < len(args); i++ {
		args[i] = strings.ReplaceAll(args[i], Placeholder, mountpoint)
	}
	return args
}

func environment(env []string, standIns string) []string {
	path := "/usr/local/bin:/usr/bin:/bin"
	var kept []string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		} else {
			kept = append(kept, variable)
		}
	}
	return append(kept, "PATH="+standIns+":"+path)
}
