package relay

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// Once a request has been read, the kernel lets its caller go only with an answer,
// even after SIGKILL. These deadlines see that one comes.

const (
	// patienceForKilled is how long a live daemon may keep a killed caller.
	patienceForKilled = 2 * time.Second
	// lateInterrupt is how long a request may take after an outage before the daemon
	// hears of a signal that came during it. Otherwise a mere pause would cause EINTR.
	lateInterrupt = time.Second
	// suspectAfter is how many daemons must die with a request in hand before it is
	// taken for the cause.
	suspectAfter = 3
)

func (r *Relay) checkDeadlines() {
	r.checkHang()
	r.checkSilence()
	if down := time.Duration(r.st.Mount.DownSince); down != 0 && !r.gaveUp && r.st.Mount.Greeted && r.now-down >= r.config.GiveUp && int64(r.now) >= r.st.Mount.SavingUntil {
		r.gaveUp = true
		r.config.Log.Error("the daemon is not back in time; calls fail with EIO until it is", "giveUp", r.config.GiveUp)
	}
	for _, q := range r.backlog() {
		if q.Abandoned || q.Op == wire.OpInit {
			continue
		}
		age, held := r.now-q.since, !q.active || !r.serving()
		unseen := q.PID == 0 || r.config.ForeignCallers
		switch {
		case held && r.givenUpOn(q):
			r.refuse(q, unix.EIO)
		case age >= tickEvery && (held || age >= patienceForKilled) && !unseen && r.killed(q.PID):
			r.forwardInterrupt(q)
			r.refuse(q, unix.EINTR)
		case age >= time.Second && r.holdsUpRestart(q):
			r.refuse(q, unix.ENOTCONN)
		case q.interrupted && unseen && age >= r.config.GiveUp:
			r.refuse(q, unix.EINTR) // its caller is in a PID namespace that we cannot see into
		case q.interrupted && r.session != nil && r.now-r.session.calls[q.daemonUnique].since >= lateInterrupt:
			r.forwardInterrupt(q)
		}
	}
}

// givenUpOn spares the call of a new daemon, which may not start without an answer.
func (r *Relay) givenUpOn(q *request) bool {
	if !r.gaveUp || r.config.OfDaemon == nil {
		return r.gaveUp
	}
	own, _ := r.config.OfDaemon(q.PID)
	return !own
}

// holdsUpRestart is true of a call of a daemon that must exit before the next one can answer it.
func (r *Relay) holdsUpRestart(q *request) bool {
	if r.config.OfDaemon == nil {
		return false
	}
	own, dying := r.config.OfDaemon(q.PID)
	return own && (dying || r.session == nil)
}

func (r *Relay) checkHang() {
	if r.session == nil || r.config.HangTimeout == 0 {
		return
	}
	for _, c := range r.session.calls {
		op := c.expect.Op()
		if op != wire.OpSetlkw && op != wire.OpInit && op != wire.OpDestroy && r.now-c.since >= r.config.HangTimeout {
			r.sever(fmt.Sprintf("it hung: no answer to %v for %v", op, r.config.HangTimeout))
			r.scheduler.run()
			return
		}
	}
}

// disrupt notes that a request outlived a daemon. One that keeps doing so is refused
// after the give-up time, or it could crash each new daemon for ever.
func (r *Relay) disrupt(q *request) {
	if q.Abandoned {
		r.refuse(q, unix.EIO)
		return
	}
	if q.Op == wire.OpSetlkw || q.Op == wire.OpInit || r.checkpoint.dismissedAt != 0 {
		return
	}
	record := r.st.Requests.Edit(q.ref)
	record.Disruptions = min(record.Disruptions+1, suspectAfter)
	if record.DisruptedAt == 0 {
		record.DisruptedAt = int64(r.now)
	}
	if record.Disruptions == suspectAfter && r.now-time.Duration(record.DisruptedAt) >= r.config.GiveUp {
		r.config.Log.Error("the daemon keeps dying before it answers one request, which now fails with EIO", "request", q.Op.String(), "name", q.Name)
		r.refuse(q, unix.EIO)
	}
}

// interrupt serves INTERRUPT, which the kernel sends for any signal to a caller.
func (r *Relay) interrupt(unique uint64) {
	if q := r.requests[unique]; q != nil {
		q.interrupted = true
		r.forwardInterrupt(q)
	}
}

func (r *Relay) forwardInterrupt(q *request) {
	if r.session != nil && q.daemonUnique != 0 && !q.forwarded {
		q.forwarded = true
		r.session.send(wire.InHeader{Op: wire.OpInterrupt, Unique: q.daemonUnique | 1}, wire.Encode(q.daemonUnique), nil)
	}
}

// killed reports whether a thread is dying of a signal. It reads only /proc/PID/status:
// reading stat takes a lock that a thread holds while exec closes its files.
func (r *Relay) killed(pid uint32) bool {
	status, err := os.ReadFile(cmp.Or(r.config.Proc, "/proc") + "/" + strconv.FormatUint(uint64(pid), 10) + "/status")
	return err == nil && fatalSignalPending(status)
}

// fatalSignalPending reports whether a status file shows a pending signal that the
// process does not block, ignore or catch, and whose default is to end it.
func fatalSignalPending(status []byte) bool {
	const harmless = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGCONT-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGWINCH-1) |
		1<<(unix.SIGSTOP-1) | 1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1)
	var pending, handled uint64
	for line := range bytes.Lines(status) {
		key, value, _ := bytes.Cut(line, []byte(":"))
		mask, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 16, 64)
		if err != nil {
			continue
		}
		switch string(key) {
		case "SigPnd", "ShdPnd":
			pending |= mask
		case "SigBlk", "SigIgn", "SigCgt":
			handled |= mask
		}
	}
	return pending&^handled&^harmless != 0
}
