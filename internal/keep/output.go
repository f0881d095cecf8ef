package keep

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/report"
)

// daemonOutput forwards what daemons print, and remembers the end of it.
//
// A first daemon's lines are held back for a moment. If it fails at once, as it does for a
// mistake in its arguments, they appear only in the one message that reports the failure.
type daemonOutput struct {
	// fd is the end for daemons to write to.
	fd   int
	name string
	out  io.Writer
	done chan struct{}
	// mu protects the fields below.
	mu   sync.Mutex
	tail []string
	held bool
}

const (
	outputTailLines = 20
	outputLineSize  = 2048
	outputHoldBack  = 2 * time.Second
)

func newDaemonOutput(name string, out io.Writer, holdBack bool) (*daemonOutput, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("make a pipe for the daemon's output: %w", err)
	}
	writer.Fd() // Makes this end blocking, as daemons expect.
	fd, err := link.Unwrap(writer)
	if err != nil {
		return nil, err
	}
	o := &daemonOutput{fd: fd, name: report.Printable(name), out: out, done: make(chan struct{}), held: holdBack}
	if holdBack {
		time.AfterFunc(outputHoldBack, o.release)
	}
	go func() {
		defer close(o.done)
		defer func() { _ = reader.Close() }()
		lines := bufio.NewReaderSize(reader, outputLineSize)
		for {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			o.add(string(line))
		}
	}()
	return o, nil
}

func (o *daemonOutput) add(line string) {
	if strings.TrimSpace(line) == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.tail) == outputTailLines {
		if o.held {
			o.forward(o.tail[0])
		}
		o.tail = o.tail[1:]
	}
	o.tail = append(o.tail, line)
	if !o.held {
		o.forward(line)
	}
}

func (o *daemonOutput) forward(line string) {
	_, _ = fmt.Fprintf(o.out, "%s: %s\n", o.name, report.Printable(strings.ReplaceAll(line, "\t", "    ")))
}

// release stops holding lines back.
func (o *daemonOutput) release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held {
		for _, line := range o.tail {
			o.forward(line)
		}
	}
	o.held = false
}

// finish returns the last lines. No daemon may be running, or start afterwards.
func (o *daemonOutput) finish() string {
	link.CloseAll(o.fd)
	awaitClosed(o.done, time.Second)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held = false
	return strings.Join(o.tail, "\n")
}
