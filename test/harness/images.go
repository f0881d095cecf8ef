package harness

import (
	_ "embed" // for cryfsConfig
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// The daemons in this file keep their files in a form of their own, and write it back late.
// fuse2fs and cryfs get one thread. With more, an unlink can overtake a release, and libfuse 2
// then leaves a .fuse_hidden file behind, on a plain mount too.

// Fuse2fs is fuse2fs over an ext4 image of 256 MiB.
func Fuse2fs() Daemon {
	return Daemon{Name: "fuse2fs", Tools: []string{"fuse2fs", "mkfs.ext4"}, HardLinks: true, Configure: func(s *Store) error {
		image := filepath.Join(s.Home, "image")
		s.Argv = []string{"fuse2fs", image, "{}", "-f", "-s"}
		if _, err := Run(Command{Argv: []string{"mkfs.ext4", "-q", "-O", "^has_journal", image, "256M"}}); err != nil {
			return err
		}
		if err := s.UsePlainMounts(); err != nil {
			return err
		}
		read := s.Read
		s.Read = func() (Tree, error) {
			tree, err := read()
			delete(tree, "lost+found/")
			return tree, err
		}
		return nil
	}}
}

// FuseZip is fuse-zip, which writes its archive when it exits.
func FuseZip() Daemon {
	return Daemon{Name: "fuse-zip", Tools: []string{"fuse-zip"}, Configure: func(s *Store) error {
		s.Argv = []string{"fuse-zip", "-f", filepath.Join(s.Home, "archive.zip"), "{}"}
		return s.UsePlainMounts()
	}}
}

// Archivemount is archivemount over a tar file, which it writes again when it exits.
func Archivemount() Daemon {
	return Daemon{Name: "archivemount", Tools: []string{"archivemount", "tar"}, Configure: func(s *Store) error {
		archive := filepath.Join(s.Home, "archive.tar")
		s.Argv = []string{"archivemount", "-f", archive, "{}"}
		s.Env = append(s.Env, "TMPDIR="+s.Home)
		if _, err := Run(Command{Argv: []string{"tar", "--create", "--file", archive, "--files-from", os.DevNull}}); err != nil {
			return err
		}
		return s.UsePlainMounts()
	}}
}

// cryfsConfig describes an empty file system with the password "test". It sets scrypt's
// cost to 1,024. cryfs has no flag for that, and with its own choice each start takes seconds.
//
//go:embed testdata/cryfs.config
var cryfsConfig []byte

// Cryfs is cryfs, with no questions and no check for updates.
func Cryfs() Daemon {
	return Daemon{Name: "cryfs", Tools: []string{"cryfs"}, Configure: func(s *Store) error {
		blocks := filepath.Join(s.Home, "blocks")
		s.Env = append(s.Env, "CRYFS_FRONTEND=noninteractive", "CRYFS_NO_UPDATE_CHECK=true", "CRYFS_LOCAL_STATE_DIR="+filepath.Join(s.Home, "state"))
		// It reads the password from standard input, at every start.
		s.Argv = []string{"sh", "-c", "exec cryfs -f \"$0\" \"$1\" -- -s <<END\ntest\nEND", blocks, "{}"}
		if err := errors.Join(os.Mkdir(blocks, 0o755), WriteFile(filepath.Join(blocks, "cryfs.config"), cryfsConfig)); err != nil {
			return err
		}
		return s.UsePlainMounts()
	}}
}

// FuseOverlayfs is fuse-overlayfs, with the seed as its lower layer.
func FuseOverlayfs() Daemon {
	return Daemon{Name: "fuse-overlayfs", Tools: []string{"fuse-overlayfs"}, HardLinks: true, Configure: func(s *Store) error {
		upper, work := filepath.Join(s.Home, "upper"), filepath.Join(s.Home, "work")
		s.Argv = []string{"fuse-overlayfs", "-f", "-o", fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", s.Dir, upper, work), "{}"}
		s.Read = s.readPlainMount
		return errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755))
	}}
}
