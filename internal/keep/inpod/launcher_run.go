package inpod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// launched is one run of the daemon, as its launcher sees it. The launcher's monitor protects it.
type launched struct {
	*launcher
	name      string
	started   supervise.Instant
	startedAt time.Time
	// first is the process that was started, and mounter the one that mounted.
	first, mounter int
	// server is the process that serves, or zero if that is not known.
	server proc.ID
	// saves is that of the daemon's traits, once it has mounted.
	saves, libfuse bool
	// ending is the relay's request to end the run.
	ending *request
}

func everything(proc.Process) proc.Fate { return proc.KillAndWait }

// serveRun runs the daemon until it fails, or the relay ends it or goes away.
func (l *launcher) serveRun(conn *link.Conn[request, notice], secret Secret, socket int) {
	r := &launched{launcher: l, name: filepath.Base(l.Pod.Command[0])}
	told, stopWaiting := context.WithCancel(context.Background())
	defer stopWaiting()
	go func() {
		next, fds, err := conn.Receive()
		if link.CloseAll(fds...); err != nil {
			next = request{Verb: verbRetire}
		}
		l.Update(func() { r.ending = &next })
		stopWaiting()
	}()
	var ended endedNotice
	if fd, err := l.awaitTurn(told, conn); err != nil {
		link.CloseAll(socket)
		if told.Err() == nil {
			ended.Exit = err.Error()
		}
	} else {
		_ = unix.Fchmod(fd, 0o444) // For the daemons of other users. Only its maker can, or need to.
		ended = r.run(told, conn, secret, socket, fd)
		link.CloseAll(fd)
	}
	_ = conn.Send(notice{Version: protocolVersion, Ended: &ended}) // The relay may be what ended it.
}

// awaitTurn takes the daemon lock. It tells the relay of a wait, which is not the new daemon's fault.
func (l *launcher) awaitTurn(told context.Context, conn *link.Conn[request, notice]) (int, error) {
	path := filepath.Join(l.LauncherDir, daemonLockName)
	if fd, err := tryLock(path); !errors.Is(err, unix.EWOULDBLOCK) {
		return fd, err
	}
	// Receiving notices a relay that is gone.
	_ = conn.Send(notice{Version: protocolVersion, Queued: new(true)})
	defer func() { _ = conn.Send(notice{Version: protocolVersion, Queued: new(false)}) }()
	return lock(told, path)
}

// run returns once every process of the run is gone.
func (r *launched) run(told context.Context, conn *link.Conn[request, notice], secret Secret, socket, daemonLock int) (ended endedNotice) {
	var values []string
	for _, value := range secret {
		values = append(values, string(value))
	}
	output, err := supervise.NewOutput(r.name, r.sink, false, values...)
	if err != nil {
		link.CloseAll(socket)
		return endedNotice{Exit: err.Error()}
	}
	defer func() {
		const size = 800 // It goes into Events, of which kubectl shows one line.
		said := strings.ReplaceAll(output.Finish(), "\n", " | ")
		ended.Output = strings.ToValidUTF8(said[max(0, len(said)-size):], "")
	}()
	r.Update(func() { r.exits, r.started, r.startedAt = nil, supervise.Now(), time.Now() })
	socketName, _ := os.Readlink(link.Path(socket)) // Without it the server stays unknown.
	running, finished := context.WithCancel(context.Background())
	defer finished()
	daemon, err := r.start(secret, launch.Config{
		Output: output.FD, Socket: socket, Inherit: []int{daemonLock}, Confined: true,
		Mounted: func(request launch.Request) {
			_ = conn.Send(notice{Version: protocolVersion, Mounted: r.mounted(request)}) // Receiving notices a relay that is gone.
			go r.followServer(running, socketName)
		},
		Refused: func(err error) { r.log.Warn("refused a mount of the daemon", "reason", err) },
	})
	if err != nil {
		return endedNotice{Exit: err.Error()}
	}
	defer daemon.Close()
	r.Update(func() { r.first = daemon.Child.PID })

	r.Await(told, func() bool { return r.failure() != "" || len(r.exits) > 0 && r.gone() })
	switch patience, allowed := r.allowance(told); {
	case allowed:
		ended.Busy = !r.letFinish(patience)
		if ending := supervise.View(&r.Monitor, func() request { return *r.ending }); ending.Left {
			ended.Exit = supervise.View(&r.Monitor, r.explain)
		}
	case slices.ContainsFunc(r.reaper.Descendants(everything), func(p proc.Process) bool { return !p.Exiting }):
		// A daemon closes its socket a moment before its exit status is there to say why.
		r.AwaitFor(context.Background(), 20*time.Millisecond, func() bool { return r.failure() != "" })
		ended.Exit = supervise.View(&r.Monitor, r.failure)
	default:
		defer func() { ended.Exit = supervise.View(&r.Monitor, r.explain) }()
	}
	ended.Parting = r.parting(ended.Busy)
	r.reaper.Kill(context.Background(), everything)
	return ended
}

func (r *launched) gone() bool { return len(r.reaper.Descendants(everything)) == 0 }

// failure describes the exit of the daemon, if it failed. One that succeeded may have left
// its work to a process in the background.
func (r *launched) failure() string {
	for _, exit := range r.exits {
		if (exit.PID == r.first || exit.PID == r.mounter) && !exit.Success() {
			return r.name + " " + exit.String()
		}
	}
	return ""
}

// explain says why a run ended whose processes all left by themselves.
func (r *launched) explain() string {
	if failure := r.failure(); failure != "" || len(r.exits) == 0 {
		return failure
	}
	return r.name + " " + r.exits[len(r.exits)-1].String()
}

// start takes over config.Socket.
func (r *launched) start(secret Secret, config launch.Config) (*launch.Daemon, error) {
	queue, err := r.loadQueue()
	if err = errors.Join(err, r.mender.Mend(queue)); err != nil {
		r.log.Warn("cannot mend the daemon's write cache", "error", err)
	}
	config.Args, config.Folder = r.Pod.Command, filepath.Dir(r.SecretsDir)
	if config.Path, err = exec.LookPath(config.Args[0]); err != nil {
		err = fmt.Errorf("the profile's image cannot run its command: %w", err)
	} else if config.Path, config.Args, err = queue.Command(config.Path, config.Args); err == nil {
		config.Env, err = r.provide(secret)
	}
	if err != nil {
		link.CloseAll(config.Socket)
		return nil, err
	}
	return launch.Start(r.reaper, config)
}

// provide writes the Secret's files, and returns the daemon's environment.
func (r *launched) provide(secret Secret) ([]string, error) {
	if err := os.MkdirAll(r.SecretsDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the launcher's folder in memory: %w", err)
	}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, PodVariable+"=") })
	for _, variable := range daemons.Environment(r.LauncherDir) {
		if name, _, _ := strings.Cut(variable, "="); os.Getenv(name) == "" {
			env = append(env, variable)
		}
	}
	for _, key := range r.Pod.Secret {
		value, present := secret[key.Key]
		switch {
		case !present && key.Optional:
		case !present:
			return nil, fmt.Errorf("the volume's Secret lacks the key %q, which the profile needs", key.Key)
		case key.Variable == "":
			if err := os.WriteFile(filepath.Join(r.SecretsDir, filepath.Base(key.Key)), value, 0o600); err != nil {
				return nil, fmt.Errorf("give the daemon the Secret's key %q: %w", key.Key, err)
			}
		case slices.Contains(value, 0):
			return nil, fmt.Errorf("the Secret's key %q holds a zero byte, and cannot be a variable", key.Key)
		default:
			env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, key.Variable+"=") })
			env = append(env, key.Variable+"="+string(value))
		}
	}
	return env, nil
}

func (r *launched) mounted(request launch.Request) *mountedNotice {
	kind := daemons.Identify(request.Options.Subtype, request.Program, nil)
	traits := kind.RelayTraits()
	r.Update(func() {
		r.mounter, r.saves, r.libfuse = request.PID, traits.SavesAtExit(), supervise.UsesLibfuse(request.PID)
	})
	mounted := &mountedNotice{Options: request.Options, Traits: traits, Started: r.startedAt, Known: !traits.SavesAtExit()}
	queue, err := request.Queue, request.QueueErr
	if queue.Folder != "" && (r.Pod.Cache == "" || !strings.HasPrefix(queue.Folder, filepath.Clean(r.Pod.Cache)+"/")) {
		mounted.Unfit = fmt.Sprintf("%s keeps files that are not uploaded yet in %s, which would be lost with its container: "+
			"give the profile a cache, and the daemon --cache-dir={cache}", r.name, queue.Whole().Folder)
	} else if refusal := kind.Refusal(queue, err); refusal != nil {
		mounted.Unfit = refusal.Error()
	} else if err == nil {
		mounted.Traits.Linger = queue.Linger()
		if mounted.Inheritance, err = r.mender.Inheritance(queue, time.Duration(r.started)); err != nil {
			r.log.Warn("files that wait for their upload may look empty or old afterwards", "error", err)
			err = nil
		}
		var stranded []string
		if last, _ := r.loadQueue(); last.Folder != queue.Folder {
			stranded, _ = last.Pending() // What cannot be read stays where it is.
		}
		// The note stays with the uploads, so that an unstage does not overlook them.
		if mounted.Stranded = keep.Enumerate(stranded, 0); len(stranded) == 0 {
			err = r.storeQueue(queue)
		}
	}
	if err != nil {
		r.log.Warn("an unstage may not wait for the daemon's uploads", "error", err)
	}
	return mounted
}
