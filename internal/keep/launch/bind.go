package launch

import (
	"io/fs"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// BindCall is a program's attempt to give a Unix socket a path. The program waits meanwhile.
type BindCall struct {
	// Path leads this process to the place that the program has named.
	Path string
	// Socket is a copy of the program's, and Mode what the kernel would give its file.
	Socket int
	Mode   fs.FileMode
	PID    int
}

func (t *Trap) bind(call stoppedCall) error {
	const pathAt = 2 // in struct sockaddr_un
	pid, size := proc.OfThread(int(call.pid)), int(uint32(call.args[2]))
	if size <= pathAt {
		return ErrLeftToKernel
	}
	texts, err := readStrings(pid, call.args[1], call.args[1]+pathAt)
	if err != nil || texts[0] != string(rune(unix.AF_UNIX)) || texts[1] == "" {
		return ErrLeftToKernel
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer link.CloseAll(process)
	socket, err := unix.PidfdGetfd(process, int(call.args[0]), 0)
	if err != nil {
		return err
	}
	defer link.CloseAll(socket)
	field, _ := proc.StatusField(int(call.pid), "Umask")
	umask, _ := strconv.ParseUint(field, 8, 32)
	path := texts[1][:min(len(texts[1]), size-pathAt)]
	return t.config.Bind(BindCall{Path: reach(int(call.pid), path), Socket: socket, Mode: fs.ModePerm &^ fs.FileMode(umask), PID: pid})
}
