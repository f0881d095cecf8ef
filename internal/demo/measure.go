package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-storage/belay/internal/workload"
)

// The script that both sides follow: records, an fsync, more records, the kill,
// more records, and a close.
const (
	recordsBeforeSync = 200
	recordsBeforeKill = 100
	recordsAfterKill  = 200
	recordInterval    = 2 * time.Millisecond

	fileName = "records"
)

// compare mounts both sides under dir, measures them, and unmounts them.
func compare(parent context.Context, executable, dir string) (result Result, err error) {
	ctx, cancel := context.WithTimeoutCause(parent, 3*patience, errors.New("the demo is stuck, and gave up"))
	defer cancel()
	plain := &mount{executable: executable, home: filepath.Join(dir, "plain")}
	kept := &mount{executable: executable, home: filepath.Join(dir, "kept")}
	defer func() {
		if parent.Err() != nil {
			err = ErrInterrupted
		}
		err = errors.Join(err, plain.close(), kept.close())
	}()
	if err := plain.mountPlain(ctx); err != nil {
		return result, err
	}
	if err := kept.mountKept(ctx); err != nil {
		return result, err
	}

	// Only the end of a mount frees a call that is stuck in it.
	deadline, _ := ctx.Deadline()
	defer time.AfterFunc(time.Until(deadline), func() {
		plain.foreground.terminate()
		kept.foreground.terminate()
	}).Stop()

	// No command may start while the files are open. The child would close its
	// copies of them, and a close makes dummyfs store its buffer.
	var plainAcknowledged, keptAcknowledged workload.Set
	var sides errgroup.Group
	sides.Go(func() (err error) {
		result.Plain, plainAcknowledged, err = exercise(ctx, plain)
		return err
	})
	sides.Go(func() (err error) {
		result.Kept, keptAcknowledged, err = exercise(ctx, kept)
		return err
	})
	if err := sides.Wait(); err != nil {
		return result, err
	}

	if result.Kept.Resumed {
		if result.Kept.NewPID, err = kept.awaitKeptDaemon(ctx); err != nil {
			return result, err
		}
	}
	if err := kept.unmountKept(ctx); err != nil {
		return result, err
	}
	err = errors.Join(result.Plain.judge(plain, plainAcknowledged), result.Kept.judge(kept, keptAcknowledged))
	return result, err
}

// exercise follows the script on one mount. A call that fails is a measurement,
// not an error.
func exercise(ctx context.Context, m *mount) (Side, workload.Set, error) {
	side := Side{KilledPID: m.daemonPID}
	// The handle refers to the process itself, and not to an ID that may be reused.
	daemon, err := os.FindProcess(m.daemonPID)
	if err != nil {
		return side, nil, err
	}
	defer func() { _ = daemon.Release() }()
	writer, err := workload.NewWriter(filepath.Join(m.point(), fileName), workload.WriterOptions{KeepOpen: true})
	if err != nil {
		return side, nil, err
	}

	side.append(ctx, writer, recordsBeforeSync)
	side.note(writer.Sync())
	side.append(ctx, writer, recordsBeforeKill)
	if err = daemon.Signal(syscall.SIGKILL); err != nil {
		err = fmt.Errorf("kill the daemon: %w", err)
	}
	side.Pause = side.append(ctx, writer, recordsAfterKill)
	side.note(writer.Close())
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return side, writer.Acknowledged(), err
}

// append writes count records, and returns the longest that one took.
func (s *Side) append(ctx context.Context, writer *workload.Writer, count int) time.Duration {
	var longest time.Duration
	for ; count > 0 && ctx.Err() == nil; count-- {
		began := time.Now()
		_, err := writer.Append()
		longest = max(longest, time.Since(began))
		s.note(err)
		s.Resumed = err == nil
		time.Sleep(recordInterval)
	}
	return longest
}

func (s *Side) note(err error) {
	if err != nil {
		s.Errors++
		s.LastError = cause(err)
	}
}

// judge verifies the backing file, where no cache can stand in for a lost write.
func (s *Side) judge(m *mount, acknowledged workload.Set) error {
	file, err := os.Open(filepath.Join(m.backing(), fileName))
	if err != nil {
		return err
	}
	defer file.Close()
	verdict, err := workload.Verify(file, acknowledged)
	s.Acknowledged, s.Lost = acknowledged.Len(), verdict.Lost.Len()
	if damage := verdict.Err(); damage != nil {
		s.Damage = damage.Error()
	}
	return err
}

// cause is a failed call's reason, without the call and the path.
func cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
