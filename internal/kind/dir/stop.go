package dir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// StopWrites makes the folder read-only in each container of some pods, given by their UIDs. device is
// that of its mounts. The kernel refuses this while a file is open for writing, and has no way to take
// such a file from a process. So that container is killed, as kubelet does when an emptyDir outgrows its limit.
func (f Folder) StopWrites(device uint64, pods []string) error {
	var last error
	writable := func(m mount.Mount) bool {
		return m.Device == device && f.names(m) && !m.ReadOnly && !m.Covered && !strings.HasPrefix(m.Path, f.KubeletDir+"/")
	}
	err := mount.EachElsewhere(f.ProcDir, writable, func(process string, mounts mount.Table) {
		groups, _ := os.ReadFile(filepath.Join(process, "cgroup")) // It may have ended.
		if !inPod(string(groups), pods) {
			return
		}
		for _, m := range mounts {
			failure := mount.MakeReadOnlyIn(process, m)
			if errors.Is(failure, unix.EBUSY) {
				failure = f.kill(string(groups), pods)
			}
			if failure != nil && !errors.Is(failure, os.ErrNotExist) && !errors.Is(failure, unix.ESRCH) {
				last = failure
			}
		}
	})
	return errors.Join(err, last)
}

// inPod goes by the names that kubelet gives to cgroups, with either of its drivers.
func inPod(cgroup string, pods []string) bool {
	return slices.ContainsFunc(pods, func(uid string) bool {
		return strings.Contains(cgroup, "/pod"+uid+"/") || strings.Contains(cgroup, "-pod"+strings.ReplaceAll(uid, "-", "_")+".slice/")
	})
}

var errCannotKill = errors.New("a container has a file open for writing, and can go on with that one: only with cgroup v2 and Linux 5.14 can this node end it")

// kill takes the lines of proc_pid_cgroup(5). A signal would not do: the plugin has a PID namespace of its own.
func (f Folder) kill(groups string, pods []string) error {
	_, group, _ := strings.Cut("\n"+groups, "\n0::")
	if group, _, _ = strings.Cut(group, "\n"); !inPod(group, pods) || strings.Contains(group, "/..") {
		return errCannotKill
	}
	// Beside cgroup v1, the hierarchy of v2 has a folder of its own.
	for _, root := range []string{f.CgroupDir, filepath.Join(f.CgroupDir, "unified")} {
		if file, err := os.OpenFile(filepath.Join(root, group, "cgroup.kill"), os.O_WRONLY, 0); err == nil {
			_, err = file.WriteString("1")
			return errors.Join(err, file.Close())
		}
	}
	return errCannotKill
}
