// Package scripted is a FUSE daemon that dies, stalls or talks nonsense at the request
// that a test names. Otherwise it serves a folder, and holds locks itself.
//
// The test and the daemon share files in the store's home folder, so an order
// outlives a restart. The daemon takes an order by renaming it, so it acts once.
package scripted

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/test/harness"
)

// Op names a request.
type Op string

// The requests that can be trapped, and that Calls records.
const (
	Mkdir       Op = "mkdir"
	Mknod       Op = "mknod"
	Create      Op = "create"
	Symlink     Op = "symlink"
	Link        Op = "link"
	Unlink      Op = "unlink"
	Rmdir       Op = "rmdir"
	Rename      Op = "rename"
	Open        Op = "open"
	Write       Op = "write"
	Setattr     Op = "setattr"
	Setxattr    Op = "setxattr"
	Removexattr Op = "removexattr"
	Fsync       Op = "fsync"
	Flush       Op = "flush"
	Fallocate   Op = "fallocate"
	CopyRange   Op = "copy_file_range"
	Lseek       Op = "lseek"
	LockWait    Op = "setlkw"
)

// Action is what the daemon does with a trapped request.
type Action string

// The actions. Those that send a malformed message then leave the request unanswered.
const (
	DieBefore       Action = "killed-before-applied"
	DieAfter        Action = "applied-then-killed"
	FailThenDie     Action = "failed-then-killed" // with EIO, and a moment later
	Fail            Action = "failed"             // with EIO
	PutOff          Action = "applied-at-exit"    // for Unlink
	Stall           Action = "stall"              // until Release or an interrupt
	Hold            Action = "hold"               // until Release
	SendRunt        Action = "shorter-than-a-header"
	SendWrongLength Action = "wrong-length"
	SendShortBody   Action = "short-body"
	SendBadErrno    Action = "positive-errno"
	SendNoise       Action = "noise"
)

// Trap orders an action for the next matching request.
type Trap struct {
	Op Op
	// Name is the request's first name or attribute. Empty matches any.
	Name   string
	Action Action
}

// Call is a request that reached the daemon.
type Call struct {
	Op            Op
	Name          string
	UID, GID, PID uint32
}

// NoticeKind names a notification.
type NoticeKind string

// The notifications that the daemon can send.
const (
	InvalidateContent NoticeKind = "content"
	InvalidateEntry   NoticeKind = "entry"
	Delete            NoticeKind = "delete"
	StoreData         NoticeKind = "store"
	RetrieveData      NoticeKind = "retrieve"
)

// Notice orders a notification about a path that the daemon has looked up.
type Notice struct {
	Kind NoticeKind
	Path string
	Data []byte
}

type noticeResult struct {
	Error string
	Data  []byte
}

// Option is a flag of the daemon.
type Option string

// The daemon's options. Any other is passed on as a mount option.
const (
	// LongCache lets the kernel keep names, attributes and pages for an hour.
	LongCache Option = "long-cache"
	// NoPassthrough stops the daemon from offering its files to the kernel, which
	// would keep them open, and locked, after the daemon's death.
	NoPassthrough Option = "no-passthrough"
	// StreamsOnly refuses to open a file for writing unless that empties it, and for reading while it is written.
	StreamsOnly Option = "streams-only"
	// StableInodes shows a root with a large inode number, so that Belay takes all numbers for the store's.
	StableInodes Option = "stable-inodes"
	// AllowOther admits other users.
	AllowOther Option = "allow_other"
	// DefaultPermissions makes the kernel check file modes.
	DefaultPermissions Option = "default_permissions"
)

// Helper must be passed to harness.Main.
func Helper() harness.Helper { return harness.Helper{Name: "scripted", Run: serve} }

// Daemon is the recipe for the scripted daemon.
func Daemon(options ...Option) harness.Daemon {
	return harness.Daemon{Name: "scripted", HardLinks: true, Configure: func(s *harness.Store) error {
		s.Argv = Helper().Argv(s.Home, s.Dir, "{}")
		for _, option := range options {
			s.Argv = append(s.Argv, string(option))
		}
		return nil
	}}
}

// Control gives orders to the daemon of one store.
type Control struct{ home string }

// ControlOf returns the control of a store that Daemon prepared.
func ControlOf(store *harness.Store) Control { return Control{store.Home} }

type mailbox string

const (
	trapBox    mailbox = "trap"
	sprungBox  mailbox = "sprung"
	releaseBox mailbox = "release"
	callsBox   mailbox = "calls"
	noticeBox  mailbox = "notice"
	resultBox  mailbox = "result"
)

func (c Control) path(box mailbox) string { return filepath.Join(c.home, string(box)) }

func (c Control) has(box mailbox) bool {
	_, err := os.Stat(c.path(box))
	return err == nil
}

type message interface{ Trap | Notice | noticeResult }

func post[M message](c Control, box mailbox, m M) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(c.path(box)+".new", data, 0o644), os.Rename(c.path(box)+".new", c.path(box)))
}

func peek[M message](c Control, box mailbox) (M, error) {
	var m M
	data, err := os.ReadFile(c.path(box))
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	return m, err
}

// Arm sets the trap.
func (c Control) Arm(trap Trap) error { return post(c, trapBox, trap) }

// Sprung returns nil once a request has met the trap.
func (c Control) Sprung() error {
	if c.has(trapBox) || !c.has(sprungBox) {
		return errors.New("no request has met the trap")
	}
	return nil
}

// Release lets a stalled request go on.
func (c Control) Release() error { return os.WriteFile(c.path(releaseBox), nil, 0o644) }

// Calls returns the requests of one kind that any run of the daemon has received.
func (c Control) Calls(op Op) ([]Call, error) {
	data, err := os.ReadFile(c.path(callsBox))
	if err != nil {
		return nil, err
	}
	var calls []Call
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var call Call
		if err := decoder.Decode(&call); errors.Is(err, io.EOF) {
			return calls, nil
		} else if err != nil {
			return nil, err
		}
		if call.Op == op {
			calls = append(calls, call)
		}
	}
}

// Notify makes the daemon send a notification. For RetrieveData it returns the data.
func (c Control) Notify(notice Notice) ([]byte, error) {
	if err := post(c, noticeBox, notice); err != nil {
		return nil, err
	}
	var result noticeResult
	err := harness.Poll(harness.Patience, func() (err error) {
		result, err = peek[noticeResult](c, resultBox)
		return err
	})
	if err != nil {
		return nil, err
	}
	if result.Error != "" {
		err = errors.New(result.Error)
	}
	return result.Data, errors.Join(err, os.Remove(c.path(resultBox)))
}
