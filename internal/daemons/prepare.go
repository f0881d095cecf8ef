package daemons

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/moby/sys/mountinfo"

	"github.com/belay-storage/belay/internal/linux/safepath"
)

// Preparation is what must be done before a daemon can start again. It is never done before the
// first start: what a folder holds then is not known to be scratch.
type Preparation struct {
	// EmptyFolders hold only scratch, and are emptied first.
	EmptyFolders []string `json:"emptyFolders,omitempty" yaml:"emptyFolders,omitempty,flow"`
	// Command runs next, as the daemon would. If it fails, so does that start.
	Command []string `json:"command,omitempty" yaml:"command,omitempty,flow"`
}

func (p Preparation) overlaid(declared Preparation) Preparation {
	p.EmptyFolders = distinct(slices.Concat(p.EmptyFolders, declared.EmptyFolders))
	if len(declared.Command) > 0 {
		p.Command = declared.Command
	}
	return p
}

// check judges a declaration by its text alone.
func (p Preparation) check() error {
	for _, folder := range p.EmptyFolders {
		if err := checkOwnFolder(folder); err != nil {
			return fmt.Errorf("beforeRestart.emptyFolders: %w", err)
		}
	}
	switch {
	case len(p.Command) > 0 && (p.Command[0] == "" || strings.HasPrefix(p.Command[0], "-")):
		return errors.New("beforeRestart.command must begin with a program")
	case slices.ContainsFunc(p.Command, func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return errors.New("beforeRestart.command has a NUL")
	}
	return nil
}

// checkOwnFolder refuses a path that cannot be that of a folder which a daemon has to itself. It
// catches a slip, such as a variable that was empty, and cannot know what else a user values.
func checkOwnFolder(folder string) error {
	// Below these a daemon may have a folder, and below the others not.
	shared := strings.Fields(`/ /dev/shm /home /home/* /home/*/.cache /home/*/.config /home/*/.local /home/*/.local/* /media /mnt /opt
		/root /root/.cache /root/.config /root/.local /root/.local/* /run /run/user /run/user/* /srv /tmp
		/var /var/cache /var/home /var/home/* /var/lib /var/lib/kubelet /var/log /var/run /var/spool /var/tmp`)
	system := strings.Fields("/belay /bin /boot /dev/shm/belay /etc /lib /lib32 /lib64 /proc /sbin /sys /usr /var/lib/belay")
	matches := func(pattern string) bool {
		matched, _ := filepath.Match(pattern, folder) // The patterns are sound.
		return matched
	}
	switch {
	case !filepath.IsAbs(folder):
		return fmt.Errorf("%q is not an absolute path", folder)
	case strings.ContainsFunc(folder, unicode.IsControl):
		return fmt.Errorf("%q has a control character", folder)
	case filepath.Clean(folder) != folder:
		return fmt.Errorf("%q is not a plain path: write it without \".\", \"..\" and spare slashes", folder)
	case slices.ContainsFunc(shared, matches), within(folder, "/dev") && !within(folder, "/dev/shm"),
		slices.ContainsFunc(system, func(tree string) bool { return within(folder, tree) }):
		return fmt.Errorf("%q holds more than a daemon's own files: give the daemon a folder of its own", folder)
	}
	return nil
}

// checkOffFUSE refuses a folder on a FUSE mount, without touching it. That may be the kept mount,
// where a call would wait for the very daemon that is to start, and the files are the user's.
// A container's root may be FUSE, and is never the kept mount.
func checkOffFUSE(folder string) error {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		family, _, _ := strings.Cut(m.FSType, ".")
		return family != "fuse" && family != "fuseblk" || m.Mountpoint == "/" || !within(folder, m.Mountpoint), false
	})
	if err == nil && len(mounts) > 0 {
		return fmt.Errorf("it lies on the FUSE mount %s", mounts[0].Mountpoint)
	}
	return err
}

// checkPossible says why the preparation would fail on this machine, as far as that shows now.
func (p Preparation) checkPossible() error {
	if err := p.eachFolder(safepath.CheckNoLinks); err != nil || len(p.Command) == 0 {
		return err
	}
	_, err := findProgram("sh")
	// Any other name depends on the daemon's PATH and working directory.
	if err == nil && filepath.IsAbs(p.Command[0]) {
		_, err = exec.LookPath(p.Command[0])
	}
	if err != nil {
		return fmt.Errorf("cannot run beforeRestart.command: %w", err)
	}
	return nil
}

// Empty empties the folders. It follows no link, and enters no mount below them.
func (p Preparation) Empty() error { return p.eachFolder(safepath.Empty) }

// eachFolder judges each folder afresh, since a stored queue may have been written by anyone who
// can write the daemon's files. One that does not exist is empty.
func (p Preparation) eachFolder(act func(folder string) error) (failures error) {
	for _, folder := range p.EmptyFolders {
		err := checkOwnFolder(folder)
		if err == nil {
			err = checkOffFUSE(folder)
		}
		if err == nil {
			err = act(folder)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, fmt.Errorf("cannot empty %s before a restart: %w", folder, err))
		}
	}
	return failures
}

// RunFirst returns a program and arguments that run the command, and then become the given ones.
func (p Preparation) RunFirst(path string, args []string) (string, []string, error) {
	if len(p.Command) == 0 {
		return path, args, nil
	}
	shell, err := findProgram("sh")
	if err != nil {
		return "", nil, fmt.Errorf("cannot run beforeRestart.command: %w", err)
	}
	// The script refers to the words by number, so the shell reads none of them. The standard input
	// is the daemon's, and may hold its password.
	var words strings.Builder
	for i := range p.Command {
		fmt.Fprintf(&words, ` "${%d}"`, i+1)
	}
	script := fmt.Sprintf(`(exec%s) </dev/null || { echo "beforeRestart.command failed with status $?" >&2; exit 1; }; shift %d; exec "$@"`,
		words.String(), len(p.Command))
	return shell, slices.Concat([]string{"sh", "-c", script, "sh"}, p.Command, []string{path}, args[1:]), nil
}

// findProgram also looks where an ordinary user's PATH does not.
func findProgram(name string) (string, error) {
	for _, folder := range []string{"", "/usr/sbin", "/sbin", "/bin"} {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", name)
}
