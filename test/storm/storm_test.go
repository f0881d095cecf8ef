package storm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestDaemonKillStorm(t *testing.T) {
	for _, daemon := range harness.Daemons() {
		t.Run(daemon.Name, func(t *testing.T) {
			storm(t, daemon, jobsFor(daemon), kills(t), harness.RoleDaemon)
		})
	}
}

// With its default delay, rclone never lives long enough in a storm to start an upload.
// Nor does it here live long enough for a closed file's journal to go, so each recovery replays
// all the files so far. A soak is therefore several storms.
func TestStormDuringRcloneUploads(t *testing.T) {
	const longest = 100
	jobs := []job{uploader(), appender(unix.O_APPEND), overwriter()}
	for left := kills(t); left > 0; left -= longest {
		t.Run(strconv.Itoa(left)+" kills to go", func(t *testing.T) {
			storm(t, harness.RcloneCached("--vfs-write-back", "10ms"), jobs, min(left, longest), harness.RoleDaemon)
		})
	}
}

func TestStormOverAllRoles(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.Bindfs(), harness.SSHFS(), harness.Dummyfs()} {
		t.Run(daemon.Name, func(t *testing.T) {
			harness.Require(t, "sqlite3")
			jobs := []job{renamer(true), appender(unix.O_APPEND), sqlite(), overwriter(), unlinker(), lister()}
			storm(t, daemon, jobs, kills(t), harness.Roles()...)
		})
	}
}

// The jobs ask nothing that the daemon cannot do, so a failure in a storm is Belay's.
func TestJobsPassOnAnUndisturbedPlainMount(t *testing.T) {
	for _, daemon := range harness.Daemons() {
		t.Run(daemon.Name, func(t *testing.T) {
			c := startCrew(t, daemon, harness.Options{Plain: true}, jobsFor(daemon))
			for range kills(t) * 2 {
				harness.Check(t, c.advance())
			}
			c.finish(t)
		})
	}
}

func TestJobsFailWhenAPlainDaemonIsKilled(t *testing.T) {
	daemon := harness.Bindfs()
	c := startCrew(t, daemon, harness.Options{Plain: true}, jobsFor(daemon))
	harness.Check(t, c.advance())
	_, err := c.mount.Kill(harness.RoleDaemon)
	harness.Check(t, err)
	c.done.Wait()
	if err := c.failure(); !errors.Is(err, syscall.ENOTCONN) {
		t.Errorf("the jobs ended with %v, want ENOTCONN", err)
	}
}

// storm kills processes in the given roles while the jobs run.
func storm(t *testing.T, daemon harness.Daemon, jobs []job, kills int, roles ...harness.Role) {
	t.Helper()
	c := startCrew(t, daemon, harness.Options{Watchdog: watchdogFor(kills)}, jobs)
	k := newKiller(t, roles...)
	if err := k.rage(c, kills); err != nil {
		t.Fatalf("after %d kills with seed %d: %v", k.kills, seed(t), err)
	}
	t.Log(k)
	c.finish(t)
}

func watchdogFor(kills int) time.Duration { return 2*time.Minute + time.Duration(kills)*5*time.Second }

type killer struct {
	*rand.Rand
	mount *harness.Mount
	roles []harness.Role
	// burst is the number of strikes after which every job must take a step.
	burst int
	// lull is how long every third burst is put off, so that a daemon's timers get to fire.
	lull time.Duration
	// checkpoints says that Belay may restart the daemon of its own accord.
	checkpoints bool

	kills, followUps int
	byRole           map[harness.Role]int
}

func newKiller(t *testing.T, roles ...harness.Role) *killer {
	t.Helper()
	return &killer{Rand: rand.New(rand.NewPCG(seed(t), 0)), roles: roles, burst: 8, byRole: map[harness.Role]int{}}
}

func (k *killer) String() string {
	return fmt.Sprintf("%d kills %v, %d of them aimed at a recovery", k.kills, k.byRole, k.followUps)
}

// rage strikes at a crew's mount until the kills come to total, or something fails.
func (k *killer) rage(c *crew, total int) error {
	k.mount = c.mount
	status, err := c.mount.Await(harness.Status.Whole)
	for round := 0; err == nil && k.kills < total; round++ {
		if round%(3*k.burst) == k.burst {
			time.Sleep(k.lull)
		}
		if round%k.burst == 0 {
			err = c.advance()
		}
		if err == nil {
			status, err = k.strike(status)
		}
		err = errors.Join(err, c.failure())
	}
	return err
}

// strike kills one process of a whole mount, sometimes another during the recovery,
// and returns the status once the mount is whole again.
func (k *killer) strike(whole harness.Status) (harness.Status, error) {
	k.dawdle(30 * time.Millisecond)
	first := k.roles[k.IntN(len(k.roles))]
	if !whole.Kill(first) {
		if k.checkpoints && first == harness.RoleDaemon {
			return k.mount.Await(harness.Status.Whole)
		}
		return whole, errors.New("the " + string(first) + " died without being killed")
	}
	k.count(first)
	victims := []int{whole.PID(first)}
	if k.IntN(5) == 0 {
		second := k.roles[k.IntN(len(k.roles))]
		seen := whole
		if second == first || second == harness.RoleDaemon {
			var err error
			seen, err = k.mount.Await(func(s harness.Status) bool { return s.PID(second) != 0 && s.PID(second) != whole.PID(second) })
			if err != nil {
				return seen, err
			}
		}
		k.dawdle(time.Duration(whole.LastPauseMs * float64(time.Millisecond) / 2))
		if seen.Kill(second) {
			k.count(second)
			k.followUps++
			victims = append(victims, seen.PID(second))
		}
	}
	return k.awaitReplacement(whole, victims)
}

// awaitReplacement waits for a recovery that began after every victim's death: a
// killed holder or relay takes the daemon with it, a moment later.
func (k *killer) awaitReplacement(before harness.Status, victims []int) (harness.Status, error) {
	return k.mount.Await(func(s harness.Status) bool {
		for _, pid := range victims {
			if pid == s.DaemonPID || pid == s.RelayPID || pid == s.HolderPID {
				return false
			}
		}
		return s.Restarts > before.Restarts && s.Whole()
	})
}

func (k *killer) count(role harness.Role) {
	k.kills++
	k.byRole[role]++
}

func (k *killer) dawdle(limit time.Duration) {
	time.Sleep(time.Duration(k.Float64() * float64(limit)))
}
