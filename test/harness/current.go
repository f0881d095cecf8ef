package harness

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// currentProgram returns the path of a program that Debian lacks, or has only in an old release.
// hack/current-daemons.sh installs those, and BELAY_CURRENT names another folder that has them.
func currentProgram(name string) string {
	_, source, _, _ := runtime.Caller(0)
	installed := filepath.Join(filepath.Dir(source), "../../.tools/current-daemons/bin")
	return filepath.Join(cmp.Or(os.Getenv("BELAY_CURRENT"), installed), name)
}

// CurrentRclone is Rclone in a recent release.
func CurrentRclone() Daemon { return inCurrentRelease(Rclone()) }

// CurrentRcloneCached is RcloneCached in a recent release.
func CurrentRcloneCached(flags ...string) Daemon { return inCurrentRelease(RcloneCached(flags...)) }

func inCurrentRelease(d Daemon) Daemon {
	program, configure := currentProgram(d.Tools[0]), d.Configure
	d.Name += "-current"
	d.Tools = append([]string{program}, d.Tools[1:]...)
	d.Configure = func(s *Store) error {
		err := configure(s)
		s.Argv[0] = program
		return err
	}
	return d
}

// SeaweedFS is weed mount, against a master, a volume server and a filer on loopback.
func SeaweedFS() Daemon {
	weed := currentProgram("weed")
	return Daemon{Name: "seaweedfs", Tools: []string{weed, "fusermount3"}, HardLinks: true, Configure: func(s *Store) error {
		data, log := filepath.Join(s.Home, "data"), filepath.Join(s.Home, "server.log")
		ports, err := freePorts(6)
		if err = errors.Join(err, os.Mkdir(data, 0o755)); err != nil {
			return err
		}
		s.Env = append(s.Env, "TMPDIR="+s.Home, "no_proxy=*", "NO_PROXY=*")
		argv := []string{
			weed, "server", "-dir", data, "-ip", "127.0.0.1", "-filer", "-filer.localSocket", filepath.Join(s.Home, "filer.sock"),
			"-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB", "1024", "-volume.max", "32",
		}
		for i, part := range []string{"-filer", "-master", "-volume"} {
			argv = append(argv, part+".port", ports[2*i], part+".port.grpc", ports[2*i+1])
		}
		if s.server, err = Launch(Command{Argv: argv, Env: s.Env, Stdout: log, Stderr: log}); err != nil {
			return err
		}
		// A new master makes no volumes for its first seconds, and uploads fail meanwhile.
		for _, url := range []string{"http://127.0.0.1:" + ports[2] + "/vol/grow?count=7", "http://127.0.0.1:" + ports[0] + "/"} {
			if err := Poll(2*Patience, func() error { _, err := httpGet(url); return err }); err != nil {
				text, _ := os.ReadFile(log)
				return fmt.Errorf("start SeaweedFS: %w\n%s", err, text[max(0, len(text)-2000):])
			}
		}
		s.Argv = []string{weed, "mount", "-filer", "127.0.0.1:" + ports[0] + "." + ports[1], "-filer.path", "/store", "-dir", "{}"}
		return s.UsePlainMounts()
	}}
}

func freePorts(count int) ([]string, error) {
	var ports []string
	for range count {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		// All stay open until the end, so that they differ.
		defer func() { _ = listener.Close() }()
		if address, ok := listener.Addr().(*net.TCPAddr); ok {
			ports = append(ports, strconv.Itoa(address.Port))
		}
	}
	return ports, nil
}

// EnvS3Daemon names the variable that holds the command line of any daemon for S3, which must stay
// in the foreground. It is split at spaces. {endpoint} and {bucket} stand for those of the
// harness's server, and {} for the mount point. Dummy keys are in the usual variables.
const EnvS3Daemon = "BELAY_S3_DAEMON"

// GivenS3Daemon is the daemon in EnvS3Daemon, if that is set.
func GivenS3Daemon() (daemon Daemon, given bool) {
	words := strings.Fields(os.Getenv(EnvS3Daemon))
	if len(words) == 0 {
		return Daemon{}, false
	}
	return Daemon{Name: filepath.Base(words[0]), Tools: words[:1], Configure: func(s *Store) error {
		endpoint, err := s.startS3Server()
		if err != nil {
			return err
		}
		s.Env = append(s.Env, "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy")
		s.Argv = slices.Clone(words)
		for i, word := range words {
			s.Argv[i] = strings.NewReplacer("{endpoint}", endpoint, "{bucket}", bucket).Replace(word)
		}
		s.Read = s.readPlainMount
		return nil
	}}, true
}
