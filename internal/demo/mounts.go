package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/dummyfs"
)

// mount is one side's dummyfs, in a folder of its own.
type mount struct {
	executable string
	home       string
	// foreground is the daemon of a plain mount, and `belay mount` for a kept one.
	foreground *process
	daemonPID  int
}

func (m *mount) point() string    { return filepath.Join(m.home, "mnt") }
func (m *mount) backing() string  { return filepath.Join(m.home, "backing") }
func (m *mount) stateDir() string { return filepath.Join(m.home, "state") }

func (m *mount) start(args ...string) (err error) {
	if err := errors.Join(os.MkdirAll(m.point(), 0o700), os.Mkdir(m.backing(), 0o700)); err != nil {
		return err
	}
	m.foreground, err = start(m.executable, filepath.Join(m.home, "log"), args...)
	return err
}

func (m *mount) mountPlain(ctx context.Context) error {
	if err := m.start("dummyfs", "--backing", m.backing(), m.point()); err != nil {
		return err
	}
	m.daemonPID = m.foreground.handle.Pid
	return m.foreground.await(ctx, func() error {
		if !dummyfs.Mounted(m.point()) {
			return errors.New("nothing is mounted")
		}
		return nil
	})
}

func (m *mount) mountKept(ctx context.Context) error {
	err := m.start("mount", "--state-dir", m.stateDir(), "--give-up", patience.String(), m.point(),
		"--", m.executable, "dummyfs", "--backing", m.backing(), "{}")
	if err == nil {
		m.daemonPID, err = m.awaitKeptDaemon(ctx)
	}
	return err
}

// awaitKeptDaemon returns the ID of the daemon once the mount is serving.
func (m *mount) awaitKeptDaemon(ctx context.Context) (int, error) {
	var status struct {
		State     string `json:"state"`
		DaemonPID int    `json:"daemonPID"`
	}
	err := m.foreground.await(ctx, func() error {
		text, err := output(ctx, m.executable, "status", "--state-dir", m.stateDir(), "-o", "json", m.point())
		if err != nil {
			return err
		}
		if err := json.Unmarshal(text, &status); err != nil {
			return fmt.Errorf("read belay status: %w", err)
		}
		if status.State != "serving" || status.DaemonPID <= 0 {
			return fmt.Errorf("the mount is %s", status.State)
		}
		return nil
	})
	return status.DaemonPID, err
}

func (m *mount) unmountKept(ctx context.Context) error {
	if _, err := output(ctx, m.executable, "unmount", "--state-dir", m.stateDir(), m.point()); err != nil {
		return err
	}
	return m.foreground.wait()
}

// close ends the mount from any state: half started, serving, dead or unmounted.
func (m *mount) close() error {
	if m.foreground == nil {
		return nil
	}
	m.foreground.terminate()
	err := m.foreground.wait()
	if dummyfs.Mounted(m.point()) {
		err = errors.Join(err, dummyfs.Detach(m.point()))
	}
	return err
}
