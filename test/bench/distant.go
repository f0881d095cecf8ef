package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// storeLatency is added to each round trip to the distant store. Its bandwidth is not limited.
const storeLatency = time.Millisecond

// distantSSHFS is sshfs with a server that gets each message late.
func distantSSHFS() harness.Daemon {
	daemon := harness.SSHFS()
	configure, server := daemon.Configure, daemon.Tools[len(daemon.Tools)-1]
	daemon.Name, daemon.Configure = "sshfs-distant", func(s *harness.Store) error {
		script := "#!/bin/sh\nexec '" + strings.Join(distantHelper().Argv(server), "' '") + "'\n"
		return errors.Join(configure(s), os.WriteFile(filepath.Join(s.Home, "ssh"), []byte(script), 0o755))
	}
	return daemon
}

func distantHelper() harness.Helper {
	return harness.Helper{Name: "distant", Run: func(args []string) error {
		server := exec.CommandContext(context.Background(), args[0])
		server.Stdout = os.Stdout
		input, err := server.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			copyLate(input, os.Stdin)
			_ = input.Close()
		}()
		return server.Run()
	}}
}

// copyLate passes bytes on after storeLatency, until either side ends.
func copyLate(to io.Writer, from io.Reader) {
	type packet struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan packet, 1024)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 256<<10); ; {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- packet{slices.Clone(buffer[:size]), time.Now().Add(storeLatency)}
		}
	}()
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0) // Otherwise each sleep is 50 µs longer.
	for p := range underWay {
		// Go's own timers are no finer than a millisecond.
		for wait := time.Until(p.due); wait > 0; wait = time.Until(p.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil)
		}
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}
