package dummyfs

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestEndOfFileOnASocketDeviceIsAQuietEnd(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	harness.Check(t, err)
	defer unix.Close(pair[0])
	const opInit = 26
	greeting := fuse.InitIn{InHeader: fuse.InHeader{Opcode: opInit, Unique: 2}, Major: 7, Minor: 36}
	greeting.Length = uint32(binary.Size(greeting))
	message, err := binary.Append(nil, binary.NativeEndian, greeting)
	harness.Check(t, err)
	_, err = unix.Write(pair[0], message)
	harness.Check(t, err)
	harness.Check(t, unix.Shutdown(pair[0], unix.SHUT_WR))

	var logged strings.Builder
	log.SetOutput(quietLog{&logged})
	defer log.SetOutput(os.Stderr)
	options := defaultOptions()
	options.DirectMount = false
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	err = serve(ctx, fmt.Sprintf("/dev/fd/%d", pair[1]), fs.NewNodeFS(&greetingRoot{}, options), &options.MountOptions)
	if err != nil || ctx.Err() != nil || logged.Len() > 0 {
		t.Errorf("serve returned %v (deadline: %v) and logged %q", err, ctx.Err(), logged.String())
	}
}
