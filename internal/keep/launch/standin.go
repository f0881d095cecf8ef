package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

func standInNames() []string {
	return append([]string{"fusermount", "fusermount3"}, daemons.MountHelpers()...)
}

// IsStandIn says whether this program was run, under the given name, in place of fusermount.
// A program that sets a Trap must then call StandIn and do nothing else.
func IsStandIn(name string) bool {
	return slices.Contains(standInNames(), filepath.Base(name))
}

// helperCall is a command line of fusermount.
type helperCall struct {
	mountpoint string
	options    string
	// socket is the descriptor over which to return the device, as it was written.
	socket        string
	unmount, lazy bool
	// watch asks for an unmount at the daemon's death, which a kept mount must not get.
	watch   bool
	version bool
}

func parseHelperCall(args []string, socket string) (helperCall, error) {
	var call helperCall
	flags := pflag.NewFlagSet("fusermount", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options := flags.StringArrayP("options", "o", nil, "")
	flags.BoolVarP(&call.unmount, "unmount", "u", false, "")
	flags.BoolVar(&call.watch, "auto-unmount", false, "")
	flags.BoolVarP(&call.lazy, "lazy", "z", false, "")
	flags.BoolP("quiet", "q", false, "")
	flags.BoolVarP(&call.version, "version", "V", false, "")
	flags.StringVar(&call.socket, "comm-fd", socket, "")
	if err := flags.Parse(args); err != nil {
		return helperCall{}, err
	}
	if !call.version && flags.NArg() != 1 {
		return helperCall{}, errors.New("expected one mount point")
	}
	call.mountpoint, call.options = flags.Arg(0), strings.Join(*options, ",")
	return call, nil
}

// StandIn does fusermount's work for a daemon that runs under the trap. It needs no
// setting, which is as well: go-fuse clears the environment.
func StandIn(args []string) error {
	call, err := parseHelperCall(args, os.Getenv(fusemount.SocketVariable))
	if err != nil || call.watch {
		return err
	}
	if call.unmount {
		return unmountByTrap(call.mountpoint, call.lazy)
	}
	if call.version {
		_, err := fmt.Fprintln(os.Stdout, "fusermount3 version: 3 (Belay's stand-in)")
		return err
	}
	socket, err := strconv.Atoi(call.socket)
	if err != nil {
		return fmt.Errorf("read %s: %w", fusemount.SocketVariable, err)
	}
	options, err := fusemount.ParseHelperOptions(call.options)
	if err != nil {
		return err
	}
	fd, err := mountByTrap(call.mountpoint, options)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		fd, err = mountBySocket(call.mountpoint, options)
	}
	if err != nil {
		return fmt.Errorf("mount %s (a kept daemon may mount once, on its mount point): %w", call.mountpoint, err)
	}
	defer link.CloseAll(fd)
	if err := unix.Sendmsg(socket, []byte{0}, unix.UnixRights(fd), nil, 0); err != nil {
		return fmt.Errorf("return the device: %w", err)
	}
	return nil
}

func mountByTrap(mountpoint string, options fusemount.Options) (int, error) {
	// The trap replaces this descriptor. Where it does not, the kernel refuses it.
	fd, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	mount := options.Call(fd, os.Getuid(), os.Getgid())
	if err := unix.Mount(mount.Source, mountpoint, mount.Type, mount.Flags, mount.Data); err != nil {
		link.CloseAll(fd)
		return -1, err
	}
	return fd, nil
}

// unmountByTrap fails only for a mount in use. Any other failure would alarm a daemon that tidies up.
func unmountByTrap(mountpoint string, lazy bool) error {
	flags := 0
	if lazy {
		flags = unix.MNT_DETACH
	}
	if err := unix.Unmount(mountpoint, flags); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("unmount %s: %w", mountpoint, err)
	}
	return nil
}
