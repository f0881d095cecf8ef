package relay

import (
	"io"
	"log/slog"
	"os"
	"time"
)

// MaxSpill is the bound on the spill file that leaves it to the disk's free space.
const MaxSpill = 1 << 40

// SavePatience is how long callers wait, on top of Config.GiveUp, for a daemon that the relay has
// dismissed while it held changes. Detach or Attach ends that allowance.
const SavePatience = 10 * time.Minute

// Limits bounds the write journal, in bytes.
type Limits struct {
	Memory int64 `json:"memory"`
	Spill  int64 `json:"spill"`
}

// Config is what a relay needs to serve one mount.
type Config struct {
	// Device is the mounted /dev/fuse descriptor.
	Device *os.File
	// State is the memory file from NewState. One relay at a time may use it.
	State *os.File
	// Spill takes the journal's overflow. It lives as long as State does.
	Spill *os.File
	// GiveUp is how long a caller waits for a daemon to come back.
	GiveUp time.Duration
	// HangTimeout is how long a daemon may leave a request unanswered before it
	// counts as lost, however busy it is. Zero means for ever.
	HangTimeout time.Duration
	// ForeignCallers says that the mount was made in another PID namespace, so that
	// the PID in a request names no process here.
	ForeignCallers bool
	// Proc, if set, is a proc file system of the PID namespace that the mount was made in, in place of /proc.
	Proc string
	// SharesProcess says that other relays run in this process, so that this one must not keep a processor while it waits.
	SharesProcess bool
	// FleetingCache says that the daemon's write cache may die with it, so that only an upload makes a closed file durable.
	FleetingCache bool
	// OfDaemon, if set, says whether a caller is a thread of a daemon that sees its own mount, and
	// whether that is dying. Such a call is part of the daemon's start, or holds up its exit.
	OfDaemon func(pid uint32) (own, dying bool)
	// Log must not block.
	Log *slog.Logger
	// Events receives each event in order, on the relay's loop. It must not block.
	Events func(Event)
	// AtRisk receives the files with writes that are not durable, soon after that
	// set changes, on the relay's loop. It must not block.
	AtRisk func([]FileStatus)
	// Rescue is a folder, made when it is needed, for the bytes of changes that could not be stored.
	Rescue string
	// Hidden receives the hidden files that this mount has in the store, soon after that set
	// changes, on the relay's loop. It must not block.
	Hidden func([]HiddenFile)
	// Leftovers are the hidden files of a mount that died whole. The relay clears them away once
	// it serves, and reports them to Hidden until then.
	Leftovers []HiddenFile
	// OpenNotifier returns a writer that passes each message on to Device from
	// another process. A notification can block in the kernel until a request is
	// answered, and a relay killed in that state could never exit. The relay asks
	// for a writer at the first notification, and again after a write fails.
	OpenNotifier func() (io.WriteCloser, error)
	// Crash, if set, is called at each crash point, so that a test can die there.
	Crash func(CrashPoint)
}

// HiddenFile is an open file that was given a hidden name when it lost its own.
type HiddenFile struct {
	// Path is relative to the mount point.
	Path string `json:"path"`
	// Was is its name in the same folder, while a rename that may yet fail is replacing it.
	Was string `json:"was,omitempty"`
}

// Durability says when a daemon has put a write where its own death cannot lose it.
type Durability string

const (
	// DurableAtExit is the rule for unknown daemons, and the zero value: a change counts as
	// stored only once a later run of the daemon shows it.
	DurableAtExit Durability = ""
	// DurableAtOnce means that the store has each change before the daemon answers.
	DurableAtOnce Durability = "at-once"
	// DurableAtFsync means that a successful fsync or release of the writing handle is enough.
	DurableAtFsync Durability = "fsync"
	// DurableAtLastClose means that readers must have been released too.
	DurableAtLastClose Durability = "last-close"
)

// Traits are the facts about a daemon that the protocol does not reveal. The zero
// value is safe for any daemon.
type Traits struct {
	Durability Durability `json:"durability,omitempty"`
	// StableInodes says that a file keeps its inode number across a restart.
	StableInodes bool `json:"stableInodes,omitempty"`
	// BlockSize is that of a daemon which changes part of a block by rewriting all of
	// it, and lets any handle read.
	BlockSize uint32 `json:"blockSize,omitempty"`
	// Linger, unless zero, says that the daemon has a write cache, and how long it waits after a
	// file's last close before it uploads. It goes with DurableAtLastClose.
	Linger time.Duration `json:"linger,omitempty"`
	// Buffers says that the daemon holds back even a truncation until the file is synced, and
	// that a sync may cost as much as storing the whole file. It goes with DurableAtFsync.
	Buffers bool `json:"buffers,omitempty"`
	// SyncsBesideWrites says that a file may change while the daemon syncs it, which the kernel never lets happen.
	SyncsBesideWrites bool `json:"syncsBesideWrites,omitempty"`
	// Disconnects says that EIO from the daemon means a lost connection, which a new run mends.
	Disconnects bool `json:"disconnects,omitempty"`
	// ForgetsEmptyFolders says that a folder with no file in it may exist only in the daemon's memory.
	ForgetsEmptyFolders bool `json:"forgetsEmptyFolders,omitempty"`
	// SoleClient says that nobody else changes the store while it is mounted, as with a disk
	// image. Whatever differs from what was acknowledged is then put right.
	SoleClient bool `json:"soleClient,omitempty"`
}

// honoursFsync reports whether a change is in the store once the daemon has answered an fsync.
func (t Traits) honoursFsync() bool {
	return t.Durability == DurableAtFsync || t.Durability == DurableAtOnce
}

// SavesAtExit reports whether the daemon may have work to do after its mount is gone, so that
// ending it early could lose data or damage its store.
func (t Traits) SavesAtExit() bool { return t.Durability == DurableAtExit }

// Daemon is a freshly started daemon, as the relay sees it.
type Daemon struct {
	// Run is the caller's name for this run of the daemon. Events repeat it.
	Run uint64
	// Socket is the relay's end of the pair from NewSocketPair. The relay closes it.
	Socket      *os.File
	Traits      Traits
	Inheritance Inheritance
	// Started is when this run's first process was started, or zero if that is not known.
	Started time.Time
	// AfterCleanExit says that the run before it was dismissed, and then exited with no sign
	// of a failure. The relay then compares less of what it stored.
	AfterCleanExit bool
	Untried        Untried
}

// EventKind names a change in the relay's condition.
type EventKind string

const (
	// EventGreeted says that the daemon answered INIT. PID is the process that did,
	// which is the real daemon even if it put itself in the background.
	EventGreeted EventKind = "greeted"
	// EventServing says that recovery is complete and callers are being answered.
	EventServing EventKind = "serving"
	// EventDaemonLost says that the relay has closed the daemon's socket, for the
	// given Reason. Whatever is left of the daemon must die before the next Attach.
	EventDaemonLost EventKind = "daemon-lost"
	// EventCheckpoint says that the relay has dismissed a healthy daemon, to have it store what it
	// holds. It must be left to exit as at an unmount, and another must then be attached. That
	// happens when the journal is filling up, and during a drain.
	EventCheckpoint EventKind = "checkpoint"
	// EventPaused follows Pause once the daemon has no request in hand.
	EventPaused EventKind = "paused"
	// EventUnmounted says that the kernel ended the mount. The relay drains by itself.
	EventUnmounted EventKind = "unmounted"
	// EventDrained says that every file is closed in the daemon. Reason is empty
	// unless writes were lost on the way.
	EventDrained EventKind = "drained"
	// EventDismissed follows Dismiss once the daemon's socket is closed.
	EventDismissed EventKind = "dismissed"
)

// Event reports a change in the relay's condition.
type Event struct {
	Kind   EventKind `json:"kind"`
	Run    uint64    `json:"run,omitempty"`
	PID    int       `json:"pid,omitempty"`
	Reason string    `json:"reason,omitempty"`
	// Left says that a lost daemon closed its socket, so its exit explains more than Reason.
	Left bool `json:"left,omitempty"`
	// Silence comes with EventSilent, and counts those since the daemon last answered.
	Silence int `json:"silence,omitempty"`
	// Question comes with EventCacheQuestion.
	Question *CacheQuestion `json:"question,omitempty"`
}

// Protection says what a daemon's death would do to a file's recent writes.
type Protection string

const (
	// Protected writes are in the journal and would be replayed.
	Protected Protection = "protected"
	// Unprotected writes did not fit in the journal and would be lost.
	Unprotected Protection = "unprotected"
	// Lost writes could not be recovered. The file gives EIO until it is replaced, removed or acknowledged.
	Lost Protection = "lost"
)

// FileStatus describes a file with writes that are not known to be durable.
type FileStatus struct {
	// Path is relative to the mount point.
	Path       string     `json:"path"`
	Bytes      int64      `json:"bytes"`
	Protection Protection `json:"protection"`
}

// Status is a snapshot of a relay.
type Status struct {
	// Serving is false while there is no daemon or recovery is under way.
	Serving bool `json:"serving"`
	// Attached says that there is a daemon, and that it has not been told that the mount is over.
	Attached bool `json:"attached,omitempty"`
	// GaveUp says that the daemon has been away too long and calls fail at once.
	GaveUp bool `json:"gaveUp"`
	// Nodes, Handles and Requests are the sizes of the tables.
	Nodes    int `json:"nodes"`
	Handles  int `json:"handles"`
	Requests int `json:"requests"`
	// UndurableBytes counts the bytes written that are not known to be stored, and
	// UndurableChanges the changes of any kind that the history holds.
	UndurableBytes   int64 `json:"undurableBytes"`
	UndurableChanges int   `json:"undurableChanges,omitempty"`
	// JournalMemoryBytes and JournalSpillBytes are the space that the journal takes.
	JournalMemoryBytes int64 `json:"journalMemoryBytes"`
	JournalSpillBytes  int64 `json:"journalSpillBytes"`
	// Files has every file that is lost or unprotected, and up to a thousand others.
	Files []FileStatus `json:"files"`
	// Lost has the paths whose acknowledged changes the store lacks, in order. Rescue is the
	// folder with their bytes, if any were saved.
	Lost   []string `json:"lost,omitempty"`
	Rescue string   `json:"rescue,omitempty"`
	// Damage says why the store is taken for damaged. Changes then fail with EROFS.
	Damage string `json:"damage,omitempty"`
	// OldestRequest names the kind of the request that has gone unanswered for longest, a wait
	// for a lock apart, and OldestRequestAge says for how long.
	OldestRequest    string        `json:"oldestRequest,omitempty"`
	OldestRequestAge time.Duration `json:"oldestRequestAge,omitempty"`
	// Silence is that of the last EventSilent, or zero if the daemon has answered since or is being dismissed.
	Silence int `json:"silence,omitempty"`
}

// CrashPoint names a moment at which the relay's death is most awkward.
type CrashPoint string

// The crash points, in the order that a request meets them.
const (
	CrashAfterRead    CrashPoint = "after-read"    // a request is out of the kernel and in no table
	CrashAfterSend    CrashPoint = "after-send"    // the daemon has a change and has not answered
	CrashAfterHide    CrashPoint = "after-hide"    // an open file is renamed aside, and the tables do not know
	CrashBeforeCommit CrashPoint = "before-commit" // the tables are changed and the change is not committed
	CrashBeforeAnswer CrashPoint = "before-answer" // the answer is committed and the kernel does not have it
	CrashAfterAnswer  CrashPoint = "after-answer"  // the kernel has the answer and the request is still recorded
	CrashAfterSpill   CrashPoint = "after-spill"   // a write is in the spill file and not in the journal
	CrashDuringSettle CrashPoint = "during-settle" // recovery is finding out what a request in flight did
	CrashDuringReplay CrashPoint = "during-replay" // recovery has replayed part of a journal
)

// CrashTimeAside is the moment of a rename at which a file in a write cache has a time that is not its own.
const CrashTimeAside CrashPoint = "time-aside"

// CrashPoints lists the crash points that need no write cache.
func CrashPoints() []CrashPoint {
	return []CrashPoint{
		CrashAfterRead, CrashAfterSend, CrashAfterHide, CrashBeforeCommit, CrashBeforeAnswer,
		CrashAfterAnswer, CrashAfterSpill, CrashDuringSettle, CrashDuringReplay,
	}
}
