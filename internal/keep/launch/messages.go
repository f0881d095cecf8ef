package launch

import (
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/relay"
)

// A Run is steered by Endings and reports in Notices. In a pod both travel between two containers,
// so they may gain fields and must not change in any other way.

// Verb is a way to end a run.
type Verb string

const (
	// Kill ends it at once.
	Kill Verb = "kill"
	// Retire gives it a moment, so that another daemon can follow. One that saves at its exit gets the time of an unmount.
	Retire Verb = "retire"
	// Dismiss gives it the Ending's Patience.
	Dismiss Verb = "dismiss"
)

// Ending tells a Run to end. Its socket has been closed. A later one can only change the Patience.
type Ending struct {
	Verb     Verb
	Patience time.Duration
	// Left comes with Kill for a daemon that has closed its socket. If the process that served is
	// still there it may be saving, and the verb counts as Retire.
	Left bool
}

// Notice is news of a run. It has one part.
type Notice struct {
	// Queued says that the run waits for the last daemon to be gone, or that it waits no longer.
	Queued *bool `json:"queued,omitempty"`
	// Asking says the same of a wait for a person's answer.
	Asking  *bool    `json:"asking,omitempty"`
	Mounted *Mounted `json:"mounted,omitempty"`
	// Deserted says that the process which served is dead, while another keeps the socket open. That
	// may start a new one on it, which would know none of the open files.
	Deserted bool `json:"deserted,omitempty"`
	// Unmounted says that the daemon has unmounted while it served, and that nobody uses the mount.
	Unmounted bool `json:"unmounted,omitempty"`
	// Signalled comes with it if the daemon is known to have had a signal to end, which it may be obeying.
	Signalled bool   `json:"signalled,omitempty"`
	Ended     *Ended `json:"ended,omitempty"`
}

// Mounted says that the daemon has its socket.
type Mounted struct {
	Options     fusemount.Options `json:"options"`
	Traits      relay.Traits      `json:"traits"`
	Inheritance relay.Inheritance `json:"inheritance,omitzero"`
	// Started is that of relay.Daemon.
	Started time.Time `json:"started,omitzero"`
	// QuickExit says that the daemon has nothing to save at its exit.
	QuickExit bool `json:"known,omitempty"`
	// Unfit says why this daemon must not serve.
	Unfit string `json:"unfit,omitempty"`
	// Stranded names what the previous daemon has not uploaded, if this one uses another cache.
	Stranded string `json:"stranded,omitempty"`
	// Daemon is what it was taken for.
	Daemon daemons.Daemon `json:"-"`
}

// Ended says that every process of the run is gone.
type Ended struct {
	// Exit says how the daemon ended, or failed to start. It may be empty for one that was told to end.
	Exit string `json:"exit,omitempty"`
	// Output is its last lines, without secrets.
	Output string `json:"output,omitempty"`
	// Busy says that it was killed while it may have been storing data.
	Busy bool `json:"busy,omitempty"`
	// Parting is how it ended, before anything of it was killed.
	Parting supervise.Parting `json:"parting,omitempty"`
}

// LastWords returns the end of the output on one line, short enough for an Event.
func (e Ended) LastWords() string {
	const size = 600 // An Event has 1024 bytes, and the words of kubelet and of the node come first.
	said := strings.ReplaceAll(e.Output, "\n", " | ")
	return strings.ToValidUTF8(said[max(0, len(said)-size):], "")
}
