// Package daemons holds all that Belay knows about particular FUSE daemons.
//
// The protocol does not say when a write is safe from the daemon's own death, or whether inode
// numbers outlast it. Such facts are [Traits]. Those of the daemons in known.go are built in, and a
// user can declare them for any daemon. One with neither gets the rule that is safe for all, at
// the cost of a longer journal and a more patient unmount.
//
// A daemon that needs mending after a kill also has code, in the files that bear its name. Nothing
// that a user declares turns that code off: a declaration that it cannot work with is refused.
package daemons

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/relay"
)

// Kind is a daemon that Belay knows, or Unknown. It is spelled as the daemon's mount subtype or as
// its program, and is stored in hand-overs.
type Kind string

// plugin is all that is built in for one daemon. Every field may be left out.
type plugin struct {
	traits Traits
	// findQueue reads, from a daemon that has just mounted, what its death would leave to be done.
	findQueue func(run invocation, source string) (Queue, error)
	// refusal is given the results of findQueue, and says why the daemon must not serve.
	refusal func(q Queue, unknown error) error
	// mendingNeedsDurability says that the daemon's mending is right only with traits.Durable.
	mendingNeedsDurability bool
	// shownSource, environment, withoutSight and checkingStore are this daemon's part of the exported functions.
	shownSource   func(source string) string
	environment   func(mountpoint string) []string
	withoutSight  func(args []string) []string
	checkingStore func(path string, args []string) (string, []string)
}

// Daemon is all that Belay assumes about one daemon. The zero value is an unknown one.
type Daemon struct {
	Kind     Kind
	declared Traits
}

// Identify finds a daemon by its mount's subtype, or else by the program that mounted. declared may be nil.
func Identify(subtype, program string, declared *Traits) Daemon {
	var d Daemon
	if declared != nil {
		d.declared = *declared
	}
	for _, kind := range []Kind{Kind(subtype), Kind(program)} {
		if _, found := known()[kind]; found {
			d.Kind = kind
			break
		}
	}
	return d
}

func (d Daemon) plugin() plugin { return known()[d.Kind] }

// Traits returns the built-in traits, with the declared ones laid over them.
func (d Daemon) Traits() Traits { return d.plugin().traits.overlaid(d.declared) }

// RelayTraits returns what the relay may assume about the daemon.
func (d Daemon) RelayTraits() relay.Traits {
	traits := d.Traits().forRelay()
	// No user can be asked to know this. The storms show it of the daemons whose fsync is known to count.
	traits.SyncsBesideWrites = d.plugin().traits.Durable == AtFsync
	return traits
}

// QuickExit says that the daemon has nothing to save when it exits, so that it may be hurried.
// That never follows from its durability: one that honours fsync may still have an image to close.
func (d Daemon) QuickExit() bool { return isTrue(d.Traits().QuickExit) }

// FindQueue locates the queue of a running daemon that mounted the given source. What the traits
// declare is in the result even if there is an error.
func (d Daemon) FindQueue(pid int, source string) (q Queue, err error) {
	if find := d.plugin().findQueue; find != nil {
		var run invocation
		if run, err = invocationOf(pid); err != nil {
			err = fmt.Errorf("read how %s was started: %w", d.Kind, err)
		} else {
			q, err = find(run, source)
		}
	}
	traits := d.Traits()
	q.BeforeRestart, q.UploadFolders = q.BeforeRestart.overlaid(traits.BeforeRestart), traits.UploadFolders
	return q, err
}

// Refusal says why a daemon that has just mounted must not get its INIT, or returns nil. It takes
// the results of FindQueue.
func (d Daemon) Refusal(q Queue, unknown error) error {
	p := d.plugin()
	if declared := d.declared.Durable; p.mendingNeedsDurability && declared != "" && declared != p.traits.Durable {
		return fmt.Errorf("the traits say \"durable: %s\", but Belay mends %s after a kill, which works only with %q: leave durable out",
			declared, d.Kind, p.traits.Durable)
	}
	// A restart that cannot be prepared is better found now than at the first crash.
	if err := q.checkPreparation(); err != nil || p.refusal == nil {
		return err
	}
	return p.refusal(q, unknown)
}

// ShownSource returns the source that the real mount is to have in the mount table.
func (d Daemon) ShownSource(source string) string {
	if shown := d.plugin().shownSource; shown != nil {
		return shown(source)
	}
	return source
}

// WithoutSight adapts a command line to a daemon that will not find its mount in the mount table.
// It knows a daemon by its program, also behind `env NAME=value`, and cannot see into a script.
func WithoutSight(args []string) []string {
	at := 0
	if len(args) > 0 && filepath.Base(args[0]) == "env" {
		for at = 1; at < len(args) && strings.Contains(args[at], "="); {
			at++
		}
	}
	if at < len(args) {
		if adapt := known()[Kind(filepath.Base(args[at]))].withoutSight; adapt != nil {
			return slices.Concat(args[:at], adapt(args[at:]))
		}
	}
	return args
}

// CheckingStore adapts the command of a mount's first start to a daemon that would mount a store
// which does not exist. It knows a daemon by its program alone.
func CheckingStore(path string, args []string) (string, []string) {
	if adapt := known()[Kind(filepath.Base(path))].checkingStore; adapt != nil {
		return adapt(path, args)
	}
	return path, args
}

// Environment returns defaults for every daemon's environment. They cannot wait until
// the daemon is identified, because that happens when it mounts. The mount point tells this mount
// from the machine's others.
func Environment(mountpoint string) (variables []string) {
	for _, p := range known() {
		if p.environment != nil {
			variables = append(variables, p.environment(mountpoint)...)
		}
	}
	slices.Sort(variables)
	return variables
}
