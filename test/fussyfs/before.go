package fussyfs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/term"

	"github.com/belay-storage/belay/test/harness"
)

// beforeMount returns the habit's reason not to mount, if it has one.
func (d *daemon) beforeMount() error {
	switch d.habit {
	case GuardsItsSource:
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Source != d.store, false })
		if len(mounts) > 0 {
			return fmt.Errorf("the store is already mounted at %s", mounts[0].Mountpoint)
		}
		return err
	case PasswordFromFile:
		text, err := os.ReadFile(d.passwordFile)
		return checkPassword(string(text), err)
	case PasswordFromStdin:
		return checkPassword(bufio.NewReader(os.Stdin).ReadString('\n'))
	case PasswordFromTerminal:
		return checkPassword(askAtTerminal())
	case WantsABareFolder:
		if harness.Mounted(d.mountpoint) {
			return errors.New("the mount point is already mounted")
		}
		return wantEmpty(d.mountpoint)
	case WantsAnEmptyTempFolder:
		if err := wantEmpty(d.tempFolder); err != nil {
			return err
		}
		return harness.WriteFile(d.tempFile(), []byte("cached"))
	case CleansUp:
		d.cleanUp()
	default:
	}
	return nil
}

func (d *daemon) tempFile() string { return filepath.Join(d.tempFolder, "cached") }

func wantEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	return err
}

func checkPassword(line string, err error) error {
	if err != nil {
		return fmt.Errorf("read the password: %w", err)
	}
	if strings.TrimSuffix(line, "\n") != harness.Password {
		return errors.New("the password is wrong")
	}
	return nil
}

func askAtTerminal() (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = terminal.Close() }()
	if _, err := io.WriteString(terminal, prompt); err != nil {
		return "", err
	}
	line, err := term.ReadPassword(int(terminal.Fd()))
	_, _ = io.WriteString(terminal, "\n")
	return string(line), err
}
