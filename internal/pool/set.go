package pool

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/volume"
)

// Set is the pools that a process was given.
type Set []*Pool

// ParseSet reads flags of the form NAME=DIR.
func ParseSet(flags []string) (Set, error) {
	var set Set
	for _, flag := range flags {
		name, dir, _ := strings.Cut(flag, "=")
		switch {
		case !volume.IsPoolName(name) || !filepath.IsAbs(dir):
			return nil, fmt.Errorf("--pool %q must be NAME=DIR, with a name of at most 32 small letters, digits and dashes, and an absolute path", flag)
		case slices.ContainsFunc(set, func(p *Pool) bool { return p.Name == name || p.Dir == filepath.Clean(dir) }):
			return nil, fmt.Errorf("--pool %q repeats the name or the directory of another", flag)
		}
		set = append(set, New(name, filepath.Clean(dir)))
	}
	return set, nil
}

// Choose returns the pool that a class names, or the only one if it names none. Its errors are Invalid.
func (s Set) Choose(name string) (*Pool, error) {
	var all []string
	for _, p := range s {
		if p.Name == name || (name == "" && len(s) == 1) {
			return p, nil
		}
		all = append(all, p.Name)
	}
	if len(s) == 0 {
		return nil, volume.Errorf(volume.Invalid, "Belay has no pool: run `belay pool init DIR`, and add it to the chart's value pools")
	}
	return nil, volume.Errorf(volume.Invalid, "%s is %q, and must be one of %s", volume.AttributePool, name, strings.Join(all, ", "))
}

// Of returns the pool with a handle's ID, which another cluster may know by another name.
func (s Set) Of(handle volume.Handle) (*Pool, error) {
	failure := fmt.Errorf("the volume's pool %s %w: add it to the chart's value pools", handle.Pool, ErrAbsent)
	// The others come last, so that one which hangs holds up only its own volumes.
	for _, named := range []bool{true, false} {
		for _, p := range s {
			if (p.Name == handle.Pool) != named {
				continue
			}
			root, _, err := p.enter(handle.PoolID)
			if err == nil {
				return p, root.Close()
			} else if named {
				failure = err
			}
		}
	}
	return nil, failure
}

// Open finds a volume by its ID. The error is Missing only if the volume's own pool is there and lacks it.
func (s Set) Open(id volume.ID) (*Volume, error) {
	handle, ok := volume.ParseHandle(id)
	if !ok {
		return nil, volume.Errorf(volume.Missing, "%q is not the handle of a volume on a pool: see `belay pool list`", id)
	}
	p, err := s.Of(handle)
	if err != nil {
		return nil, err
	}
	return p.Open(handle)
}
