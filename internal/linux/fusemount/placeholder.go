package fusemount

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

// PlaceholderSubtype follows "fuse." in the mount table while a Placeholder is there.
const PlaceholderSubtype = "belay-starting"

// Placeholder is a mount that makes callers wait for the real one, whose options are not known yet.
// Without it they would write to the bare folder, where the real mount then hides their files.
//
// The kernel holds every caller until INIT is answered, and lets a killed one go. Once the real mount
// is there they all get ESTALE, on which the kernel walks their path again.
type Placeholder struct {
	mountpoint string
	identity   Identity
	device     int
}

// HoldPlace mounts a Placeholder.
func HoldPlace(ctx context.Context, runner Runner, mountpoint string) (*Placeholder, error) {
	options := Options{Source: "belay", Subtype: PlaceholderSubtype, Flags: unix.MS_NOSUID | unix.MS_NODEV, AllowOther: os.Geteuid() == 0}
	device, err := Mount(ctx, runner, mountpoint, options)
	if err != nil {
		return nil, err
	}
	identity, err := newest(mountpoint, device)
	if err != nil {
		return nil, err
	}
	return &Placeholder{mountpoint: mountpoint, identity: identity, device: device}, nil
}

// newest identifies a mount that has just been made, or else closes its device.
func newest(mountpoint string, device int) (Identity, error) {
	stack, err := At(mountpoint)
	if len(stack) == 0 {
		link.CloseAll(device)
		return Identity{}, errors.Join(fmt.Errorf("the new mount at %s is not in the mount table", mountpoint), err)
	}
	return stack[0], nil
}

// Replace makes the real mount, as Mount does, and sends the waiting callers there. The placeholder
// is spent afterwards, also after an error.
func (p *Placeholder) Replace(ctx context.Context, runner Runner, options Options) (device int, made Identity, err error) {
	if device = -1; !p.onTop() {
		err = fmt.Errorf("%s was unmounted, or mounted over, while the daemon started", p.mountpoint)
	} else if device, err = mountBeneath(p.mountpoint, options); err == nil {
		err = Detach(ctx, runner, p.mountpoint)
	} else if err = Detach(ctx, runner, p.mountpoint); err == nil {
		device, err = Mount(ctx, runner, p.mountpoint, options)
	}
	if err != nil {
		link.CloseAll(device, p.device)
		return -1, Identity{}, err
	}
	go redirect(p.device)
	if made, err = newest(p.mountpoint, device); err != nil {
		return -1, Identity{}, err
	}
	return device, made, nil
}

// Remove fails the calls that are waiting.
func (p *Placeholder) Remove(ctx context.Context, runner Runner) error {
	defer link.CloseAll(p.device)
	if !p.onTop() {
		return nil
	}
	return Detach(ctx, runner, p.mountpoint)
}

func (p *Placeholder) onTop() bool {
	stack, _ := At(p.mountpoint)
	return len(stack) > 0 && stack[0].Resembles(p.identity) && Connected(p.device)
}

// mountBeneath mounts below the top mount, so that the bare folder shows at no moment. It needs root and Linux 6.5.
func mountBeneath(mountpoint string, options Options) (device int, err error) {
	const beneath = 0x200 // MOVE_MOUNT_BENEATH
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer link.CloseAll(config)
	if device, err = openDevice(); err != nil {
		return -1, err
	}
	call := options.Call(device, os.Getuid(), os.Getgid())
	words := append(splitOptions(call.Data), "source="+call.Source)
	if options.Subtype != "" {
		words = append(words, "subtype="+options.Subtype)
	}
	attributes := 0
	for _, name := range flagNames() {
		if options.Flags&name.flag == 0 {
			continue
		}
		if attributes |= name.attribute; name.flag&superblockFlags != 0 {
			words = append(words, name.set)
		}
	}
	for _, word := range words {
		if key, value, has := strings.Cut(word, "="); !has {
			err = errors.Join(err, unix.FsconfigSetFlag(config, key))
		} else if strings.HasSuffix(key, "context") {
			err = errors.Join(err, unix.FsconfigSetString(config, key, strings.Trim(value, `"`)))
		} else {
			err = errors.Join(err, unix.FsconfigSetString(config, key, value))
		}
	}
	detached := -1
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err == nil {
		detached, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	}
	if err == nil {
		defer link.CloseAll(detached)
		err = unix.MoveMount(detached, "", unix.AT_FDCWD, mountpoint, unix.MOVE_MOUNT_F_EMPTY_PATH|beneath)
	}
	if err != nil {
		link.CloseAll(device)
		return -1, err
	}
	return device, nil
}

// redirect answers INIT, and everything else with ESTALE, until the last caller has left the mount.
func redirect(device int) {
	const (
		opInit              = 26
		leastBuffer         = 8192
		opcodeAt, uniqueAt  = 4, 8
		headerSize, initOut = 16, 24
	)
	defer link.CloseAll(device)
	order, request := binary.NativeEndian, make([]byte, 2*leastBuffer)
	for {
		if _, err := unix.Read(device, request); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return
		}
		answer, errno := make([]byte, headerSize), -int32(unix.ESTALE)
		if order.Uint32(request[opcodeAt:]) == opInit {
			const major, minor = 7, 22
			answer, errno = make([]byte, headerSize+initOut), 0
			order.PutUint32(answer[headerSize:], major)
			order.PutUint32(answer[headerSize+4:], minor)
		}
		order.PutUint32(answer, uint32(len(answer)))
		order.PutUint32(answer[opcodeAt:], uint32(errno))
		copy(answer[uniqueAt:headerSize], request[uniqueAt:])
		_, _ = unix.Write(device, answer) // The kernel refuses an answer that it does not wait for.
	}
}
