package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

const sshd = "/usr/sbin/sshd"

// SSHFSOverSSH is sshfs, with extra arguments, talking through ssh to an sshd of its own.
// That listens on the loopback of the test's network namespace, and takes only a new key.
func SSHFSOverSSH(args ...string) Daemon { return sshfsOverSSH(false, args) }

// SSHFSAsking is SSHFSOverSSH with an sshd that takes only Password, which is typed at a terminal.
func SSHFSAsking() Daemon { return sshfsOverSSH(true, nil) }

// shadowLine gives root Password. It covers /etc/shadow for that sshd alone, in a mount namespace of its own.
const shadowLine = "root:$5$belay$ZBVM7iGsYHyOPW3iJ7SDH8Xlt1FNABzjEyHfVvII5U1:20000::::::\n"

func sshfsOverSSH(byPassword bool, args []string) Daemon {
	return Daemon{Name: "sshfs-sshd", Tools: []string{"sshfs", "ssh", "ssh-keygen", "unshare", sshd}, HardLinks: true, Configure: func(s *Store) error {
		in := func(name string) string { return filepath.Join(s.Home, name) }
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		for _, key := range []string{"host", "client"} {
			if _, err := Run(Command{Argv: []string{"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", in(key)}}); err != nil {
				return err
			}
		}
		hostKey, err := os.ReadFile(in("host.pub"))
		server := fmt.Sprintf("ListenAddress 127.0.0.1:%s\nHostKey %s\nAuthorizedKeysFile %s\nPidFile %s\n"+
			"AuthenticationMethods publickey\nStrictModes no\nUsePAM no\nSubsystem sftp internal-sftp\n",
			ports[0], in("host"), in("client.pub"), in("pid"))
		client := fmt.Sprintf("Port %s\nIdentityFile %s\nUserKnownHostsFile %s\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"+
			// The default exchange takes most of a second.
			"KexAlgorithms curve25519-sha256\n", ports[0], in("client"), in("known"))
		argv := []string{sshd, "-D", "-e", "-f", in("sshd.conf")}
		if byPassword {
			// Both programs keep the first value of a setting.
			server, client = "AuthenticationMethods password\nPermitRootLogin yes\n"+server, "BatchMode no\n"+client
			argv = append([]string{"unshare", "-m", "sh", "-c", `mount --bind "$0" /etc/shadow && exec "$@"`, in("shadow")}, argv...)
			err = errors.Join(err, WriteFile(in("shadow"), []byte(shadowLine)))
			s.Password, s.Prompt = ByTerminal, "password:"
		}
		// sshd wants a folder in /run, which is the namespace's own.
		if err := errors.Join(err, os.MkdirAll("/run/sshd", 0o755), WriteFile(in("sshd.conf"), []byte(server)),
			WriteFile(in("ssh.conf"), []byte(client)), WriteFile(in("known"), append([]byte("* "), hostKey...))); err != nil {
			return err
		}
		if s.server, err = Launch(Command{Argv: argv, Stderr: in("sshd.log")}); err != nil {
			return err
		}
		// It writes its PID once it listens.
		if err := Poll(Patience, func() error { _, err := os.Stat(in("pid")); return err }); err != nil {
			log, _ := os.ReadFile(in("sshd.log"))
			return fmt.Errorf("start sshd: %w\n%s", err, log)
		}
		s.Argv = slices.Concat([]string{"sshfs", "-f", "-F", in("ssh.conf")}, args, []string{"root@127.0.0.1:" + s.Dir, "{}"})
		return nil
	}}
}

// CutConnections ends each connection to the sshd of SSHFSOverSSH, by killing the child of
// sshd that holds it. It is an error if there is none.
func (s *Store) CutConnections() error {
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	cut := false
	for _, path := range paths {
		var pid, parent int
		var name, state string
		stat, _ := os.ReadFile(path) // The process may have gone.
		if _, err := fmt.Sscan(string(stat), &pid, &name, &state, &parent); err == nil && parent == s.server.PID && state != "Z" {
			cut = syscall.Kill(pid, syscall.SIGKILL) == nil || cut
		}
	}
	if !cut {
		return errors.Join(errors.New("sshd has no connection"), err)
	}
	return nil
}
