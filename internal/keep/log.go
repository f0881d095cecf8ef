package keep

import (
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"
)

// logSink is a writer that never blocks: a terminal that is stopped, or a pipe that nobody
// reads, must not stop a mount. It drops what does not fit, and says so.
type logSink struct {
	out    io.Writer
	writer latest
	// mu protects the fields below.
	mu      sync.Mutex
	pending []byte
	dropped int
}

func newLog(out io.Writer) (*slog.Logger, *logSink) {
	sink := &logSink{out: out}
	return slog.New(slog.NewTextHandler(sink, nil)), sink
}

// Write takes whole lines.
func (s *logSink) Write(line []byte) (int, error) {
	const capacity = 256 << 10
	s.mu.Lock()
	if len(s.pending)+len(line) > capacity {
		s.dropped++
	} else {
		s.pending = append(s.pending, line...)
	}
	s.mu.Unlock()
	s.writer.submit(s.drain)
	return len(line), nil
}

func (s *logSink) drain() {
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

func (s *logSink) flush() { s.writer.flush(time.Second) }
