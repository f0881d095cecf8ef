package harness

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// Writes says which writes a daemon takes on a plain mount.
type Writes int

const (
	// AnyWrites is a daemon that writes at any offset.
	AnyWrites Writes = iota
	// SequentialWrites is a daemon that only writes a file from its start, through a
	// write-only descriptor, until the first FLUSH.
	SequentialWrites
	// NoWrites is a read-only daemon.
	NoWrites
)

// Daemon is a recipe for running a FUSE daemon, in the foreground, over a fresh store.
type Daemon struct {
	Name  string
	Tools []string
	// Writes and HardLinks say what the daemon can do when mounted plainly.
	Writes    Writes
	HardLinks bool
	// Configure fills in a store whose Dir already holds the seed.
	Configure func(*Store) error
}

// Store is where a daemon keeps its files. It outlives any one mount.
type Store struct {
	// Argv is the daemon's command line, with {} for the mount point.
	Argv []string
	Env  []string
	// Home is a folder for the daemon's own files.
	Home string
	// Dir holds the files as they appear in the mount. For s3fs, gocryptfs and
	// squashfuse it holds only the seed.
	Dir string
	// Read returns what is stored, without asking the mounted daemon.
	Read func() (Tree, error)
	// Password is how each mount command gets the password, if it needs one. Prompt is what asks for it at a terminal.
	Password PasswordWay
	Prompt   string

	server  *Process
	cluster []*Process
	device  *os.File
}

// Prepare makes a store that holds seed. Call Close afterwards.
func (d Daemon) Prepare(seed Tree) (*Store, error) {
	home, err := Scratch()
	if err != nil {
		return nil, err
	}
	s := &Store{Home: home, Dir: filepath.Join(home, "store"), Env: []string{"HOME=" + home}}
	s.Read = func() (Tree, error) { return ReadTree(s.Dir) }
	if err := errors.Join(os.Mkdir(s.Dir, 0o755), seed.Write(s.Dir)); err != nil {
		return nil, err
	}
	if err := d.Configure(s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Path returns the path of a name in Dir.
func (s *Store) Path(name string) string { return filepath.Join(s.Dir, name) }

// Holds returns nil if the store holds want and nothing else.
func (s *Store) Holds(want Tree) error {
	got, err := s.Read()
	if err != nil {
		return err
	}
	return got.Match(want)
}

// Close deletes the store. Mount points lie elsewhere, so it cannot walk into one.
func (s *Store) Close() error {
	if s.server != nil {
		s.server.Signal(syscall.SIGKILL)
	}
	for _, server := range s.cluster {
		server.Signal(syscall.SIGKILL)
	}
	if s.device != nil {
		_ = s.device.Close()
	}
	return os.RemoveAll(s.Home)
}

// Daemons lists every daemon that the suite runs.
func Daemons() []Daemon {
	return []Daemon{Dummyfs(), Rclone(), RcloneCached(), SSHFS(), S3FS(), Gocryptfs(), Bindfs(), Mergerfs(), Squashfuse()}
}

// Dummyfs is belay dummyfs, which buffers writes until fsync or close.
func Dummyfs() Daemon {
	return Daemon{Name: "dummyfs", HardLinks: true, Configure: func(s *Store) error {
		binary, err := Binary()
		s.Argv = []string{binary, "dummyfs", "--backing", s.Dir, "{}"}
		return err
	}}
}

// Rclone is rclone over a local folder, without its write cache.
func Rclone() Daemon {
	return Daemon{Name: "rclone", Tools: []string{"rclone", "fusermount3"}, Writes: SequentialWrites, Configure: rclone()}
}

// RcloneCached is rclone with its write cache, which uploads 5 s after a close or a
// start. A much shorter delay lets an upload race a rename, which rclone 1.60 gets wrong.
func RcloneCached(flags ...string) Daemon {
	return Daemon{
		Name: "rclone-cached", Tools: []string{"rclone", "fusermount3"},
		Configure: rclone(append([]string{"--vfs-cache-mode", "writes"}, flags...)...),
	}
}

// RcloneInBackground is RcloneCached with --daemon, which returns once it finds its mount in the mount table.
func RcloneInBackground() Daemon {
	d := RcloneCached("--daemon", "--vfs-write-back", "1s")
	d.Name = "rclone-daemon"
	return d
}

func rclone(flags ...string) func(*Store) error {
	return func(s *Store) error {
		config := filepath.Join(s.Home, "rclone.conf")
		s.Argv = append([]string{"rclone", "mount", s.Dir, "{}", "--config", config, "--cache-dir", filepath.Join(s.Home, "cache")}, flags...)
		return WriteFile(config, nil)
	}
}

// SSHFS is sshfs, talking to a local sftp-server in place of ssh.
func SSHFS() Daemon {
	server := "/usr/lib/openssh/sftp-server"
	if matches, _ := filepath.Glob("/usr/libexec/openssh/sftp-server"); len(matches) > 0 {
		server = matches[0]
	}
	return Daemon{Name: "sshfs", Tools: []string{"sshfs", server}, HardLinks: true, Configure: func(s *Store) error {
		ssh := filepath.Join(s.Home, "ssh")
		s.Argv = []string{"sshfs", "-f", "-o", "ssh_command=" + ssh, "localhost:" + s.Dir, "{}"}
		return os.WriteFile(ssh, []byte("#!/bin/sh\nexec "+server+"\n"), 0o755)
	}}
}

// Bindfs is bindfs, with extra arguments.
func Bindfs(args ...string) Daemon {
	return Daemon{Name: "bindfs", Tools: []string{"bindfs"}, HardLinks: true, Configure: func(s *Store) error {
		s.Argv = append(append([]string{"bindfs", "-f"}, args...), s.Dir, "{}")
		return nil
	}}
}

// Mergerfs is mergerfs over one branch.
func Mergerfs() Daemon {
	return Daemon{Name: "mergerfs", Tools: []string{"mergerfs"}, HardLinks: true, Configure: func(s *Store) error {
		s.Argv = []string{"mergerfs", "-f", "-o", "minfreespace=1M", s.Dir, "{}"}
		return nil
	}}
}

// Squashfuse is squashfuse over an image of the seed.
func Squashfuse() Daemon {
	return Daemon{Name: "squashfuse", Tools: []string{"squashfuse", "mksquashfs"}, Writes: NoWrites, Configure: func(s *Store) error {
		image := filepath.Join(s.Home, "image")
		s.Argv = []string{"squashfuse", "-f", image, "{}"}
		_, err := Run(Command{Argv: []string{"mksquashfs", s.Dir, image, "-quiet", "-no-progress"}})
		return err
	}}
}

// Gocryptfs is gocryptfs with the cheapest key derivation. Its store is read through
// a second, plain mount.
func Gocryptfs() Daemon {
	return Daemon{Name: "gocryptfs", Tools: []string{"gocryptfs", "fusermount3"}, HardLinks: true, Configure: func(s *Store) error {
		cipher, password := filepath.Join(s.Home, "cipher"), filepath.Join(s.Home, "password")
		if err := errors.Join(os.Mkdir(cipher, 0o755), WriteFile(password, []byte("test"))); err != nil {
			return err
		}
		if _, err := Run(Command{Argv: []string{"gocryptfs", "-init", "-q", "-scryptn", "10", "-passfile", password, cipher}}); err != nil {
			return err
		}
		s.Argv = []string{"gocryptfs", "-fg", "-q", "-nosyslog", "-passfile", password, cipher, "{}"}
		s.Read = func() (Tree, error) {
			m, err := Start(s, Options{Plain: true})
			if err != nil {
				return nil, err
			}
			tree, err := ReadTree(m.Dir)
			return tree, errors.Join(err, m.Close())
		}
		seed, err := ReadTree(s.Dir)
		if err != nil || len(seed) == 0 {
			return err
		}
		m, err := Start(s, Options{Plain: true})
		if err != nil {
			return err
		}
		return errors.Join(seed.Write(m.Dir), m.Unmount(), m.Close())
	}}
}
