package launch

import (
	"io/fs"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// PluginCalls answers the further calls that matter in a CSI plugin, as a Point would.
type PluginCalls interface {
	// Bind gets each bind(2) of a Unix socket to a path.
	Bind(BindCall) error
	// Guards says whether a folder of some name may be one for RemoveFolder. It spares the others a look.
	Guards(name string) bool
	RemoveFolder(Target) error
}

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
	return t.config.Plugin.Bind(BindCall{Path: reach(int(call.pid), path), Socket: socket, Mode: fs.ModePerm &^ fs.FileMode(umask), PID: pid})
}

func (t *Trap) removeFolder(call stoppedCall) error {
	from, address := int32(unix.AT_FDCWD), call.args[0]
	if call.number == unix.SYS_UNLINKAT {
		from, address = int32(call.args[0]), call.args[1]
	}
	texts, err := readStrings(int(call.pid), address)
	if err != nil || !t.config.Plugin.Guards(filepath.Base(texts[0])) {
		return ErrLeftToKernel
	}
	path := texts[0]
	if from != unix.AT_FDCWD && !filepath.IsAbs(path) {
		path = filepath.Join(link.Path(int(from)), path)
	}
	target, err := resolve(int(call.pid), path)
	if err != nil {
		return ErrLeftToKernel
	}
	return t.config.Plugin.RemoveFolder(target)
}
