package try

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// releaseDelay lets the kernel tell the daemon of a close, which it does in the background.
	releaseDelay = 100 * time.Millisecond
	// writeBackDelay is a little more than the five seconds that write-back caches commonly take.
	writeBackDelay = 6 * time.Second
)

// killWithoutBelay finds out what the daemon forgets, and when a write is safe from its death.
func (t *trial) killWithoutBelay(ctx context.Context) error {
	t.Progress("Killing the daemon without Belay, to see what it forgets")
	// A close or an fsync may store other changes too, so those have kills of their own.
	var forgets []Change
	for _, group := range [][]Change{
		{ChangeUnlink, ChangeTruncate, ChangeRename, ChangeMkdir, ChangeSymlink, ChangeLink, ChangeChmod, ChangeTimes, ChangeXattr},
		{ChangeOverwrite, ChangeReplace, ChangeCreate},
		{ChangeWrite},
		{ChangeFsync},
	} {
		var activities []*activity
		for _, change := range group {
			if a := find(t.plain, change); a != nil {
				activities = append(activities, a)
			}
		}
		more, err := t.forgotten(ctx, activities, releaseDelay)
		if err != nil || t.result.Damage != nil {
			return err
		}
		forgets = append(forgets, more...)
	}
	without := &WithoutBelay{Forgets: []Change{}, DurableAt: []Moment{}}
	for _, change := range changes() {
		if slices.Contains(forgets, change) {
			without.Forgets = append(without.Forgets, change)
		}
	}
	for _, pair := range []struct {
		change Change
		moment Moment
	}{{ChangeWrite, AtWrite}, {ChangeFsync, AtFsync}, {ChangeCreate, AtClose}} {
		if find(t.plain, pair.change) != nil && !slices.Contains(forgets, pair.change) {
			without.DurableAt = append(without.DurableAt, pair.moment)
		}
	}
	if slices.Contains(forgets, ChangeCreate) {
		t.Progress(fmt.Sprintf("Killing it %v after a close", writeBackDelay))
		late := newActivity(ChangeCreate, t.path("plain-late"))
		if err := t.withPlainMount(ctx, func(*plainMount) error { return late.begin() }); err != nil {
			return t.explainFailure(ctx, err)
		}
		forgets, err := t.forgotten(ctx, []*activity{late}, writeBackDelay)
		if err != nil || t.result.Damage != nil {
			return err
		}
		if len(forgets) == 0 {
			without.DurableAt = append(without.DurableAt, AfterClose)
		}
	}
	// The settled work shows as much.
	without.DurableAt = append(without.DurableAt, AtExit)
	t.result.WithoutBelay = without
	return t.useAgain(ctx)
}

// useAgain brings out damage that shows only later, as when a stale map of free space gives one block to two files.
func (t *trial) useAgain(ctx context.Context) error {
	t.Progress("Using the store again, to see whether the kills damaged it")
	const files = 50
	later := newActivity(ChangeCreate, t.path("later"))
	err := t.withPlainMount(ctx, func(*plainMount) error {
		if err := later.begin(); err != nil {
			return err
		}
		return later.work(files)
	})
	if err != nil {
		return t.explainFailure(ctx, err)
	}
	t.settled = append(t.settled, later)
	return t.inspect(ctx, func() {})
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// forgotten makes one change of each activity on a plain mount, kills the daemon after a delay,
// and returns the changes that the next mount lacks.
func (t *trial) forgotten(ctx context.Context, activities []*activity, delay time.Duration) (forgets []Change, err error) {
	if len(activities) == 0 {
		return nil, nil
	}
	err = t.withPlainMount(ctx, func(m *plainMount) error {
		err := each(activities, func(a *activity) error { return a.work(1) })
		if err == nil {
			err = pause(ctx, delay)
		}
		if err == nil {
			m.kill()
			t.killedPlainly = true
		}
		for _, a := range activities {
			_ = a.rest() // On a dead mount the close fails.
		}
		return err
	})
	if err != nil {
		return nil, t.explainFailure(ctx, err)
	}
	err = t.inspect(ctx, func() {
		for _, a := range activities {
			if a.check() != nil {
				forgets = append(forgets, a.change)
			}
		}
	})
	return forgets, err
}

// explainFailure takes a failure of what worked before the kills for damage, and returns any other.
func (t *trial) explainFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	t.noteDamage("what worked before any kill now fails: " + t.describe(err))
	return nil
}
