package relay

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// reconcile gives a new daemon what it lacks of the history, is loud about what it cannot be
// given, and ends the history if the daemon had all of it. It fails only if the daemon dies.
func (t *task) reconcile() error {
	for _, q := range t.backlog() {
		t.doubt(q)
	}
	if t.history.tree.Size().Changes == 0 {
		t.dropHistory()
		return nil
	}
	began := t.now
	defer func() { t.checkpoint.replayTime += t.now - began }()
	found, err := t.repairPatiently(t.conditions())
	if err != nil {
		return err
	}
	t.acceptLosses(found)
	if err := t.checkRepair(found); err != nil {
		return err
	}
	if found.Changed() {
		t.config.Log.Info("put back changes that the daemon had not stored", "files", len(found.Repaired), "folders", len(found.Folders))
	}
	t.history.tree.Forget()
	t.who = t.owner
	t.judgeHistory(found)
	return nil
}

func (t *task) conditions() history.Conditions {
	mount := t.st.Mount
	conditions := history.Conditions{
		Source: t.source, Record: t.remember, SparePrefix: t.prefix + "r", Fresh: true, Quick: t.s.AfterCleanExit,
		StableInodes: t.s.Traits.StableInodes, SoleClient: t.s.Traits.SoleClient, Forgetful: mount.Forgetful, Born: mount.Born,
	}
	if !t.s.Started.IsZero() {
		conditions.Started = t.s.Started.UnixNano()
		// A daemon that passes the store's inode numbers on passes its times on too.
		if conditions.StableInodes && !conditions.SoleClient && !mount.Forgetful && !mount.Replayed && t.diedAt != 0 {
			conditions.QuietSince = t.diedAt
		}
	}
	return conditions
}

// repairPatiently tries again while the daemon's errors may pass. While it cannot reach its store
// at all, that is for ever: nothing can be known then, and the history is kept. But a daemon that
// has an image or a vault to itself, and cannot read its top folder, has damaged it.
func (t *task) repairPatiently(conditions history.Conditions) (total history.Report, err error) {
	const leastTries = 3
	for tries, began := 1, t.now; ; tries++ {
		report, err := t.history.tree.Repair(t.daemon(), conditions)
		if report.Forgot && !t.st.Mount.Forgetful {
			t.st.EditMount().Forgetful = true
		}
		total.Add(report)
		if t.s.severed {
			return total, errSevered
		} else if err != nil && !isErrno(err) {
			total.Losses = t.history.tree.Everything("the journal is unreadable: " + err.Error())
			return total, nil
		}
		for _, path := range report.Vouched {
			t.vouchFor(path)
		}
		failed := slices.ContainsFunc(report.Losses, func(loss history.Loss) bool { return loss.Err != nil })
		mayPass := !conditions.SoleClient && slices.ContainsFunc(report.Losses, func(loss history.Loss) bool { return lostConnection(loss.Err) || errors.Is(loss.Err, unix.EAGAIN) })
		if err == nil && (!failed || tries >= leastTries && (!mayPass || t.now-began >= t.config.GiveUp/4) && t.reachesStore()) {
			return total, nil
		}
		if conditions.SoleClient && tries >= leastTries && t.now-began >= t.config.GiveUp/4 && !t.s.severed {
			total.Damage = "the daemon can no longer read its top folder"
			total.Losses = t.history.tree.Everything(total.Damage)
			return total, nil
		}
		if tries == leastTries {
			t.config.Log.Warn("cannot give the daemon what it lacks yet; calls wait, and the changes are kept", "error", firstError(err, report))
		}
		conditions.Fresh = conditions.Fresh && !t.st.Mount.Replayed
		if len(t.s.takenOver) == 0 {
			t.s.forgetProbed() // the daemon may be wrong about a file that it has in mind
		}
		for range min(tries, 10) {
			if err := t.sleep(); err != nil {
				return total, err
			}
		}
	}
}

func isErrno(err error) bool {
	_, is := errors.AsType[unix.Errno](err)
	return is
}

func firstError(err error, report history.Report) error {
	for i := 0; err == nil && i < len(report.Losses); i++ {
		err = report.Losses[i].Err
	}
	return err
}

// reachesStore reports whether the daemon can tell that a name is free.
func (t *task) reachesStore() bool {
	t.who = t.owner
	_, err := t.peek(1, t.prefix+time.Now().Format("150405.000"))
	return errors.Is(err, unix.ENOENT)
}

// checkRepair looks again at a store that was repaired. One that keeps losing what it is given is damaged.
func (t *task) checkRepair(found history.Report) error {
	const looks = 3
	conditions := t.conditions()
	conditions.Fresh, conditions.Quick = false, true
	for look := 1; len(found.Repaired) > 0 && len(t.s.takenOver) == 0 && t.losses.damage == ""; look++ {
		var err error
		if found, err = t.repairPatiently(conditions); err != nil {
			return err
		}
		if look == looks && len(found.Repaired) > 0 {
			found.Damage = "it does not show what was just put back"
			found.Losses = append(found.Losses, withReason(found.Repaired, found.Damage)...)
		}
		t.acceptLosses(found)
	}
	return nil
}

func withReason(losses []history.Loss, reason string) []history.Loss {
	for i := range losses {
		losses[i].Reason = reason
	}
	return losses
}

// acceptLosses saves what the history has of each loss, and ends its claim on it.
func (r *Relay) acceptLosses(report history.Report) {
	for _, loss := range report.Losses {
		if errors.Is(loss.Err, unix.EIO) || errors.Is(loss.Err, unix.EUCLEAN) {
			r.markDamaged("the daemon can no longer read or write " + loss.Path)
		}
		r.loseFromHistory(loss)
		r.st.Commit()
	}
	for _, loss := range report.Losses {
		r.remember(loss.Release())
	}
	if report.Damage != "" {
		r.markDamaged(report.Damage)
	}
}

func (r *Relay) loseFromHistory(loss history.Loss) {
	if n := r.nodeAt(loss.Path); n != 0 && r.st.Nodes.At(n).File != 0 {
		for h := range r.st.HandlesOf(r.st.Nodes.At(n).File) {
			r.st.FlagHandle(h, state.Lost, 0)
		}
		if r.hidden(n) && strings.HasPrefix(path.Base(loss.Path), r.prefix) {
			return // nothing can open it again
		}
	}
	if loss.Content != nil {
		r.rescueContent(loss.Path, loss.Content, r.source)
	}
	r.markLost(loss.Path, loss.Reason)
}

// judgeHistory ends the history if what the daemon showed when it started proves all of it.
func (t *task) judgeHistory(found history.Report) {
	mount, planned := t.st.EditMount(), t.checkpoint.dismissedAt != 0
	unexpected := found.Fields &^ history.Fields(mount.Unkept)
	switch {
	case !found.Changed() && (planned || t.s.AfterCleanExit || !mount.Forgetful && !t.config.FleetingCache):
		// An image that was cut off can look right and break later, so a daemon that forgets must exit
		// cleanly. So must one that may be showing what it has found in a cache that will not last.
		t.dropHistory()
	case !t.s.AfterCleanExit && !planned:
	case t.s.AfterCleanExit && len(found.Repaired) == 0 && (unexpected == 0 || mount.Misses > 0):
		if mount.Unkept |= uint32(unexpected); unexpected != 0 {
			t.config.Log.Warn("the daemon does not store some of the modes, owners, times or extended attributes that it accepts, even when it exits cleanly")
		}
		t.dropHistory()
		for _, folder := range found.Folders {
			t.remember(folder)
		}
		t.checkpoint.unstorable = t.history.tree.Size().Changes
	case t.drain != notAsked && mount.Misses >= 2:
		t.acceptLosses(history.Report{Losses: withReason(found.Repaired, "the daemon does not store it, even when given time to save")})
		t.dropHistory()
	default:
		mount.Misses = min(mount.Misses+1, mostMisses)
		if len(found.Repaired) > 0 {
			t.config.Log.Warn("the daemon was given time to save and did not store everything; is its store full?", "first", found.Repaired[0].Path)
		}
	}
}

// nodeAt returns the node at a path, or zero.
func (r *Relay) nodeAt(path string) state.NodeRef {
	n := state.Root
	for name := range strings.SplitSeq(path, "/") {
		if n = r.st.Child(state.Place{Parent: n, Name: name}); n == 0 {
			break
		}
	}
	return n
}

func (t *task) vouchFor(path string) {
	if n := t.nodeAt(path); n != 0 && !t.st.Bound(n) {
		t.st.Flag(n, state.Vouched, 0)
		t.st.Commit()
	}
}

// checkNotReused fails if the daemon has given a new file the inode of one that still has its name.
// That is what the first write to a damaged image does.
func (t *task) checkNotReused(entry wire.EntryOut) error {
	ino := entry.Attr.Ino
	if !t.st.Mount.Forgetful || ino == 0 || ino == wire.UnknownIno || ino == t.st.Mount.RootIno {
		return nil
	}
	for _, n := range slices.Collect(t.st.ByIno(ino)) {
		node := t.st.Nodes.At(n)
		if !t.st.Nodes.Has(n) || !t.st.Bound(n) || node.DaemonIno != ino || node.Link == 0 || t.st.Place(node.Link).Name == t.req.Name {
			continue
		}
		t.pin(n)
		hadBytes := node.Size > 0 || node.IsDir()
		attr, err := t.probe(t.st.Place(node.Link))
		if err != nil || attr.Ino != ino {
			return unlessSevered(err)
		}
		// A daemon that makes its numbers up can repeat one, and harm neither file.
		if !t.s.Traits.SoleClient && (!hadBytes || attr.Size != entry.Attr.Size || fileType(attr) == unix.S_IFDIR && attr.Mtime != entry.Attr.Mtime) {
			return nil
		}
		loss := history.Loss{Path: t.st.Path(n), Reason: "the daemon gave its inode to a new file"}
		loss.Content = t.history.tree.Content(loss.Path)
		t.acceptLosses(history.Report{Losses: []history.Loss{loss}, Damage: "the daemon gave one inode to two files"})
		t.s.forget(entry.Node, 1)
		return unix.EIO
	}
	return nil
}

// importJournals moves the journals of open files into the history, once they are replayed. They
// are from a daemon of another kind, or from a relay that kept no history.
func (t *task) importJournals() {
	for f := range t.st.Files.All() {
		file := t.st.Files.At(f)
		c, ok := t.about(file.Node, history.Made)
		if !ok || file.Flags&state.Dirty == 0 || !t.restored(file.Node) {
			continue
		}
		t.who, c.By, c.Attr.Mode = file.Writer, history.Caller(file.Writer), unix.S_IFREG|file.Mode&^unix.S_IFMT
		if file.Flags&state.Created == 0 {
			c.Kind, c.Attr.Size = history.Seen, file.MinSize
			t.remember(c)
			c.Kind, c.Length, c.Doubtful = history.Wrote, file.MaxSize, true
		}
		t.remember(c)
		for reader := t.st.Journal.Read(&file.Journal); ; {
			entry, _, err := reader.Next()
			if err != nil {
				break // the replay has read as far
			}
			if msg, err := wire.ParseRequest(entry); err == nil && msg.Unique%2 == 0 {
				t.rememberContent(file.Node, entry, effectOf(&msg))
			}
		}
		for h := range t.st.HandlesOf(f) {
			t.st.FlagHandle(h, 0, state.Pending)
		}
		t.clean(f)
		t.st.Commit()
	}
	t.who = t.owner
}
