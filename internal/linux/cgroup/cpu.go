package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// HasNoCPULimit reports whether this process's cgroup and those above it, as far as they can be
// seen, are free of a CPU quota. When it cannot tell, it says no. root is the top of the file tree.
func HasNoCPULimit(root fs.FS) bool {
	own, _ := fs.ReadFile(root, "proc/self/cgroup") // Then no hierarchy is found.
	var unified string
	for line := range strings.Lines(string(own)) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), "cpu") {
			return noneLimits(root, "sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", "-1")
		} else if controllers == "" {
			unified = group
		}
	}
	return noneLimits(root, "sys/fs/cgroup", unified, "cpu.max", "max ")
}

// noneLimits looks at a file of each cgroup from one up to the top. In a container the top may be the
// container's own, and those below it then do not exist.
func noneLimits(root fs.FS, top, group, file, none string) bool {
	if _, err := fs.Stat(root, path.Join(top, "cgroup.procs")); err != nil || !path.IsAbs(group) || strings.HasPrefix(group, "/..") {
		return false
	}
	for ; ; group = path.Dir(group) {
		if text, err := fs.ReadFile(root, path.Join(top, group, file)); err == nil && !strings.HasPrefix(string(text), none) {
			return false
		}
		if group == "/" {
			return true
		}
	}
}
