package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
)

// State is the state field of belay status.
type State string

// The states of a kept mount.
const (
	Starting    State = "starting"
	Serving     State = "serving"
	Recovering  State = "recovering"
	Unavailable State = "unavailable"
	Upgrading   State = "upgrading"
	Unmounting  State = "unmounting"
)

// Protection is the protection field of a file in belay status.
type Protection string

// What a daemon's death would do to a file's writes.
const (
	Protected   Protection = "protected"
	Unprotected Protection = "unprotected"
	Lost        Protection = "lost"
)

// Status is the output of belay status -o json. It is declared apart from the
// product's type, so that renaming a field there fails the tests.
type Status struct {
	Mountpoint         string       `json:"mountpoint"`
	State              State        `json:"state"`
	Daemon             string       `json:"daemon"`
	DaemonPID          int          `json:"daemonPID"`
	RelayPID           int          `json:"relayPID"`
	HolderPID          int          `json:"holderPID"`
	Restarts           int          `json:"restarts"`
	LastExit           string       `json:"lastExit"`
	CrashLoop          string       `json:"crashLoop"`
	LastPauseMs        float64      `json:"lastPauseMs"`
	LastDaemonStartMs  float64      `json:"lastDaemonStartMs"`
	UndurableBytes     int64        `json:"undurableBytes"`
	JournalMemoryBytes int64        `json:"journalMemoryBytes"`
	JournalSpillBytes  int64        `json:"journalSpillBytes"`
	Nodes              int          `json:"nodes"`
	Handles            int          `json:"handles"`
	Requests           int          `json:"requests"`
	Files              []FileStatus `json:"files"`
	UndurableChanges   int          `json:"undurableChanges"`
	Lost               []string     `json:"lost"`
	LostCount          int          `json:"lostCount"`
	Rescue             string       `json:"rescue"`
	Damage             string       `json:"damage"`
	Uploads            []string     `json:"uploads"`
	OldestRequest      string       `json:"oldestRequest"`
	OldestRequestMs    float64      `json:"oldestRequestMs"`
}

// FileStatus is a file with writes that are not durable.
type FileStatus struct {
	Path       string     `json:"path"`
	Bytes      int64      `json:"bytes"`
	Protection Protection `json:"protection"`
}

// Role names a process of a kept mount.
type Role string

// The roles that belay status names.
const (
	RoleDaemon Role = "daemon"
	RoleRelay  Role = "relay"
	RoleHolder Role = "holder"
)

// Roles lists every role.
func Roles() []Role { return []Role{RoleDaemon, RoleRelay, RoleHolder} }

// PID returns the process in a role, or 0.
func (s Status) PID(role Role) int {
	return map[Role]int{RoleDaemon: s.DaemonPID, RoleRelay: s.RelayPID, RoleHolder: s.HolderPID}[role]
}

// Whole reports whether the mount serves, with a live process in every role.
func (s Status) Whole() bool {
	return s.State == Serving && Alive(s.DaemonPID) && Alive(s.RelayPID) && Alive(s.HolderPID)
}

// Status runs belay status, whose exit status must be 1 just when something is lost or damaged.
func (m *Mount) Status() (Status, error) {
	var status Status
	result, err := Belay("status", m.Dir, "-o", "json", "--state-dir", m.StateDir)
	if err != nil && (result.Code != 1 || result.Stdout == "") {
		return status, err
	}
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		return status, fmt.Errorf("decode status %q: %w", result.Stdout, err)
	}
	if loud := len(status.Lost) > 0 || status.Damage != ""; loud != (result.Code == 1) {
		return status, fmt.Errorf("belay status exits with %d for %+v", result.Code, status)
	}
	return status, nil
}

func (m *Mount) statusIf(ready func(Status) bool) (Status, error) {
	status, err := m.Status()
	if err == nil && !ready(status) {
		err = fmt.Errorf("the status is still %+v", status)
	}
	return status, err
}

// Await polls the status until ready accepts it.
func (m *Mount) Await(ready func(Status) bool) (Status, error) {
	var status Status
	err := Poll(Patience, func() (err error) {
		status, err = m.statusIf(ready)
		return err
	})
	return status, err
}

// AwaitRecovery waits until the mount is whole with a later daemon than in before.
func (m *Mount) AwaitRecovery(before Status) (Status, error) {
	return m.Await(func(s Status) bool { return s.Restarts > before.Restarts && s.Whole() })
}

// Kill sends SIGKILL to the process in a role, as soon as there is one, and returns
// the status that named it. On a plain mount it kills the daemon and waits for its end.
func (m *Mount) Kill(role Role) (Status, error) {
	if m.plain {
		m.Foreground.Signal(syscall.SIGKILL)
		_, err := m.Foreground.Wait(Patience)
		return Status{}, err
	}
	return m.Await(func(s Status) bool { return s.Kill(role) })
}

// Kill sends SIGKILL to the process that s names, and reports whether it was alive.
func (s Status) Kill(role Role) bool {
	pid := s.PID(role)
	return pid > 0 && Alive(pid) && syscall.Kill(pid, syscall.SIGKILL) == nil
}

// Restart kills the process in a role and waits for the recovery.
func (m *Mount) Restart(role Role) (Status, error) {
	before, err := m.Kill(role)
	if err != nil || m.plain {
		return before, err
	}
	return m.AwaitRecovery(before)
}

// ArmCrash makes the relay kill itself when it next reaches the named crash point.
func (m *Mount) ArmCrash(point string) error {
	if err := WriteFile(m.CrashFile+".new", []byte(point)); err != nil {
		return err
	}
	return os.Rename(m.CrashFile+".new", m.CrashFile)
}

// CrashFired reports whether the relay has reached the point given to ArmCrash.
func (m *Mount) CrashFired() bool {
	_, err := os.Stat(m.CrashFile)
	return os.IsNotExist(err)
}
