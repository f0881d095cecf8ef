package launch

import (
	"io"
	"log/slog"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// Queues remembers where the last daemon left work unfinished, for longer than a Launcher lives.
type Queues interface {
	LoadQueue() (daemons.Queue, error)
	StoreQueue(daemons.Queue) error
}

// Launcher runs the daemon of one mount, one run at a time.
type Launcher struct {
	// Reaper must report each exit to Exited.
	Reaper *proc.Reaper
	// Fate spares the descendants that are not the daemon's.
	Fate   func(proc.Process) proc.Fate
	Queues Queues
	Log    *slog.Logger
	// Sink takes the daemon's output.
	Sink io.Writer

	mender daemons.Mender
	// monitor protects exits, and each Run.
	monitor supervise.Monitor
	// exits are those of children since the present run began.
	exits []proc.Exit
	// signals is that of the last run, if they can be counted.
	signals *proc.SignalCount
}

// Exited hears of a child's end.
func (l *Launcher) Exited(exit proc.Exit) {
	l.monitor.Update(func() {
		const kept = 64 // A daemon may leave any number of orphans.
		l.exits = append(l.exits[max(0, len(l.exits)-kept):], exit)
	})
}

// Processes lists the daemon's.
func (l *Launcher) Processes() []proc.Process { return l.Reaper.Descendants(l.Fate) }

// Wake continues a daemon that is stopped, and would use up an unmount's time.
func (l *Launcher) Wake() { supervise.Continue(l.Processes()) }

// Examine looks at a daemon that answers nothing.
func (l *Launcher) Examine() supervise.Vitals { return supervise.Examine(l.Processes()) }

// Ask answers the relay's question about the daemon's write cache.
func (l *Launcher) Ask(question relay.CacheQuestion) relay.CacheAnswer {
	return l.mender.Answer(question)
}

// Job is what a run is to start.
type Job struct {
	// Name is all that may be shown of the command.
	Name string
	// Path is the program. Args begins with its name, and may hold the Placeholder.
	Path      string
	Args, Env []string
	Dir       string
	// Traits, if set, are declared for the daemon.
	Traits *daemons.Traits
	// View is closed with the run.
	View View
	// Folder is a private one for the stand-ins.
	Folder string
	// OneMount refuses a FUSE mount on any other folder.
	OneMount bool
	// Confined says that mount(2) may be refused, so that stand-ins need a socket.
	Confined bool
	// Inherit are further descriptors for the daemon, from 3 on. They stay the caller's, as those of Sources do.
	Inherit []int
	Sources []Source
	// Secrets are hidden in the daemon's output. With HoldOutput, it is held back until the daemon serves.
	Secrets    []string
	HoldOutput bool
	// UnmountTimeout is how long a daemon that saves at its exit may take when it is retired.
	UnmountTimeout time.Duration

	// The rest may be nil. Started hears of the first process, and Learn of an input that has grown.
	Started func(proc.ID)
	Learn   func(Input)
	// Vet refuses a daemon for where it keeps its uploads.
	Vet func(daemons.Queue) error
	// Use says how the mount stands. Without it, a daemon cannot end the mount.
	Use func() Use
	// EndBy returns the deadline of an unmount, or zero. That takes the place of any other for a daemon that is saving.
	EndBy func() supervise.Instant
}

// Use is how a mount stands when its daemon unmounts.
type Use int

const (
	// InUse means that an application has a file open, or that this is not known.
	InUse Use = iota
	// Unused means that none has.
	Unused
	// Dismissed means that the relay has told the daemon that the mount is over.
	Dismissed
)
