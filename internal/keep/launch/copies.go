package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Some daemons open /dev/fuse, fork, and leave the mount to the child, as glusterfs does. The kernel
// replaces a descriptor only in a process that is stopped in a trapped call. So each other process
// with a copy is borrowed for one such call.

// swapFlags make an umount2(2) that of a borrowed process. The kernel knows none of them.
const swapFlags = 0xbe1a00

// descriptor is one of another process's.
type descriptor struct {
	number int
	// flags is O_CLOEXEC or zero.
	flags int
}

func descriptorOf(pid, number int) descriptor {
	var offset, flags int
	info, _ := os.ReadFile(proc.Path(pid, "fdinfo/"+strconv.Itoa(number))) // If it has exited, nothing is replaced.
	_, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &offset, &flags)
	return descriptor{number: number, flags: flags & unix.O_CLOEXEC}
}

// swap is what a borrowed process is to get.
type swap struct {
	socket int
	places []descriptor
}

// give puts socket in the place of the caller's device, and of each copy of it.
func (t *Trap) give(call stoppedCall, device, socket int) error {
	caller := int(call.pid)
	if path, _ := os.Readlink(proc.Path(caller, "fd/"+strconv.Itoa(device))); path == fusemount.DevicePath {
		if err := t.swapCopies(caller, device, socket); err != nil {
			// No %w: at EPERM the daemon would turn to fusermount, with the same copies.
			return errors.New("the daemon shares /dev/fuse between processes, and only one could be given the socket: " + err.Error())
		}
	}
	if err := call.replace(descriptorOf(caller, device), socket); err != nil {
		return fmt.Errorf("give the daemon its socket: %w", err)
	}
	return nil
}

// swapCopies looks again until it finds none, since a process may fork meanwhile.
func (t *Trap) swapCopies(caller, device, socket int) (err error) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for clean := 0; clean < 2; {
		clean++
		for _, process := range t.config.Processes() {
			places := copiesIn(process.PID, caller, device)
			if len(places) == 0 {
				continue
			}
			clean = 0
			if err = t.borrow(ctx, process.PID, swap{socket: socket, places: places}); errors.Is(err, unix.ESRCH) {
				err = nil
			}
			if err = cmp.Or(err, ctx.Err()); err != nil && len(copiesIn(process.PID, caller, device)) > 0 {
				return err
			}
		}
	}
	return nil
}

func (t *Trap) borrow(ctx context.Context, pid int, s swap) error {
	t.mu.Lock()
	t.swaps[pid] = s
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.swaps, pid)
	}()
	return t.config.Reaper.Borrow(ctx, pid, unix.SYS_UMOUNT2, 0, swapFlags)
}

// finishSwap answers the call of a borrowed process, and says whether it was one.
func (t *Trap) finishSwap(call stoppedCall) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, borrowed := t.swaps[int(call.pid)]
	if !borrowed || call.args[1] != swapFlags {
		return false
	}
	for _, place := range s.places {
		_ = call.replace(place, s.socket) // The next look finds a copy that has stayed.
	}
	call.finish(0)
	return true
}

// copiesIn lists the descriptors of another process that are the same open file as the caller's device.
func copiesIn(pid, caller, device int) (copies []descriptor) {
	if unix.Access(proc.Path(pid, "task/"+strconv.Itoa(caller)), unix.F_OK) == nil {
		return nil
	}
	entries, _ := os.ReadDir(proc.Path(pid, "fd")) // It may have exited.
	for _, entry := range entries {
		if path, _ := os.Readlink(proc.Path(pid, "fd/"+entry.Name())); path != fusemount.DevicePath {
			continue
		}
		number, _ := strconv.Atoi(entry.Name())
		const compareFiles = 0 // KCMP_FILE
		order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(pid), uintptr(caller), compareFiles, uintptr(number), uintptr(device), 0)
		// Where the kernel will not compare them, a fork has kept the number.
		if errno == 0 && order == 0 || errno != 0 && number == device && (isParent(pid, caller) || isParent(caller, pid)) {
			copies = append(copies, descriptorOf(pid, number))
		}
	}
	return copies
}

func isParent(parent, child int) bool {
	pid, _ := proc.StatusField(child, "PPid")
	return pid == strconv.Itoa(proc.OfThread(parent))
}
