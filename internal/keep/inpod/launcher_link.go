package inpod

import (
	"time"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// launcherLink is a relay's way to the launcher of its pod.
type launcherLink struct{ socket string }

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

// ask passes a question on. If the launcher does not answer, the answer is empty.
func (l *launcherLink) ask(question relay.CacheQuestion) relay.CacheAnswer {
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

// uploads says what the daemon has yet to upload. When that cannot be known, it says so.
func (l *launcherLink) uploads() string {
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
