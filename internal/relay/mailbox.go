package relay

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// mailbox carries commands to the loop.
type mailbox struct {
	mu       sync.Mutex
	commands []func()
	bell     int // an eventfd, or -1 once the loop has ended
	done     chan struct{}
}

func (m *mailbox) post(command func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bell >= 0 {
		m.commands = append(m.commands, command)
		_, _ = unix.Write(m.bell, wire.Encode(uint64(1))) // fails only if it is ringing already
	}
}

func (m *mailbox) take() []func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, _ = unix.Read(m.bell, make([]byte, 8))
	commands := m.commands
	m.commands = nil
	return commands
}

func (m *mailbox) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = unix.Close(m.bell)
	m.bell = -1
	close(m.done)
}
