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
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
)

// feed gives one run its inputs.
type feed struct {
	// files has the daemon's descriptors by number, until it has started.
	files    map[int]int
	sources  []int
	terminal *terminal
	// stop ends the goroutines that working counts.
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

// startFeed feeds until ctx ends. A daemon may read after it has mounted, as sshfs does.
func startFeed(ctx context.Context, config feedConfig) (*feed, error) {
	f := &feed{files: map[int]int{}}
	ctx, f.stop = context.WithCancel(ctx)
	for _, source := range config.sources {
		var err error
		if source.FD >= 0 { // Its owner closes it as soon as the daemon serves.
			source.FD, err = unix.FcntlInt(uintptr(source.FD), unix.F_DUPFD_CLOEXEC, 0)
			f.sources = append(f.sources, source.FD)
		}
		switch {
		case err != nil:
		case source.Kind == Filed:
			f.files[source.Number], err = reopen(source)
		case source.Kind == Piped:
			f.files[source.Number], err = f.pipe(ctx, source, config)
		case source.Kind == Typed:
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
	if unread(source.FD) < len(source.Offered) { // An earlier launcher has taken it out, and died.
		source.Content, source.Offered = slices.Concat(source.Content, source.Offered), nil
	}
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
		source.Offered = slices.Clone(chunk[:size])
		learn(source.Input)
		_, err = to.Write(source.Offered)
		for err == nil && unread(toFD) > 0 && supervise.Sleep(ctx, inputTick) {
			continue
		}
		if err == nil && unread(toFD) == 0 && unread(source.FD) >= int(size) {
			_, err = unix.Read(source.FD, chunk[:size])
		}
		source.Content, source.Offered = slices.Concat(source.Content, source.Offered), nil
		learn(source.Input)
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

func (f *feed) close() {
	f.stop()
	f.working.Wait()
	link.CloseAll(f.sources...)
	if f.started(); f.terminal != nil {
		f.terminal.close()
	}
}
