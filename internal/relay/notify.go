package relay

import (
	"io"
	"sync"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// maxNoticeBacklog bounds the bytes of notifications that wait for the kernel.
const maxNoticeBacklog = 64 << 20

// notify passes a daemon's notification on, with our node IDs in place of its own.
func (r *Relay) notify(s *session, notice wire.Reply) {
	for i, at := range notice.NodesAt() {
		var id uint64
		if n := r.st.ByDaemonID(wire.Get[uint64](notice.Body[at:])); n != 0 {
			id = r.st.Nodes.ID(n)
		} else if i == 0 && notice.Notice != wire.NoticePrune {
			if notice.Notice == wire.NoticeRetrieve { // the daemon awaits the data, so it gets none
				header := wire.InHeader{Op: wire.OpNotifyReply, Unique: wire.Get[uint64](notice.Body), Node: wire.Get[uint64](notice.Body[at:])}
				s.send(header, make([]byte, wire.IOInSize), nil)
			}
			return
		}
		wire.Put(notice.Body[at:], id)
	}
	switch notice.Notice {
	case wire.NoticeResend: // it would make the kernel hand us each request a second time
	case wire.NoticePoll:
		r.notifyAtOnce(notice.Notice, notice.Body)
	default:
		if r.notifier == nil {
			r.notifier = startNotifier(r.config)
		}
		r.notifier.add(wire.Notification(notice.Notice, notice.Body))
	}
}

// notifyAtOnce is for notifications that never block.
func (r *Relay) notifyAtOnce(n wire.Notice, body []byte) { r.write(wire.Notification(n, body), nil) }

// wakePollers makes those who poll ask again, since the new daemon does not know of them.
func (r *Relay) wakePollers() {
	for h := range r.st.Handles.All() {
		if handle := r.st.Handles.At(h); handle.Flags&state.Polled != 0 {
			r.notifyAtOnce(wire.NoticePoll, wire.Encode(handle.Waiter))
		}
	}
}

// passRetrieved serves NOTIFY_REPLY, which carries the pages that a daemon asked for.
func (r *Relay) passRetrieved(msg *message) {
	if n := r.st.Nodes.Find(msg.Node); n != 0 && r.session != nil && r.st.Bound(n) {
		header := msg.InHeader
		header.Node = r.st.DaemonID(n)
		r.session.send(header, msg.Body, nil)
	}
}

// notifier writes notifications in order, away from the loop: the kernel may hold one
// until the loop has answered a request.
type notifier struct {
	config  Config
	ready   chan struct{}
	mu      sync.Mutex
	queue   [][]byte
	backlog int
	warned  bool
}

func startNotifier(config Config) *notifier {
	n := &notifier{config: config, ready: make(chan struct{}, 1)}
	go n.run()
	return n
}

func (n *notifier) add(msg []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.backlog > maxNoticeBacklog {
		if !n.warned {
			n.config.Log.Warn("the daemon sends notifications faster than the kernel takes them; some are dropped")
		}
		n.warned = true
		return
	}
	n.queue, n.backlog = append(n.queue, msg), n.backlog+len(msg)
	select {
	case n.ready <- struct{}{}:
	default:
	}
}

func (n *notifier) take() [][]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	batch := n.queue
	n.queue, n.backlog = nil, 0
	return batch
}

func (n *notifier) run() {
	var out io.WriteCloser
	for range n.ready {
		for _, msg := range n.take() {
			if out != nil {
				if _, err := out.Write(msg); err == nil {
					continue
				}
				_ = out.Close()
			}
			var err error
			if out, err = n.config.OpenNotifier(); err != nil {
				out = nil
			} else {
				_, err = out.Write(msg)
			}
			if err != nil {
				n.config.Log.Warn("cannot pass a notification to the kernel", "error", err)
			}
		}
	}
	if out != nil {
		_ = out.Close()
	}
}

func (n *notifier) stop() {
	if n != nil {
		close(n.ready)
	}
}
