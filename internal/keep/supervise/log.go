package supervise

import (
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"
)

// LogSink is a writer that never blocks: a terminal that is stopped, or a pipe that nobody
// reads, must not stop a mount. It drops what does not fit, and says so.
type LogSink struct {
	out    io.Writer
	writer Latest
	// mu protects the fields below.
	mu      sync.Mutex
	pending []byte
	dropped int
}

// NewLog returns a logger that never blocks, and its sink.
func NewLog(out io.Writer) (*slog.Logger, *LogSink) {
	sink := &LogSink{out: out}
	return slog.New(slog.NewTextHandler(sink, nil)), sink
}

// Write takes whole lines.
func (s *LogSink) Write(line []byte) (int, error) {
	const capacity = 256 << 10
	s.mu.Lock()
	if len(s.pending)+len(line) > capacity {
		s.dropped++
	} else {
		s.pending = append(s.pending, line...)
	}
	s.mu.Unlock()
	s.writer.Submit(s.drain)
	return len(line), nil
}

func (s *LogSink) drain() {
	s.mu.Lock()
	text := s.pending
	if s.dropped > 0 {
		text = fmt.Appendf(text, "belay: %d lines of the log were dropped because it was not read in time\n", s.dropped)
	}
	s.pending, s.dropped = nil, 0
	s.mu.Unlock()
	if len(text) > 0 {
		_, _ = s.out.Write(text) // There is nowhere to report a broken log.
	}
}

// Flush gives the lines that are waiting a moment to be written.
func (s *LogSink) Flush() { s.writer.Flush(time.Second) }
