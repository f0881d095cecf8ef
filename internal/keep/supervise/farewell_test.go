package supervise

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

func TestSignalsOfAFarewell(t *testing.T) {
	for name, c := range map[string]struct {
		now  exitSoFar
		want unix.Signal
	}{
		"nothing to save":              {exitSoFar{closed: true, serverLeft: true, waited: time.Second}, unix.SIGTERM},
		"nothing to save, and hung":    {exitSoFar{serverLeft: true, waited: 6 * time.Second}, unix.SIGKILL},
		"saving without a handler":     {exitSoFar{saves: true, closed: true, serverLeft: true, waited: time.Hour}, 0},
		"saving with a handler":        {exitSoFar{saves: true, closed: true, serverLeft: true, catches: true, waited: 30 * time.Second}, 0},
		"saving in DESTROY":            {exitSoFar{saves: true, serverLeft: true, catches: true, waited: time.Hour}, 0},
		"waiting for the signal":       {exitSoFar{saves: true, closed: true, serverLeft: true, catches: true, waited: 2 * time.Minute}, unix.SIGTERM},
		"saving after the signal":      {exitSoFar{saves: true, closed: true, serverLeft: true, catches: true, terminated: true, waited: time.Hour}, 0},
		"stuck on a caller's lock":     {exitSoFar{saves: true, closed: true, serverLeft: true, locked: true, waited: 6 * time.Second}, unix.SIGTERM},
		"a script that sleeps a while": {exitSoFar{saves: true, closed: true, waited: 10 * time.Second}, 0},
		"a helper that stays":          {exitSoFar{saves: true, closed: true, waited: 20 * time.Second}, unix.SIGTERM},
		"a helper that will not go":    {exitSoFar{saves: true, closed: true, terminated: true, waited: 6 * time.Second}, unix.SIGKILL},
	} {
		if got := c.now.signal(); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyASuccessThatWasSeenCountsAsOne(t *testing.T) {
	const server, script = 1, 2
	exit := func(pid, status int) proc.Exit { return proc.Exit{PID: pid, Status: unix.WaitStatus(status << 8)} }
	for name, c := range map[string]struct {
		exits   []proc.Exit
		libfuse bool
		want    Parting
	}{
		"no exit was seen":          {nil, false, ""},
		"status 0":                  {[]proc.Exit{exit(script, 0), exit(server, 0)}, false, Succeeded},
		"a script may hide a kill":  {[]proc.Exit{exit(script, 0)}, false, Exited},
		"status 1":                  {[]proc.Exit{exit(server, 1)}, false, Complained},
		"libfuse's short read":      {[]proc.Exit{exit(server, 1)}, true, Exited},
		"another status of libfuse": {[]proc.Exit{exit(server, 2)}, true, Complained},
		"a signal":                  {[]proc.Exit{exit(script, 0), {PID: server, Status: unix.WaitStatus(unix.SIGKILL)}}, true, Killed},
	} {
		if got := Judge(c.exits, server, c.libfuse); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
