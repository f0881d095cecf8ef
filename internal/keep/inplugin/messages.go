package inplugin

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

// protocolVersion covers the messages of this package. A wrapper and a holder are upgraded apart, so a
// later release may add fields, and must go on speaking this version.
const protocolVersion = 1

// sendPatience is how long a process that works may take to accept a message, or to answer one.
const sendPatience = 5 * time.Second

// Call is a call of kubelet's that has a volume mounted at a path.
type Call struct {
	Volume string `json:"volume"`
	Path   string `json:"path"`
	// Stages says that it is for the volume as a whole, and comes before those for each pod.
	Stages bool `json:"stages,omitempty"`
	// Name is the PersistentVolume's, if the call shows it.
	Name string `json:"name,omitempty"`
	// Request is the call itself, and can hold secrets.
	Request []byte `json:"request"`
	// Mounts has the IDs of the kept mounts that it has put at its path or below.
	Mounts []string `json:"mounts,omitempty"`
	// Behind has those in a folder of the plugin's own that a Stage has made, or that a Publish of its volume has bound.
	Behind []string `json:"behind,omitempty"`
	// Unkept says that it has put a FUSE mount there which is not kept.
	Unkept bool `json:"unkept,omitempty"`
}

// subject is what a message to the holder is about.
type subject string

const (
	// subjectHello begins a wrapper's session. The holder answers with a handover for each mount, and then a welcome.
	subjectHello subject = "hello"
	// subjectHandover brings a hand-over, in either direction.
	subjectHandover subject = "handover"
	// subjectWelcome brings the calls in force, and a descriptor of the node's /proc.
	subjectWelcome subject = "welcome"
	// subjectSocket brings a descriptor of the folder in which kubelet looks for the plugin's socket.
	subjectSocket subject = "socket"
	// subjectCondition is all that a wrapper has to tell. The holder answers with subjectNoted.
	subjectCondition subject = "condition"
	subjectNoted     subject = "noted"

	// Each of these is a connection of its own. The answer to subjectMount is a subjectHandover.
	subjectMount  subject = "mount"
	subjectStatus subject = "status"
	// subjectAcknowledge goes to a wrapper.
	subjectAcknowledge subject = "acknowledge"
)

// message has the parts that its subject needs.
type message struct {
	Version int     `json:"version"`
	Subject subject `json:"subject"`
	Error   string  `json:"error,omitempty"`

	Driver   string        `json:"driver,omitempty"`
	Handover handoverFacts `json:"handover,omitzero"`
	Socket   string        `json:"socket,omitempty"`
	condition

	// Drivers answers subjectStatus.
	Drivers map[string][]mountNews `json:"drivers,omitempty"`
	// Paths and Count are those of relay.Relay.Acknowledge, for the mount of Handover.ID.
	Paths [][]byte `json:"paths,omitempty"`
	Count int      `json:"count,omitempty"`
}

// condition is a wrapper's whole state.
type condition struct {
	Calls  []Call      `json:"calls,omitempty"`
	Mounts []mountNews `json:"mounts,omitempty"`
	// Endings are those that no holder has noted yet.
	Endings []Ending `json:"endings,omitempty"`
	// Leaving says that the wrapper is about to exit, so that the holder must not.
	Leaving bool `json:"leaving,omitempty"`
}

// mountNews is all that is known of one mount.
type mountNews struct {
	Facts  handoverFacts `json:"facts"`
	Status Status        `json:"status"`
}

// Ending tells of a mount that has ended badly.
type Ending struct {
	// Name is the PersistentVolume's, if that is known.
	Name string `json:"name,omitempty"`
	Path string `json:"path"`
	// Severed says why it has ended while it may have been in use.
	Severed string `json:"severed,omitempty"`
	// Loss says what is not stored, and Unchecked why no daemon could confirm what the last one stored.
	Loss      string `json:"loss,omitempty"`
	Unchecked string `json:"unchecked,omitempty"`
	// Rescue is the folder with what could be saved, from the top of the state folder.
	Rescue string `json:"rescue,omitempty"`
}

// conn is either end of a link.
type conn struct{ *link.Conn[message, message] }

func dial(socket string) (conn, error) {
	inner, err := link.Dial[message, message](socket)
	return conn{inner}, err
}

func (c conn) send(m message, fds ...int) error {
	m.Version = protocolVersion
	c.SetSendDeadline(time.Now().Add(sendPatience))
	return c.Send(m, fds...)
}

// receive returns descriptors only without an error.
func (c conn) receive() (message, []int, error) {
	m, fds, err := c.Receive()
	switch {
	case err != nil:
	case m.Version != protocolVersion:
		err = fmt.Errorf("the other side speaks version %d of the wrapper's protocol, and this program version %d", m.Version, protocolVersion)
	case m.Error != "":
		err = errors.New(m.Error)
	default:
		return m, fds, nil
	}
	link.CloseAll(fds...)
	return m, nil, err
}

// answer sends the result of a question. The asker may have gone, which undoes nothing.
func (c conn) answer(m message, err error, fds ...int) {
	if err != nil {
		m, fds = message{Error: err.Error()}, nil
	}
	_ = c.send(m, fds...)
}

// ask puts one question on a connection of its own.
func ask(socket string, question message) (message, []int, error) {
	const patience = 30 * time.Second
	c, err := dial(socket)
	if err != nil {
		return message{}, nil, err
	}
	defer c.Close()
	if err := c.send(question); err != nil {
		return message{}, nil, err
	}
	c.SetDeadline(time.Now().Add(patience))
	return c.receive()
}

// nobodyListens tells the absence of a process from any other failure to reach it.
func nobodyListens(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
}
