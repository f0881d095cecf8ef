package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/loop"
)

// NTFS is ntfs-3g on a loop device.
func NTFS() Daemon { return ntfs("ntfs-3g", (*Store).attach) }

// NTFSImage is ntfs-3g on an image file.
func NTFSImage() Daemon {
	return ntfs("ntfs-3g-image", func(_ *Store, image string) (string, error) { return image, nil })
}

func ntfs(name string, source func(s *Store, image string) (string, error)) Daemon {
	return Daemon{Name: name, Tools: []string{"ntfs-3g", "mkntfs"}, HardLinks: true, Configure: func(s *Store) error {
		image, err := s.format("mkntfs", "--quiet", "--force", "--fast")
		if err != nil {
			return err
		}
		if image, err = source(s, image); err != nil {
			return err
		}
		s.Argv = []string{"ntfs-3g", "-o", "no_detach", image, "{}"}
		return s.UsePlainMounts()
	}}
}

// ExFAT is exfat-fuse on a loop device. It goes to the background, for it stays only to trace each call.
func ExFAT() Daemon {
	return Daemon{Name: "exfat-fuse", Tools: []string{"mount.exfat-fuse", "mkfs.exfat"}, Configure: func(s *Store) error {
		image, err := s.format("mkfs.exfat")
		if err != nil {
			return err
		}
		device, err := s.attach(image)
		if err != nil {
			return err
		}
		s.Argv = []string{"mount.exfat-fuse", device, "{}"}
		return s.UsePlainMounts()
	}}
}

// format makes a sparse image of 256 MiB, and runs a command with its path as the last argument.
func (s *Store) format(argv ...string) (image string, err error) {
	image = filepath.Join(s.Home, "image")
	if err := errors.Join(WriteFile(image, nil), os.Truncate(image, 256<<20)); err != nil {
		return "", err
	}
	_, err = Run(Command{Argv: append(argv, image)})
	return image, err
}

// attach puts an image on a loop device. The kernel frees that at its last close, so also if the test is killed.
func (s *Store) attach(image string) (path string, err error) {
	file, err := Open(image, unix.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	control, err := Open("/dev/loop-control", unix.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = control.Close() }()
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	// Another process may take the free device first.
	err = Poll(Patience, func() error {
		free, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return fmt.Errorf("find a loop device: %w", err)
		}
		device, err := loop.Device(free).Open(unix.O_RDWR)
		if err != nil {
			return err
		}
		if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
			return errors.Join(fmt.Errorf("attach %s: %w", image, err), device.Close())
		}
		s.device, path = device, loop.Device(free).Path()
		return nil
	})
	return path, err
}
