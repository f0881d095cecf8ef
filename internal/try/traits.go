package try

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// traitsFlag returns the arguments that give belay mount the declared traits. The user's own file
// may have been a pipe, or have changed since.
func (t *trial) traitsFlag() ([]string, error) {
	if t.Traits == nil {
		return nil, nil
	}
	path := filepath.Join(t.scratch, "traits.yaml")
	text, err := t.Traits.YAML()
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	return []string{"--traits", path}, err
}

// identify learns what Belay takes the daemon for, from the process that serves the kept mount.
func (t *trial) identify(pid int) {
	var subtype string
	if mounts, _ := fusemount.At(t.mountpoint()); len(mounts) > 0 {
		_, subtype, _ = strings.Cut(mounts[len(mounts)-1].Type, ".")
	}
	program, _ := os.Readlink(proc.Path(pid, "exe")) // Then the subtype decides alone, as it does for the mount.
	daemon := daemons.Identify(subtype, filepath.Base(program), t.Traits)
	queue, _ := daemon.FindQueue(pid, "") // What is declared is there in any case.
	t.result.Traits, t.beforeRestart, t.identified = daemon.Traits(), queue.BeforeRestart, true
}

// prepared prepares for a command line as for a restart, and returns the one to run: a daemon that would not
// start otherwise has not damaged its store. Belay's mending is left out: a plain mount is to
// show what the daemon does by itself.
func (t *trial) prepared(argv []string) ([]string, error) {
	if err := t.beforeRestart.Empty(); err != nil {
		return nil, err
	}
	path, argv, err := t.beforeRestart.RunFirst(argv[0], argv)
	if err != nil {
		return nil, err
	}
	return slices.Concat([]string{path}, argv[1:]), nil
}

// judgeTraits takes a durability that the trial does not bear out from the traits that it prints,
// since users save those. It never puts in a stronger one: a daemon that kept a write through a
// few kills may hold the next one back.
func (r *Result) judgeTraits(declared *daemons.Traits) {
	durable := r.Traits.Durable
	if durable == daemons.AtExit || durable == "" {
		return
	}
	reason := r.doubt(durable)
	if reason == "" {
		return
	}
	r.Traits = r.Traits.WithoutDurability()
	r.Doubt = &Doubt{Durable: durable, Declared: declared != nil && declared.Durable != "", Reason: reason}
}

// doubt says why the evidence does not support a durability other than AtExit, or returns nothing.
func (r *Result) doubt(durable daemons.Durability) string {
	if r.Damage != nil || r.WithoutBelay == nil {
		return "the store was damaged"
	}
	needed, mayForget := []Moment{AtClose}, []Change{ChangeWrite, ChangeFsync}
	switch durable {
	case daemons.AtOnce:
		needed, mayForget = []Moment{AtWrite, AtClose}, nil
	case daemons.AtFsync:
		needed, mayForget = []Moment{AtFsync, AtClose}, []Change{ChangeWrite}
	default:
	}
	forgets := slices.DeleteFunc(slices.Clone(r.WithoutBelay.Forgets), func(c Change) bool { return slices.Contains(mayForget, c) })
	if len(forgets) > 0 {
		return "the daemon forgot " + list(forgets)
	}
	for _, moment := range needed {
		if !slices.Contains(r.WithoutBelay.DurableAt, moment) {
			return fmt.Sprintf("no write was seen to be durable at %s", moment)
		}
	}
	if !r.UnderBelay.Held {
		return "not everything held under Belay"
	}
	return ""
}
