package fstab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// Command returns the daemon's command line, with mountpoint where it expects that. The program is
// the one that mount(8) would have come to without Belay: the daemon's own helper, or else the daemon.
func (m Mount) Command(mountpoint string) ([]string, error) {
	names := []string{"mount.fuse." + m.Daemon, "mount." + m.Daemon, m.Daemon}
	if strings.Contains(m.Daemon, "/") {
		names = []string{m.Daemon}
	}
	at := slices.IndexFunc(names, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if at < 0 {
		return nil, fmt.Errorf("the daemon %s is not installed: there is no program %s", m.Daemon, strings.Join(names, " or "))
	}
	argv := []string{names[at]}
	if m.Store != "" {
		argv = append(argv, m.Store)
	}
	argv = append(argv, mountpoint)
	if len(m.Options.Daemon) > 0 {
		argv = append(argv, "-o", strings.Join(m.Options.Daemon, ","))
	}
	return argv, nil
}

// PrepareProcess gives this process, and so the daemon, what a boot does not: a HOME and a full PATH.
// It also leaves the working directory, which may lie in another mount and would keep that busy.
func PrepareProcess() error {
	path := filepath.SplitList(os.Getenv("PATH"))
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	home := os.Getenv("HOME")
	if home == "" {
		home = "/root"
		if self, err := user.Current(); err == nil && self.HomeDir != "" {
			home = self.HomeDir
		}
	}
	return errors.Join(os.Setenv("PATH", strings.Join(path, ":")), os.Setenv("HOME", home), os.Chdir("/"))
}
