package guarantees

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// lockKind takes and drops one kind of lock. Its rival is a lock that conflicts with
// it even within one process.
type lockKind struct {
	name                string
	lock, unlock, rival func(*os.File) error
}

func flock(how int) func(*os.File) error {
	return func(file *os.File) error { return unix.Flock(fd(file), how) }
}

func rangeLock(command int, kind int16, start, length int64) func(*os.File) error {
	return func(file *os.File) error {
		return unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
	}
}

func lockKinds() []lockKind {
	rival := rangeLock(unix.F_OFD_SETLK, unix.F_WRLCK, 15, 1)
	return []lockKind{
		{"flock", flock(unix.LOCK_EX), flock(unix.LOCK_UN), flock(unix.LOCK_EX | unix.LOCK_NB)},
		{"posix", rangeLock(unix.F_SETLK, unix.F_WRLCK, 10, 10), rangeLock(unix.F_SETLK, unix.F_UNLCK, 0, 0), rival},
		{"ofd", rangeLock(unix.F_OFD_SETLK, unix.F_RDLCK, 10, 10), rangeLock(unix.F_OFD_SETLK, unix.F_UNLCK, 0, 0), rival},
	}
}

// The kernel holds the locks of bindfs. The scripted daemon holds its own.
func TestLocksExcludeOthersAcrossAKill(t *testing.T) {
	for _, kind := range lockKinds() {
		t.Run(kind.name, func(t *testing.T) {
			acrossKills(t, []harness.Daemon{harness.Bindfs(), scripted.Daemon()}, files("file", "text"), func(s scene) {
				owner, other := s.open("file", unix.O_RDWR), s.open("file", unix.O_RDWR)
				s.must(kind.lock(owner))
				s.crash()
				s.fails("the rival lock", kind.rival(other), unix.EAGAIN)
				s.must(kind.unlock(owner))
				s.crash()
				s.must(kind.rival(other))
			})
		})
	}
}

func TestLocksHeldInTheDaemonAreTakenAgainInTheStore(t *testing.T) {
	for _, kind := range lockKinds() {
		t.Run(kind.name, func(t *testing.T) {
			s := kept(t, scripted.Daemon(), files("file", "text"))
			owner, outsider := s.open("file", unix.O_RDWR), s.openPath(s.Store.Path("file"), unix.O_RDWR)
			s.must(kind.lock(owner))
			s.crash()
			s.fails("a lock in the store", kind.rival(outsider), unix.EAGAIN)
			s.must(owner.Close())
			harness.Eventually(t, func() error { return kind.rival(outsider) })
		})
	}
}

func TestPlainDaemonTakesItsLocksWithIt(t *testing.T) {
	for _, kind := range lockKinds() {
		t.Run(kind.name, func(t *testing.T) {
			s := newScene(t, scripted.Daemon(scripted.NoPassthrough), files("file", "text"), harness.Options{Plain: true})
			owner, outsider := s.open("file", unix.O_RDWR), s.openPath(s.Store.Path("file"), unix.O_RDWR)
			s.must(kind.lock(owner))
			s.fails("a lock in the store", kind.rival(outsider), unix.EAGAIN)
			s.crash()
			harness.Eventually(t, func() error { return kind.rival(outsider) })
		})
	}
}

func TestPartlyUnlockedRangeComesBackWithItsHole(t *testing.T) {
	acrossKills(t, []harness.Daemon{scripted.Daemon()}, files("file", "text"), func(s scene) {
		owner, other := s.open("file", unix.O_RDWR), s.open("file", unix.O_RDWR)
		s.must(errors.Join(rangeLock(unix.F_SETLK, unix.F_WRLCK, 0, 30)(owner), rangeLock(unix.F_SETLK, unix.F_UNLCK, 10, 10)(owner)))
		s.crash()
		s.fails("a lock before the hole", rangeLock(unix.F_OFD_SETLK, unix.F_RDLCK, 9, 1)(other), unix.EAGAIN)
		s.fails("a lock after the hole", rangeLock(unix.F_OFD_SETLK, unix.F_RDLCK, 20, 1)(other), unix.EAGAIN)
		s.must(rangeLock(unix.F_OFD_SETLK, unix.F_WRLCK, 10, 10)(other))
	})
}

func TestLockWaiterStaysBehindTheOwnerAcrossAKill(t *testing.T) {
	acrossKills(t, []harness.Daemon{scripted.Daemon()}, files("file", "text"), func(s scene) {
		owner, other := s.open("file", unix.O_RDWR), s.open("file", unix.O_RDWR)
		s.must(flock(unix.LOCK_EX | unix.LOCK_NB)(owner))
		waiter := call(func() error { return flock(unix.LOCK_EX)(other) })
		s.awaitBlocked(waiter.tid)
		s.crash()
		s.reads(owner, "text")
		s.stillWaits(waiter)
		s.must(flock(unix.LOCK_UN)(owner))
		s.must(s.result(waiter))
	})
}
