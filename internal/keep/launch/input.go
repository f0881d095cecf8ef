package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/belay-storage/belay/internal/linux/link"
)

// A daemon may be given its secret once only: in a pipe, as with `-passfile <(pass show vault)`, or
// at a prompt. What the first run reads is therefore remembered, in memory, and given to each later one.

// InputKind says how a descriptor that `belay mount` inherited is given to each run.
type InputKind string

const (
	// Piped is a new pipe with what the first run could read.
	Piped InputKind = "pipe"
	// Filed is the same file, from the same offset.
	Filed InputKind = "file"
	// Typed is a terminal of the daemon's own, on which its questions get the same answers.
	Typed InputKind = "terminal"
)

// Input is one such descriptor.
type Input struct {
	// Number is the one that the daemon knows it by.
	Number int       `json:"number"`
	Kind   InputKind `json:"kind"`
	// Open says that the original descriptor is still kept. That of a file always is.
	Open    bool   `json:"open,omitempty"`
	Offset  int64  `json:"offset,omitempty"`
	Content []byte `json:"content,omitempty"`
	// Offered follows Content. It was copied for the daemon, and is still in the original pipe.
	Offered []byte   `json:"offered,omitempty"`
	Answers []Answer `json:"answers,omitempty"`
	// Job is a process of the shell's job that may use the terminal.
	Job int `json:"job,omitempty"`
}

// Source is an Input with its original descriptor, or -1.
type Source struct {
	Input
	FD int
}

const (
	// mostInputs leaves room for their descriptors in a hand-over.
	mostInputs = 16
	// longestContent bounds what is remembered of a pipe.
	longestContent = 1 << 20
	// inputTick is how often a starting daemon's input is looked at.
	inputTick = 5 * time.Millisecond
)

// TakeInputs takes over this process's standard input, and the pipes and files that it has inherited for reading.
func TakeInputs(job int) (sources []Source, err error) {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		input, wanted := inputAt(number)
		if !wanted {
			continue
		}
		if len(sources) == mostInputs {
			return nil, fmt.Errorf("this command has inherited more than %d pipes and files to read: close those that the daemon does not need", mostInputs)
		}
		if input.Kind == Typed {
			input.Job = job
		}
		fd, dupErr := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0)
		sources, err = append(sources, Source{Input: input, FD: fd}), errors.Join(err, dupErr)
	}
	null, nullErr := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	defer link.CloseAll(null)
	for _, source := range sources {
		if source.Number == 0 {
			err = errors.Join(err, nullErr, unix.Dup3(null, 0, 0))
		} else {
			link.CloseAll(source.Number)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("take over the inherited descriptors: %w", err)
	}
	return sources, nil
}

func inputAt(number int) (input Input, wanted bool) {
	var stat unix.Stat_t
	mode, err := unix.FcntlInt(uintptr(number), unix.F_GETFL, 0)
	if number == 1 || number == 2 || err != nil || !inherited(number) || unix.Fstat(number, &stat) != nil {
		return input, false
	}
	input = Input{Number: number, Open: true}
	switch readOnly := mode&(unix.O_ACCMODE|unix.O_PATH) == unix.O_RDONLY; {
	case number == 0 && term.IsTerminal(number):
		input.Kind = Typed
	case readOnly && stat.Mode&unix.S_IFMT == unix.S_IFIFO:
		input.Kind = Piped
	case readOnly && stat.Mode&unix.S_IFMT == unix.S_IFREG:
		input.Kind = Filed
		input.Offset, _ = unix.Seek(number, 0, io.SeekCurrent) // Any such file can seek.
	}
	return input, input.Kind != ""
}

// inherited tells a descriptor from those of Go, which are all closed at exec.
func inherited(number int) bool {
	flags, err := unix.FcntlInt(uintptr(number), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// Settled returns the input as it is kept once a daemon has served, and whether it is still needed.
func (i Input) Settled() (settled Input, needed bool) {
	i.Open, i.Content, i.Offered = i.Kind == Filed, slices.Concat(i.Content, i.Offered), nil
	return i, i.Kind != Typed || len(i.Answers) > 0
}

// Secrets returns what must not be shown if the daemon prints it.
func (i Input) Secrets() []string {
	secrets := []string{string(i.Content)}
	for _, answer := range i.Answers {
		if answer.Secret {
			secrets = append(secrets, string(answer.Text))
		}
	}
	return secrets
}
