package inpod

import (
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// launcherLink is a relay's way to the launcher of its pod.
type launcherLink struct {
	socket string
	// nextRun returns the request that starts the next daemon.
	nextRun func() request
}

func (l *launcherLink) dial(first request, fds ...int) (*link.Conn[notice, request], error) {
	conn, err := link.Dial[notice, request](l.socket)
	if err != nil {
		return nil, err
	}
	first.Version = protocolVersion
	conn.SetSendDeadline(time.Now().Add(sendPatience))
	if err := conn.Send(first, fds...); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// watch says whenever the launcher comes or goes. The connection also keeps it from exiting.
func (l *launcherLink) watch(changed func(up bool)) {
	for ; ; time.Sleep(redialEvery) {
		conn, err := l.dial(request{Verb: verbWatch})
		if err != nil {
			continue
		}
		for {
			greeting, fds, err := conn.Receive()
			link.CloseAll(fds...)
			if err != nil {
				break
			}
			changed(checkVersion(greeting.Version) == nil)
		}
		conn.Close()
		changed(false)
	}
}

// Ask passes a question on. If the launcher does not answer, the answer is empty.
func (l *launcherLink) Ask(question relay.CacheQuestion) relay.CacheAnswer {
	var reply notice
	if conn, err := l.dial(request{Verb: verbCache, Question: question}); err == nil {
		defer conn.Close()
		var fds []int
		reply, fds, _ = conn.Receive()
		link.CloseAll(fds...)
	}
	reply.Answer.ID = question.ID
	return reply.Answer
}

// Uploads says what the daemon has yet to upload. When that cannot be known, it says so.
func (l *launcherLink) Uploads() string {
	conn, err := l.dial(request{Verb: verbUploads})
	if err == nil {
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(time.Minute))
		answer, fds, _ := conn.Receive()
		if link.CloseAll(fds...); answer.Uploads != nil {
			return answer.Uploads.Pending
		}
	}
	return "the daemon's container does not say what is left to upload"
}

// Examine learns nothing from a launcher that does not answer, as when its container is frozen.
func (l *launcherLink) Examine() supervise.Vitals {
	conn, err := l.dial(request{Verb: verbExamine})
	if err != nil {
		return supervise.Vitals{}
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(sendPatience))
	answer, fds, _ := conn.Receive()
	link.CloseAll(fds...)
	return answer.Vitals
}

// Wake does nothing if the launcher is away.
func (l *launcherLink) Wake() {
	if conn, err := l.dial(request{Verb: verbWake}); err == nil {
		conn.Close()
	}
}

// Launch counts a launcher that is lost as the end of the run.
func (l *launcherLink) Launch(socket int, tell func(launch.Notice)) (keep.Run, error) {
	defer link.CloseAll(socket)
	conn, err := l.dial(l.nextRun(), socket)
	if err != nil {
		return nil, fmt.Errorf("the daemon's container does not answer: %w", err)
	}
	go func() {
		for next := (notice{}); next.Ended == nil; {
			var fds []int
			var err error
			next, fds, err = conn.Receive()
			if link.CloseAll(fds...); err != nil {
				next.Ended = &launch.Ended{Exit: "the daemon's container ended", Parting: supervise.Killed}
			}
			tell(next.Notice)
		}
	}()
	return runLink{conn}, nil
}

// runLink is the connection for one run.
type runLink struct{ conn *link.Conn[notice, request] }

func (r runLink) End(ending launch.Ending) {
	r.conn.SetSendDeadline(time.Now().Add(sendPatience))
	// The run may have ended already.
	_ = r.conn.Send(request{Version: protocolVersion, Verb: verb(ending.Verb), Patience: ending.Patience, Left: ending.Left})
}

// Greeted has no PID that would mean anything to the launcher.
func (runLink) Greeted(int) {}

func (r runLink) Release() { r.conn.Close() }
