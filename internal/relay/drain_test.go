package relay

import (
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// heir is a relay of an idle mount, whose daemons are played by the test.
type heir struct {
	*Relay
	t      *testing.T
	events chan Event
	daemon *os.File
}

func newHeir(t *testing.T) *heir {
	t.Helper()
	h := &heir{t: t, events: make(chan Event, 100)}
	device, kernel, err := NewSocketPair()
	h.must(err)
	memory, err := NewState(Limits{Memory: 1 << 20})
	h.must(err)
	h.Relay, err = New(Config{
		Device: device, State: memory, GiveUp: time.Minute, SharesProcess: true,
		Log: slog.New(slog.DiscardHandler), Events: func(e Event) { h.events <- e },
	})
	h.must(err)
	h.st.EditMount().Greeted = true
	h.st.Commit()
	ended := make(chan error)
	go func() { ended <- h.Run() }()
	t.Cleanup(func() {
		h.Close()
		h.must(errors.Join(<-ended, device.Close(), kernel.Close(), memory.Close()))
	})
	return h
}

func (h *heir) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// inherit attaches a daemon that has found an upload in its cache, and answers INIT.
func (h *heir) inherit() {
	h.t.Helper()
	ours, theirs, err := NewSocketPair()
	h.must(err)
	h.daemon = theirs
	h.t.Cleanup(func() { h.must(theirs.Close()) })
	h.Attach(Daemon{
		Socket: ours, Traits: Traits{Durability: DurableAtLastClose, StableInodes: true, Linger: time.Millisecond},
		Inheritance: Inheritance{Uploads: []Upload{{Path: "file", Size: 1}}},
	})
	h.reply(h.request(), 0, wire.Encode(wire.InitOut{Major: wire.Major, Minor: wire.NewestMinor}))
}

func (h *heir) request() wire.InHeader {
	h.t.Helper()
	message := make([]byte, state.BufferSize)
	_, err := h.daemon.Read(message)
	h.must(err)
	return wire.Get[wire.InHeader](message)
}

func (h *heir) reply(to wire.InHeader, errno unix.Errno, body []byte) {
	h.t.Helper()
	header := wire.OutHeader{Len: uint32(wire.OutHeaderSize + len(body)), Error: -int32(errno), Unique: to.Unique}
	_, err := h.daemon.Write(append(wire.Encode(header), body...))
	h.must(err)
}

func (h *heir) await(kind EventKind) {
	h.t.Helper()
	for deadline := time.After(10 * time.Second); ; {
		select {
		case e := <-h.events:
			if e.Kind == kind {
				return
			}
		case <-deadline:
			h.t.Fatalf("the relay does not say %q", kind)
		}
	}
}

// A keeper ends the daemon once the relay has drained and the cache is clean. From then on, nothing may
// have the daemon write a record again.
func TestDrainedRelayAdoptsNoUpload(t *testing.T) {
	h := newHeir(t)
	h.Drain()
	h.await(EventDrained)
	h.inherit()
	h.await(EventServing) // The daemon answers nothing more.
}

func TestDrainWaitsForAnAdoptionThatHasBegun(t *testing.T) {
	h := newHeir(t)
	h.inherit()
	h.await(EventGreeted)
	lookup := h.request()
	h.Drain()
	for range 2 { // The second answer comes from a later turn of the loop.
		_, err := h.Status(h.t.Context())
		h.must(err)
	}
	if len(h.events) > 0 {
		t.Fatalf("the relay says %q, and may yet change the file", (<-h.events).Kind)
	}
	h.reply(lookup, unix.EACCES, nil)
	h.await(EventDrained)
}
