package try

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/report"
)

// Result is what a trial found. It is the output of `belay try -o json`.
type Result struct {
	// Daemon is the program's name. Its arguments can hold secrets and are never shown.
	Daemon string `json:"daemon"`
	// Unsupported lists the changes that fail on a plain mount, or do not outlast a clean unmount.
	Unsupported []Change   `json:"unsupported"`
	Restart     Restart    `json:"restart"`
	UnderBelay  UnderBelay `json:"underBelay"`
	// WithoutBelay is nil if damage ended the trial first.
	WithoutBelay *WithoutBelay `json:"withoutBelay"`
	// Damage is nil if none was seen.
	Damage *Damage `json:"damage"`
	Cost   Cost    `json:"cost"`
	// Traits are those that Belay assumed, but for a durability that is in Doubt.
	Traits daemons.Traits `json:"traits"`
	// Doubt is nil if the trial bears the assumed durability out.
	Doubt *Doubt `json:"doubt"`
	// LeftBehind is the trial's folder, if it could not be removed from a damaged store.
	LeftBehind string `json:"leftBehind,omitempty"`
}

// Restart says how the daemon came back under Belay.
type Restart struct {
	// Works says that it came back after every kill.
	Works bool `json:"works"`
	// A pause runs from a kill to serving again. A start is the daemon's own share of it.
	MedianPauseMs  float64 `json:"medianPauseMs"`
	LongestPauseMs float64 `json:"longestPauseMs"`
	MedianStartMs  float64 `json:"medianStartMs"`
}

// UnderBelay is the outcome of the kills on a kept mount.
type UnderBelay struct {
	Kills int `json:"kills"`
	// Held says that no call failed, and that the store has everything that was acknowledged.
	Held bool `json:"held"`
	// Problems are what the trial saw go wrong, and Lost the paths that Belay itself listed.
	Problems []string `json:"problems"`
	Lost     []string `json:"lost"`
}

// WithoutBelay is the outcome of the kills on a plain mount.
type WithoutBelay struct {
	// Forgets lists the changes that were gone when the daemon was killed just after them.
	Forgets []Change `json:"forgets"`
	// DurableAt lists the moments after which written bytes outlived the daemon, the earliest first.
	DurableAt []Moment `json:"durableAt"`
}

// Moment is a point in the life of a written file.
type Moment string

// The moments, in their order.
const (
	AtWrite    Moment = "write"
	AtFsync    Moment = "fsync"
	AtClose    Moment = "close"
	AfterClose Moment = "after-close"
	AtExit     Moment = "exit"
)

// Damage says that a kill cost the daemon what it had stored before, or its store altogether.
type Damage struct {
	// UnderBelay says that the kill was one of those on the kept mount.
	UnderBelay bool   `json:"underBelay"`
	Evidence   string `json:"evidence"`
}

// Doubt is about a durability that Belay assumed, and that the evidence does not support.
type Doubt struct {
	Durable daemons.Durability `json:"durable"`
	// Declared says that it came from the user, and is not built in.
	Declared bool   `json:"declared"`
	Reason   string `json:"reason"`
}

// Cost compares a plain mount with a kept one.
type Cost struct {
	Plain Speed `json:"plain"`
	Kept  Speed `json:"kept"`
}

// Speed is how fast a mount takes one large file, and many of 4 KiB.
type Speed struct {
	WriteMiBPerSecond float64 `json:"writeMiBPerSecond"`
	FilesPerSecond    float64 `json:"filesPerSecond"`
}

func newResult(daemon string) Result {
	return Result{Daemon: daemon, Unsupported: []Change{}, UnderBelay: UnderBelay{Problems: []string{}, Lost: []string{}}}
}

// Err says what was lost, if anything was. What a daemon merely forgets without Belay does not count.
func (r Result) Err() error {
	switch {
	case r.Damage != nil:
		return fmt.Errorf("%s damaged its own store when it was killed: check or discard this store, and keep backups of any that it serves", r.Daemon)
	case !r.UnderBelay.Held:
		return fmt.Errorf("not everything held under Belay: do not rely on it to keep a mount of %s", r.Daemon)
	case r.Doubt != nil && r.Doubt.Declared:
		return fmt.Errorf("the traits say \"durable: %s\", but %s: take that out, or a crash can lose writes unnoticed", r.Doubt.Durable, r.Doubt.Reason)
	}
	return nil
}

// Durability says in words when writes became durable.
func (w WithoutBelay) Durability() string {
	var moments []string
	for _, moment := range w.DurableAt {
		switch moment {
		case AtWrite:
			return "at once"
		case AtFsync, AtClose:
			moments = append(moments, "at "+string(moment))
		case AfterClose:
			moments = append(moments, fmt.Sprintf("within %.0f s of close", writeBackDelay.Seconds()))
		case AtExit:
		}
	}
	if len(moments) == 0 {
		return "only at a clean exit"
	}
	return strings.Join(moments, ", or ")
}

// Forgetfulness says in words what the daemon forgot.
func (r Result) Forgetfulness() string {
	switch {
	case r.WithoutBelay == nil:
		return "not known"
	case len(r.WithoutBelay.Forgets) == 0:
		return "nothing"
	case len(r.WithoutBelay.Forgets)+len(r.Unsupported) == len(changes()):
		return "everything"
	}
	return list(r.WithoutBelay.Forgets)
}

func list(changes []Change) string {
	names := make([]string, len(changes))
	for i, change := range changes {
		names[i] = string(change)
	}
	return strings.Join(names, ", ")
}

// Render writes the result for a person.
func (r Result) Render(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var err error
	row := func(label, format string, args ...any) {
		for line := range strings.Lines(fmt.Sprintf(format, args...)) {
			_, failure := fmt.Fprintf(table, "%s\t%s\n", label, report.Printable(strings.TrimSpace(line)))
			label, err = "", errors.Join(err, failure)
		}
	}
	row("Daemon", "%s", r.Daemon)
	if r.Restart.Works {
		row("Restarts", "yes, with a pause of %.0f ms (longest %.0f ms), of which its own start takes %.0f ms",
			r.Restart.MedianPauseMs, r.Restart.LongestPauseMs, r.Restart.MedianStartMs)
	} else {
		row("Restarts", "no")
	}
	row("Forgets when killed", "%s", r.Forgetfulness())
	if r.WithoutBelay != nil {
		row("Writes are durable", "%s", r.WithoutBelay.Durability())
	}
	if len(r.Unsupported) > 0 {
		row("Not supported, so not tried", "%s", list(r.Unsupported))
	}
	if kills := report.Counted(r.UnderBelay.Kills, "kill"); r.UnderBelay.Held {
		row("Under Belay", "everything held through %s", kills)
	} else {
		row("Under Belay", "NOT everything held through %s\n%s", kills, strings.Join(r.UnderBelay.Problems, "\n"))
	}
	if len(r.UnderBelay.Lost) > 0 {
		row("Belay listed as lost", "%s", report.Enumerate(r.UnderBelay.Lost))
	}
	switch {
	case r.Damage == nil:
		row("Damages its own store", "not in any way that shows through a mount; check an image with its own tool")
	case r.Damage.UnderBelay:
		row("Damages its own store", "YES, under Belay too\n%s", r.Damage.Evidence)
	default:
		row("Damages its own store", "YES, when killed without Belay\n%s", r.Damage.Evidence)
	}
	if r.LeftBehind != "" {
		row("Left in the store", "%s", r.LeftBehind)
	}
	row("One large file", "%.0f MiB/s plain, %.0f MiB/s under Belay", r.Cost.Plain.WriteMiBPerSecond, r.Cost.Kept.WriteMiBPerSecond)
	row("Small files", "%.0f a second plain, %.0f under Belay", r.Cost.Plain.FilesPerSecond, r.Cost.Kept.FilesPerSecond)
	if r.Doubt != nil {
		row("Left out of the traits", "\"durable: %s\", which Belay assumed, because %s", r.Doubt.Durable, r.Doubt.Reason)
	}
	traits, traitsErr := r.Traits.YAML()
	if err = errors.Join(err, traitsErr, table.Flush()); err == nil {
		_, err = fmt.Fprintf(out, "\n# The traits that Belay assumes, as a file for --traits\n%s", traits)
	}
	return err
}
