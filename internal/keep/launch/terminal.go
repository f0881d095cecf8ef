package launch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/report"
)

// Answer is what a person typed for one question of a daemon.
type Answer struct {
	// Question is the prompt, for a secret. For anything else it includes all that the daemon said
	// before, so that a "yes" is never given to another question that ends in the same words.
	Question []byte `json:"question"`
	Text     []byte `json:"text"`
	Secret   bool   `json:"secret,omitempty"`
}

// terminal is one run's own. The person's terminal is used only while the first daemon asks something.
type terminal struct {
	source Source
	config feedConfig
	master *os.File
	// line is a copy of the daemon's end, which shows its settings.
	line int
	// mu protects said, which is what the daemon has written to it since the last answer.
	mu   sync.Mutex
	said []byte
}

// question is how a daemon shows that it waits for a line.
type question struct {
	before, prompt string
	// secret says that it has turned the echo off.
	secret bool
}

func (q question) key() []byte {
	if q.secret {
		return []byte(q.prompt)
	}
	return []byte(q.before + "\n" + q.prompt)
}

// openTerminal also returns the daemon's end.
func openTerminal(source Source, config feedConfig) (*terminal, int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("make a terminal: %w", err)
	}
	t := &terminal{source: source, config: config, master: os.NewFile(uintptr(master), "terminal"), line: -1}
	theirs := -1
	if err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err == nil {
		line, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
		if t.line = int(line); errno != 0 {
			t.line, err = -1, errno
		}
	}
	if err == nil {
		theirs, err = unix.FcntlInt(uintptr(t.line), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		t.close()
		return nil, -1, fmt.Errorf("make a terminal: %w", err)
	}
	// The daemon inherits this, as under nohup. Its terminal hangs up when its first process exits, or this one.
	signal.Ignore(unix.SIGHUP)
	go t.listen()
	return t, theirs, nil
}

func (t *terminal) close() {
	_ = t.master.Close()
	link.CloseAll(t.line)
}

func (t *terminal) listen() {
	const kept = 4096
	buffer := make([]byte, kept)
	for {
		size, err := t.master.Read(buffer)
		if err != nil {
			return
		}
		t.mu.Lock()
		t.said = append(t.said[max(0, len(t.said)+size-kept):], buffer[:size]...)
		t.mu.Unlock()
	}
}

func (t *terminal) look() (q question, onTerminal string) {
	t.mu.Lock()
	said := strings.ReplaceAll(string(t.said), "\r", "")
	t.mu.Unlock()
	at := strings.LastIndexByte(said, '\n') + 1
	if q.before, q.prompt = said[:at], said[at:]; q.prompt == "" {
		q.before, q.prompt = t.config.output.Prompt()
	}
	settings, err := unix.IoctlGetTermios(t.line, unix.TCGETS)
	q.secret = err == nil && settings.Lflag&unix.ECHO == 0
	return q, said[:at]
}

// converse answers the daemon's questions until ctx ends.
func (t *terminal) converse(ctx context.Context) {
	// A question counts once it has stood for a while, since the prompt and the echo change one after the other.
	const steadyLooks, mostRepeats = 4, 3
	var last question
	steady, echoed, repeats := 0, true, map[string]int{}
	for supervise.Sleep(ctx, inputTick) {
		q, before := t.look()
		if echoed = echoed || !q.secret; q != last || unread(t.line) > 0 {
			last, steady = q, 0
		}
		if steady++; steady != steadyLooks || q.prompt == "" && (!q.secret || !echoed) {
			continue
		}
		var text []byte
		at := slices.IndexFunc(t.source.Answers, func(a Answer) bool { return bytes.Equal(a.Question, q.key()) })
		switch repeats[string(q.key())]++; {
		case t.source.FD >= 0:
			if text = t.askPerson(ctx, q, before); text == nil {
				continue
			}
			t.source.Answers = slices.DeleteFunc(slices.Clone(t.source.Answers), func(a Answer) bool { return bytes.Equal(a.Question, q.key()) })
			t.source.Answers = append(t.source.Answers, Answer{Question: q.key(), Text: text, Secret: q.secret})
			t.config.learn(t.source.Input)
		case at >= 0 && repeats[string(q.key())] <= mostRepeats:
			text = t.source.Answers[at].Text
		case !q.secret:
			continue // It may be no question at all, or the echo is yet to go off.
		default:
			t.config.log.Error("the daemon asks for a secret, and those typed at its first start do not answer it", "prompt", q.prompt)
			text = []byte{endOfInput}
		}
		t.mu.Lock()
		t.said = nil
		t.mu.Unlock()
		t.config.output.DropPrompt()
		_, _ = t.master.Write(text) // The daemon may have died.
		echoed, steady = !q.secret, 0
	}
}

// endOfInput is Ctrl-D.
const endOfInput = 4

// askPerson returns the line that is typed, or nil if the daemon stops asking first.
func (t *terminal) askPerson(ctx context.Context, q question, before string) []byte {
	t.config.asking(true)
	defer t.config.asking(false)
	t.config.output.Release()
	stillAsked := func() bool {
		now, _ := t.look()
		return now == q && supervise.Sleep(ctx, 4*inputTick)
	}
	if !hasTerminal(t.source.Job) {
		t.config.log.Warn("the daemon asks a question: bring this command to the foreground with `fg`")
	}
	for waited := false; !waited || !hasTerminal(t.source.Job); waited = true { // The first wait lets the log come before the prompt.
		if !stillAsked() {
			return nil
		}
	}
	person := t.source.FD
	say := func(text string) { _, _ = unix.Write(person, []byte(text)) } // The answer counts even if this cannot be seen.
	if settings, err := unix.IoctlGetTermios(person, unix.TCGETS); err == nil && q.secret {
		quiet := *settings
		quiet.Lflag &^= unix.ECHO
		_ = unix.IoctlSetTermios(person, unix.TCSETS, &quiet)
		defer func() { _ = unix.IoctlSetTermios(person, unix.TCSETS, settings); say("\n") }()
	}
	say(report.Lines(strings.TrimLeft(before, "\n") + cmp.Or(q.prompt, "Password for "+t.config.name+": ")))
	for proc.Poll(person) == 0 || !hasTerminal(t.source.Job) {
		if !stillAsked() {
			return nil
		}
	}
	line := make([]byte, 4096) // A terminal's lines are no longer.
	if size, _ := unix.Read(person, line); size > 0 {
		return line[:size]
	}
	return []byte{endOfInput}
}

// hasTerminal is false of a job in the background, which must leave what is typed to the shell.
func hasTerminal(job int) bool {
	process, err := proc.Inspect(job)
	return err == nil && !process.Background
}
