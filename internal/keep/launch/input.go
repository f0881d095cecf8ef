package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/belay-storage/belay/internal/keep/supervise"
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
	Open    bool     `json:"open,omitempty"`
	Offset  int64    `json:"offset,omitempty"`
	Content []byte   `json:"content,omitempty"`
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
	i.Open = i.Kind == Filed
	return i, i.Kind != Typed || len(i.Answers) > 0
}

// feed gives one run its inputs.
type feed struct {
	// files has the daemon's descriptors by number, until it has started.
	files    map[int]int
	terminal *terminal
	// stop says that the daemon has mounted, and working counts the goroutines that then end.
	stop    context.CancelFunc
	working sync.WaitGroup
}

// feedConfig describes a feed. learn hears of each input that has grown, and asking whether a person is being asked.
type feedConfig struct {
	name    string
	sources []Source
	output  *supervise.Output
	log     *slog.Logger
	learn   func(Input)
	asking  func(bool)
}

func startFeed(config feedConfig) (*feed, error) {
	f := &feed{files: map[int]int{}}
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	for _, source := range config.sources {
		var err error
		switch source.Kind {
		case Filed:
			f.files[source.Number], err = reopen(source)
		case Piped:
			f.files[source.Number], err = f.pipe(ctx, source, config)
		case Typed:
			if f.terminal, f.files[source.Number], err = openTerminal(source, config); err == nil {
				f.working.Go(func() { f.terminal.converse(ctx) })
			}
		}
		if err != nil {
			f.close()
			return nil, fmt.Errorf("give the daemon its descriptor %d: %w", source.Number, err)
		}
	}
	return f, nil
}

// reopen leaves the original's offset alone if it may: a script can be reading its own input through it.
func reopen(source Source) (int, error) {
	fd, err := unix.Open(link.Path(source.FD), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		fd, err = unix.FcntlInt(uintptr(source.FD), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err == nil {
		_, err = unix.Seek(fd, source.Offset, io.SeekStart)
	}
	return fd, err
}

func (f *feed) pipe(ctx context.Context, source Source, config feedConfig) (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	err := unix.SetNonblock(ends[1], true)
	to := os.NewFile(uintptr(ends[1]), "input")
	if source.FD < 0 {
		go func() {
			defer to.Close()
			_, _ = to.Write(source.Content) // The daemon need not read it.
		}()
		return ends[0], err
	}
	context.AfterFunc(ctx, func() { _ = to.SetWriteDeadline(time.Now()) })
	f.working.Go(func() {
		defer to.Close()
		if err := passOn(ctx, source, to, ends[1], config.learn); err != nil {
			config.log.Warn("the daemon does not get all of its input", "descriptor", source.Number, "error", err)
		}
	})
	return ends[0], err
}

// passOn copies a pipe until it ends or ctx does. It takes nothing out that the daemon has not
// read, because standard input may be meant for the command after this one.
func passOn(ctx context.Context, source Source, to *os.File, toFD int, learn func(Input)) error {
	var scratch [2]int
	if err := unix.Pipe2(scratch[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	defer link.CloseAll(scratch[:]...)
	_, err := to.Write(source.Content)
	for chunk := make([]byte, 32<<10); err == nil && ctx.Err() == nil; {
		size, teeErr := unix.Tee(source.FD, scratch[1], len(chunk), unix.SPLICE_F_NONBLOCK)
		switch {
		case errors.Is(teeErr, unix.EAGAIN), errors.Is(teeErr, unix.EINTR):
			supervise.Sleep(ctx, inputTick)
			continue
		case teeErr != nil || size == 0:
			return teeErr
		case len(source.Content)+int(size) > longestContent:
			return fmt.Errorf("a pipe may hold %d bytes at most, since it is kept for restarts: use a file", longestContent)
		}
		if _, err = unix.Read(scratch[0], chunk[:size]); err != nil {
			return err
		}
		_, err = to.Write(chunk[:size])
		for err == nil && unread(toFD) > 0 && supervise.Sleep(ctx, inputTick) {
			continue
		}
		source.Content = slices.Concat(source.Content, chunk[:size])
		if learn(source.Input); err == nil && unread(toFD) == 0 && unread(source.FD) >= int(size) {
			_, err = unix.Read(source.FD, chunk[:size])
		}
	}
	if ctx.Err() != nil || errors.Is(err, unix.EPIPE) {
		return nil
	}
	return err
}

// unread returns how many bytes wait in a pipe or a terminal.
func unread(fd int) int {
	count, _ := unix.IoctlGetInt(fd, unix.TIOCINQ) // None, if it cannot say.
	return count
}

// descriptors returns those of the daemon: standard input, its output twice, the extra ones from 3 on,
// and the inputs at their numbers. Others that this process has inherited stay where they are.
func (f *feed) descriptors(null, output int, extra []int) []int {
	files := append([]int{null, output, output}, extra...)
	for number, fd := range f.files {
		for next := len(files); next <= number; next++ {
			if files = append(files, -1); inherited(next) {
				files[next] = next
			}
		}
		files[number] = fd
	}
	return files
}

// started closes the copies of the daemon's ends.
func (f *feed) started() {
	link.CloseAll(slices.Collect(maps.Values(f.files))...)
	clear(f.files)
}

// finish returns once all that the daemon was given has been learned.
func (f *feed) finish() {
	f.stop()
	f.working.Wait()
}

func (f *feed) close() {
	f.finish()
	if f.started(); f.terminal != nil {
		f.terminal.close()
	}
}
