package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Password is what a store gives to a daemon that wants one. No file holds it.
const Password = "periwinkle-anvil-73"

// PasswordWay is how a person gives a mount command its password, once.
type PasswordWay string

const (
	// ByPipe is <(echo PASSWORD), for which the command line has SubstitutedPipe.
	ByPipe PasswordWay = "pipe"
	// ByStdin is echo PASSWORD | COMMAND.
	ByStdin PasswordWay = "stdin"
	// ByTerminal runs the command at a terminal, and types the password at the store's Prompt.
	ByTerminal PasswordWay = "terminal"
)

// SubstitutedPipe is what bash puts in place of a command's first <(...).
const SubstitutedPipe = "/dev/fd/63"

// piped returns a command line that runs argv with the password in a pipe, if that is the way.
func (way PasswordWay) piped(argv []string) []string {
	descriptor, ok := map[PasswordWay]string{ByPipe: "63", ByStdin: "0"}[way]
	if !ok {
		return argv
	}
	return slices.Concat([]string{"bash", "-c", `exec 9< <(echo "$0"); exec "$@" ` + descriptor + `<&9 9<&-`, Password}, argv)
}

// terminal is a pseudo-terminal whose screen is appended to a file.
type terminal struct {
	// path is the end that a program uses.
	path     string
	keyboard *os.File
	// held keeps the screen readable while no program has the terminal open.
	held *os.File
}

func openTerminal(screen string) (*terminal, error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	t := &terminal{keyboard: os.NewFile(uintptr(fd), "terminal")}
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		t.path = fmt.Sprint("/dev/pts/", number)
		t.held, err = Open(t.path, unix.O_RDWR|unix.O_NOCTTY, 0)
	}
	var file *os.File
	if err == nil {
		file, err = Open(screen, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o644)
	}
	if err != nil {
		t.close()
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	go func() {
		_, _ = io.Copy(file, t.keyboard) // It ends with the terminal.
		_ = file.Close()
	}()
	return t, nil
}

func (t *terminal) close() {
	if t != nil {
		_, _ = t.keyboard.Close(), t.held.Close()
	}
}

// Echoes reports whether the terminal of a mount with ByTerminal shows what is typed.
func (m *Mount) Echoes() (bool, error) {
	settings, err := unix.IoctlGetTermios(int(m.terminal.held.Fd()), unix.TCGETS)
	return err == nil && settings.Lflag&unix.ECHO != 0, err
}

// typePassword waits for the prompt, and then for the echo to be off: a person is slower than any program.
func (m *Mount) typePassword() error {
	err := Poll(Patience, func() error {
		if m.Foreground.Exited() {
			return nil
		}
		if !strings.Contains(m.Log(), m.Store.Prompt) {
			return fmt.Errorf("the screen lacks the prompt %q", m.Store.Prompt)
		}
		echoes, err := m.Echoes()
		if echoes {
			return errors.New("the terminal would show the password")
		}
		return err
	})
	if err == nil && !m.Foreground.Exited() {
		_, err = m.terminal.keyboard.WriteString(Password + "\r")
	}
	return err
}

// GocryptfsAsking is Gocryptfs, which gets its password in the given way.
func GocryptfsAsking(way PasswordWay) Daemon {
	return Daemon{Name: "gocryptfs", Tools: []string{"gocryptfs", "fusermount3", "bash"}, HardLinks: true, Configure: func(s *Store) error {
		cipher := s.Home + "/cipher"
		s.Password, s.Prompt = way, "Password:"
		s.Argv = []string{"gocryptfs", "-fg", "-nosyslog", cipher, "{}"}
		if way == ByPipe {
			s.Argv = slices.Insert(s.Argv, 1, "-passfile", SubstitutedPipe)
		}
		if err := os.Mkdir(cipher, 0o755); err != nil {
			return err
		}
		if _, err := Run(Command{Argv: ByStdin.piped([]string{"gocryptfs", "-init", "-q", "-scryptn", "10", cipher})}); err != nil {
			return err
		}
		return s.UsePlainMounts()
	}}
}
