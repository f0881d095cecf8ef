package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The daemons in this file need servers that are too large to install for every run. Those listen on
// the loopback of the test's network namespace, take no keys, and keep their files in the store's Home.

// EnvServedDaemons names the variable that lists which of them to run, with commas between
// glusterfs, ceph-fuse, gcsfuse and juicefs. Their programs must be in PATH.
const EnvServedDaemons = "BELAY_SERVED_DAEMONS"

// ServedDaemons returns the daemons that EnvServedDaemons lists.
func ServedDaemons() ([]Daemon, error) {
	known := []Daemon{glusterfs(), cephFuse(), gcsfuse(), juicefs()}
	var daemons []Daemon
	for name := range strings.FieldsFuncSeq(os.Getenv(EnvServedDaemons), func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(known, func(d Daemon) bool { return d.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("%s names %q, which has no recipe", EnvServedDaemons, name)
		}
		daemons = append(daemons, known[i])
	}
	return daemons, nil
}

func (s *Store) inHome(name string) string { return filepath.Join(s.Home, name) }

// serve starts a server for as long as the store lives.
func (s *Store) serve(argv ...string) error {
	log := s.inHome("servers.log")
	server, err := Launch(Command{Argv: argv, Env: s.Env, Stdout: log, Stderr: log})
	if err == nil {
		s.cluster = append(s.cluster, server)
	}
	return err
}

// awaitServers polls check, and adds what the servers have said to its last error.
func (s *Store) awaitServers(check func() error) error {
	if err := Poll(4*Patience, check); err != nil {
		text, _ := os.ReadFile(s.inHome("servers.log"))
		return fmt.Errorf("start the servers: %w\n%s", err, text[max(0, len(text)-2000):])
	}
	return nil
}

const (
	glusterBrick = `volume posix
 type storage/posix
 option directory %[1]s
 option volume-id 01010101-0101-0101-0101-010101010101
end-volume
volume locks
 type features/locks
 subvolumes posix
end-volume
volume brick
 type performance/io-threads
 subvolumes locks
end-volume
volume server
 type protocol/server
 option transport-type tcp
 option transport.address-family inet
 option transport.socket.bind-address 127.0.0.1
 option transport.socket.listen-port %[2]s
 option auth.addr.brick.allow 127.0.0.1
 option auth-path brick
 subvolumes brick
end-volume
`
	glusterClient = `volume client
 type protocol/client
 option transport-type tcp
 option transport.address-family inet
 option remote-host 127.0.0.1
 option remote-port %s
 option remote-subvolume brick
end-volume
volume write-behind
 type performance/write-behind
 subvolumes client
end-volume
`
)

// glusterfs has one brick, and volume files in place of glusterd.
func glusterfs() Daemon {
	return Daemon{Name: "glusterfs", Tools: []string{"glusterfs", "glusterfsd"}, HardLinks: true, Configure: func(s *Store) error {
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		brick := s.inHome("brick")
		if err := errors.Join(
			os.Mkdir(brick, 0o755), unix.Setxattr(brick, "trusted.glusterfs.volume-id", slices.Repeat([]byte{1}, 16), 0),
			WriteFile(s.inHome("brick.vol"), fmt.Appendf(nil, glusterBrick, brick, ports[0])),
			WriteFile(s.inHome("client.vol"), fmt.Appendf(nil, glusterClient, ports[0])),
			s.serve("glusterfsd", "--no-daemon", "--volfile", s.inHome("brick.vol"), "--log-file", s.inHome("servers.log")),
		); err != nil {
			return err
		}
		s.Argv = []string{"glusterfs", "--volfile", s.inHome("client.vol"), "--log-file", s.inHome("client.log"), "{}"}
		if err := s.awaitServers(func() error { return s.WithPlainMount(func(string) error { return nil }) }); err != nil {
			return err
		}
		return s.UsePlainMounts()
	}}
}

const cephConfig = `[global]
fsid = 01010101-0101-0101-0101-010101010101
mon host = v2:127.0.0.1:%[2]s
public addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = %[1]s
log file = %[1]s/$name.log
mon cluster log file = %[1]s/cluster.log
crash dir = %[1]s
mon data = %[1]s/mon
mon data avail crit = 1
osd data = %[1]s/osd
mds data = %[1]s/mds
osd objectstore = memstore
memstore device bytes = 2147483648
osd pool default size = 1
osd crush chooseleaf type = 0
mds session blocklist on evict = false
`

// cephFuse has one monitor, one metadata server, and one object store in memory.
func cephFuse() Daemon {
	tools := []string{"ceph-fuse", "ceph", "monmaptool", "ceph-mon", "ceph-osd", "ceph-mds"}
	return Daemon{Name: "ceph-fuse", Tools: tools, HardLinks: true, Configure: func(s *Store) error {
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		s.Env = append(s.Env, "CEPH_CONF="+s.inHome("ceph.conf"))
		const id = "01010101-0101-0101-0101-010101010101"
		script := func(text string) error {
			_, err := Run(Command{Argv: []string{"sh", "-ec", `cd "$HOME"; ` + text, id, ports[0]}, Env: s.Env})
			return err
		}
		for _, step := range []func() error{
			func() error { return WriteFile(s.inHome("ceph.conf"), fmt.Appendf(nil, cephConfig, s.Home, ports[0])) },
			func() error {
				return script(`mkdir mon osd mds; monmaptool --create --fsid "$0" --addv a "[v2:127.0.0.1:$1]" map; ceph-mon -i a --mkfs --monmap map`)
			},
			func() error { return s.serve("ceph-mon", "-f", "-i", "a") },
			func() error { return script(`ceph osd new "$0"; ceph-osd -i 0 --mkfs --osd-uuid "$0"`) },
			func() error {
				return errors.Join(s.serve("ceph-osd", "-f", "-i", "0"), s.serve("ceph-mds", "-f", "-i", "a"))
			},
			func() error {
				return script(`ceph osd pool create names 8; ceph osd pool create data 8; ceph fs new files names data`)
			},
			func() error { return s.awaitServers(func() error { return script(`ceph mds stat | grep up:active`) }) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
		// A killed client keeps its rights to files until its session times out, and its successor would wait for that.
		s.Argv = []string{"sh", "-c", `ceph tell mds.a client evict && exec ceph-fuse -f "$0"`, "{}"}
		return s.UsePlainMounts()
	}}
}

// gcsfuse talks to fake-gcs-server. Without its flags for the machine, it would ask a metadata server.
// In release 1.52 the server's answer to PATCH lacks the metageneration. Unless that is mended, a write
// after a change of a file's time ends in ESTALE, on a plain mount too.
func gcsfuse() Daemon {
	return Daemon{Name: "gcsfuse", Tools: []string{"gcsfuse", "fake-gcs-server", "fusermount3"}, Configure: func(s *Store) error {
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		address := "127.0.0.1:" + ports[0]
		s.Env = append(s.Env, "AWS_EC2_METADATA_DISABLED=true", "no_proxy=*", "NO_PROXY=*")
		if err := errors.Join(os.MkdirAll(s.inHome("buckets/"+bucket), 0o755), s.serve(
			"fake-gcs-server", "-scheme", "http", "-host", "127.0.0.1", "-port", ports[0], "-backend", "memory", "-data", s.inHome("buckets"),
			"-public-host", address, "-external-url", "http://"+address, "-log-level", "error",
		)); err != nil {
			return err
		}
		if err := s.awaitServers(func() error { _, err := httpGet("http://" + address + "/storage/v1/b/" + bucket); return err }); err != nil {
			return err
		}
		s.Argv = []string{
			"gcsfuse", "--foreground", "--anonymous-access", "--disable-autoconfig", "--machine-type", "none", "--enable-hns=false",
			"--custom-endpoint", "http://" + address + "/storage/v1/", "--temp-dir", s.Home, "--log-severity", "warning", bucket, "{}",
		}
		return s.UsePlainMounts()
	}}
}

// juicefs needs no server: it has its names in SQLite, and its bytes in a folder.
func juicefs() Daemon {
	return Daemon{Name: "juicefs", Tools: []string{"juicefs", "fusermount3"}, HardLinks: true, Configure: func(s *Store) error {
		names := "sqlite3://" + s.inHome("names.db")
		s.Env = append(s.Env, "AWS_EC2_METADATA_DISABLED=true")
		format := []string{"juicefs", "--no-agent", "format", "--storage", "file", "--bucket", s.inHome("bytes"), "--trash-days", "0", names, "files"}
		if _, err := Run(Command{Argv: format, Env: s.Env}); err != nil {
			return err
		}
		s.Argv = []string{
			"juicefs", "--no-agent", "mount", "--no-usage-report", "--no-syslog", "--backup-meta", "0",
			"--hide-internal", "--cache-dir", s.inHome("cache"), names, "{}",
		}
		return s.UsePlainMounts()
	}}
}
