package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/report"
)

// Output forwards what daemons print, and remembers the end of it.
//
// A first daemon's lines are held back for a moment. If it fails at once, as it does for a
// mistake in its arguments, they appear only in the one message that reports the failure.
type Output struct {
	// FD is the end for daemons to write to.
	FD   int
	name string
	out  io.Writer
	// redact hides the daemon's secrets.
	redact *strings.Replacer
	done   chan struct{}
	// mu protects the fields below.
	mu   sync.Mutex
	tail []string
	held bool
	// beforeUsage is the tail as a usage text began, or nil.
	beforeUsage []string
	// begun is a line that has no end yet.
	begun []byte
}

const (
	outputTailLines = 20
	outputLineSize  = 2048
	outputHoldBack  = 2 * time.Second
)

// NewOutput forwards the lines of the named daemon to out, with any of the secrets hidden.
func NewOutput(name string, out io.Writer, holdBack bool, secrets ...string) (*Output, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("make a pipe for the daemon's output: %w", err)
	}
	// The daemons' end can be read too, so that the pipe never breaks and no daemon dies of SIGPIPE.
	fd, err := unix.Open(link.Path(int(writer.Fd())), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, errors.Join(fmt.Errorf("open the pipe for the daemon's output: %w", err), reader.Close())
	}
	o := &Output{FD: fd, name: report.Printable(name), out: out, done: make(chan struct{}), held: holdBack, redact: redactor(secrets)}
	if holdBack {
		time.AfterFunc(outputHoldBack, o.Release)
	}
	go o.read(reader)
	return o, nil
}

func (o *Output) read(pipe *os.File) {
	defer close(o.done)
	defer func() { _ = pipe.Close() }()
	buffer := make([]byte, outputLineSize)
	for {
		size, err := pipe.Read(buffer)
		if o.take(buffer[:size], err != nil); err != nil {
			return
		}
	}
}

func (o *Output) take(text []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, b := range text {
		if b != '\n' {
			o.begun = append(o.begun, b)
		}
		if b == '\n' || len(o.begun) == outputLineSize {
			o.endLine()
		}
	}
	if last {
		o.endLine()
	}
}

// Prompt returns the line that has no end yet, which may be a question, and the lines before it.
func (o *Output) Prompt() (before, prompt string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.tail, "\n"), string(o.begun)
}

// DropPrompt forgets that line.
func (o *Output) DropPrompt() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.begun = nil
}

// AdoptOutput forwards the lines of a daemon whose Output died with its supervisor, and which
// would block once the pipe is full. Only an Output's pipe is open for both reading and writing.
func AdoptOutput(name string, out io.Writer, daemon []proc.Process) {
	for _, process := range daemon {
		for _, entry := range []string{"fd/1", "fd/2"} {
			path := proc.Path(process.PID, entry)
			target, _ := os.Readlink(path) // It may have exited.
			if info, err := os.Lstat(path); err != nil || !strings.HasPrefix(target, "pipe:") || info.Mode()&0o600 != 0o600 {
				continue
			}
			if pipe, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
				o := &Output{FD: -1, name: report.Printable(name), out: out, done: make(chan struct{}), redact: redactor(nil)}
				go o.read(pipe)
				return
			}
		}
	}
}

// redactor hides each line of a secret, since output is handled by lines. The longest come first,
// so that one secret which begins another does not leave the other's end.
func redactor(secrets []string) *strings.Replacer {
	const shortest = 4 // Anything shorter would be found all over the text.
	lines := strings.Split(strings.Join(secrets, "\n"), "\n")
	slices.SortFunc(lines, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, line := range lines {
		if line = strings.TrimSpace(line); len(line) >= shortest {
			pairs = append(pairs, line, "[secret]")
		}
	}
	return strings.NewReplacer(pairs...)
}

func (o *Output) endLine() {
	line := o.redact.Replace(strings.TrimSuffix(string(o.begun), "\r"))
	if o.begun = o.begun[:0]; strings.TrimSpace(line) == "" {
		return
	}
	o.noteUsage(line)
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

// usageHeading begins the help with which a program follows, or buries, its complaint about an argument.
var usageHeading = regexp.MustCompile(`^((?i:usage)( of \S+)?:|NAME:$)`)

func (o *Output) noteUsage(line string) {
	if o.beforeUsage == nil && usageHeading.MatchString(line) {
		o.beforeUsage = append([]string{}, o.tail...)
	}
}

// WithoutUsage is Finish for a daemon that has not mounted. Of a usage text it keeps only those of the
// last lines that are not indented, since some programs put the cause there. The others put it first.
func (o *Output) WithoutUsage() string {
	const last = 2
	all := o.Finish()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.beforeUsage == nil {
		return all
	}
	lines := o.beforeUsage
	for _, line := range o.tail[max(0, len(o.tail)-last):] {
		if strings.TrimLeft(line, " \t") == line && !slices.Contains(lines, line) && !usageHeading.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return cmp.Or(strings.Join(lines, "\n"), all)
}

func (o *Output) forward(line string) {
	_, _ = fmt.Fprintf(o.out, "%s: %s\n", o.name, report.Printable(strings.ReplaceAll(line, "\t", "    ")))
}

// Release stops holding lines back.
func (o *Output) Release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held {
		for _, line := range o.tail {
			o.forward(line)
		}
	}
	o.held = false
}

// Finish returns the last lines. The daemon must be gone.
func (o *Output) Finish() string {
	link.CloseAll(o.FD)
	AwaitClosed(o.done, time.Second)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held = false
	return strings.Join(o.tail, "\n")
}
