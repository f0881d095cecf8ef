package inpod

import (
	"context"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// LauncherConfig describes the daemon's container.
type LauncherConfig struct {
	Pod         Pod
	LauncherDir string
	// SecretsDir is in memory. The launcher makes it, and keeps the decoy beside it.
	SecretsDir string
}

// launcher runs the daemon whenever its relay asks. It is far quicker than kubelet's back-off.
type launcher struct {
	LauncherConfig
	launch.Launcher

	// Monitor protects the fields below.
	supervise.Monitor
	connections int
	// unstored is the queue whose note could not be written, as on a full disk. Without it an
	// unstage would find no uploads to wait for.
	unstored *daemons.Queue
}

// RunLauncher serves a relay's requests. The end of ctx asks it to leave, which it does once
// no relay is connected. It takes over the reaping of children.
func RunLauncher(ctx context.Context, config LauncherConfig) error {
	if err := occupy(config.LauncherDir); err != nil {
		return err
	}
	l := &launcher{LauncherConfig: config}
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	supervise.StayAwake("launcher", config.Pod.Settings.GiveUp, log)
	l.Log, l.Sink, l.Queues, l.Fate = log, sink, l, func(proc.Process) proc.Fate { return proc.KillAndWait }
	var err error
	if l.Reaper, err = proc.NewReaper(l.Exited); err != nil {
		return err
	}
	socket := launcherSocket(config.LauncherDir, config.Pod.Generation)
	listener, err := listenOnceAllowed(ctx, socket)
	if listener == nil {
		return err
	}
	go link.Accept(listener, l.serve)
	<-ctx.Done()
	l.Await(context.Background(), func() bool { return l.connections == 0 })
	return errors.Join(listener.Close(), os.Remove(socket))
}

// listenOnceAllowed waits for the node plugin to open the folder, which it does at stage.
// It returns nothing if ctx ends first.
func listenOnceAllowed(ctx context.Context, socket string) (*net.UnixListener, error) {
	for {
		listener, err := link.Listen(socket, 0o666)
		if !errors.Is(err, unix.EACCES) {
			return listener, err
		}
		if !supervise.Sleep(ctx, redialEvery) {
			return nil, nil
		}
	}
}

func (l *launcher) serve(conn *link.Conn[request, notice]) {
	defer conn.Close()
	l.Update(func() { l.connections++ })
	defer l.Update(func() { l.connections-- })
	first, fds, err := conn.Receive()
	if err != nil {
		return
	}
	if err = checkVersion(first.Version); err == nil && first.Verb == verbRun && len(fds) == 1 {
		l.serveRun(conn, first, fds[0])
		return
	}
	link.CloseAll(fds...)
	// A failure to send means that the relay is gone, and the next one asks again.
	switch {
	case err != nil:
		l.Log.Error("refused the relay", "error", err)
	case first.Verb == verbUploads:
		_ = conn.Send(notice{Version: protocolVersion, Uploads: &uploadsNotice{Pending: l.describeUploads()}})
		return
	case first.Verb == verbCache:
		_ = conn.Send(notice{Version: protocolVersion, Answer: l.Ask(first.Question)})
		return
	case first.Verb == verbExamine:
		_ = conn.Send(notice{Version: protocolVersion, Vitals: l.Examine()})
		return
	case first.Verb == verbWake:
		l.Wake()
		return
	case first.Verb == verbWatch:
		_ = conn.Send(notice{Version: protocolVersion})
	default:
		return
	}
	_, fds, _ = conn.Receive()
	link.CloseAll(fds...)
}
