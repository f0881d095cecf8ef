package guarantees

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

const mib = 1 << 20

func nothingAtRisk(s harness.Status) bool { return s.UndurableBytes == 0 && len(s.Files) == 0 }

func atRisk(path string, protection harness.Protection) func(harness.Status) bool {
	return func(s harness.Status) bool {
		return slices.ContainsFunc(s.Files, func(f harness.FileStatus) bool { return f.Path == path && f.Protection == protection })
	}
}

func TestPlainDaemonLosesAcknowledgedWrites(t *testing.T) {
	s := newScene(t, harness.Dummyfs(), files("file", "old"), harness.Options{Plain: true})
	s.write(s.open("file", unix.O_WRONLY), "new")
	s.crash()
	s.must(s.Store.Holds(files("file", "old")))
}

func TestAcknowledgedWritesAreReplayedInOrder(t *testing.T) {
	// s3fs 1.90 is left out: on a plain mount too, it forgets that an open file has shrunk.
	daemons := []harness.Daemon{harness.Dummyfs(), harness.RcloneCached(), harness.SSHFS()}
	acrossKills(t, daemons, files("file", "0123456789"), func(s scene) {
		first, second := s.open("file", unix.O_RDWR), s.open("file", unix.O_RDWR)
		s.write(first, "aaaaaaaa")
		s.write(second, "bbbb")
		s.must(first.Truncate(6))
		_, err := first.WriteAt([]byte("c"), 1)
		s.must(err)
		s.crash()
		s.crash()
		s.must(errors.Join(first.Close(), second.Close()))
		s.stores(files("file", "bcbbaa"))
	})
}

func TestWritesPastTheEndOfAStoredFileAreReplayed(t *testing.T) {
	daemons := []harness.Daemon{harness.Dummyfs(), harness.RcloneCached(), harness.S3FS(), harness.Gocryptfs()}
	for name, gap := range map[string]int{"appended": 0, "after a hole": 10_000} {
		t.Run(name, func(t *testing.T) {
			acrossKills(t, daemons, files("file", "stored"), func(s scene) {
				file, want := s.open("file", unix.O_WRONLY), "stored"+strings.Repeat("\x00", gap)+"one, two"
				_, err := file.Seek(int64(gap), io.SeekEnd)
				s.must(err)
				s.write(file, "one, ")
				s.write(file, "two")
				s.crash()
				s.must(s.result(call(file.Close)))
				s.shows("file", want)
				s.stores(files("file", want))
			})
		})
	}
}

func TestOverwriteThatS3FSHadNotUploadedIsReplayed(t *testing.T) {
	acrossKills(t, []harness.Daemon{harness.S3FS()}, files("file", "0123456789"), func(s scene) {
		file := s.open("file", unix.O_RDWR)
		s.write(file, "new")
		s.must(s.Store.Holds(files("file", "0123456789")))
		s.crash()
		s.must(file.Close())
		s.stores(files("file", "new3456789"))
	})
}

func TestSequentialUploadStartsAgainFromItsFirstByte(t *testing.T) {
	acrossKills(t, []harness.Daemon{harness.Rclone()}, nil, func(s scene) {
		data, file := harness.Noise(1, 3*mib), s.open("file", unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
		for chunk := range slices.Chunk(data, mib) {
			s.write(file, string(chunk))
			s.crash()
		}
		s.must(file.Close())
		s.stores(harness.Tree{"file": data})
	})
}

func TestJournalIsTrimmedAtTheLastCloseAndNotAtADuplicates(t *testing.T) {
	s := kept(t, harness.SSHFS(), nil)
	file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
	s.write(file, strings.Repeat("x", 5000))
	duplicate, err := unix.Dup(fd(file))
	s.must(err)
	s.must(unix.Close(duplicate))
	s.write(file, "x")
	s.await(func(now harness.Status) bool {
		return now.UndurableBytes == 5001 && atRisk("file", harness.Protected)(now)
	})
	s.must(file.Close())
	s.await(nothingAtRisk)
}

func TestFsyncTrimsTheJournalOnlyForADaemonKnownToHonourIt(t *testing.T) {
	for _, c := range []struct {
		daemon harness.Daemon
		want   int64
	}{{harness.SSHFS(), 7}, {harness.Bindfs(), 0}, {scripted.Daemon(), 5007}, {harness.Rclone(), 5007}} {
		t.Run(c.daemon.Name, func(t *testing.T) {
			s := kept(t, c.daemon, nil)
			file := s.open("file", unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
			s.write(file, strings.Repeat("x", 5000))
			s.must(file.Sync())
			s.write(file, "7 bytes")
			s.await(func(now harness.Status) bool { return now.UndurableBytes == c.want })
		})
	}
}

func TestTrimmedWritesAreNotReplayedOverLaterOnes(t *testing.T) {
	s := kept(t, harness.Dummyfs(), nil)
	s.must(harness.WriteFile(s.Path("file"), []byte("ours")))
	s.await(nothingAtRisk)
	s.must(harness.WriteFile(s.Store.Path("file"), []byte("them")))
	s.crash()
	s.shows("file", "them")
}

func TestSpillIsBoundedEncryptedAndReplayed(t *testing.T) {
	const line = "the plain text of an encrypted volume\n"
	for _, role := range harness.Roles() {
		t.Run(string(role), func(t *testing.T) {
			s := kept(t, harness.Dummyfs(), nil, "--journal-memory", "1MiB", "--journal-spill", "16MiB")
			s.victim = role
			text, file := strings.Repeat(line, 8*mib/len(line)), s.open("file", unix.O_WRONLY|unix.O_CREAT)
			s.write(file, text)
			status := s.await(func(now harness.Status) bool { return now.UndurableBytes == int64(len(text)) })
			if status.JournalMemoryBytes > mib || status.JournalSpillBytes < 6*mib || status.JournalSpillBytes > 16*mib {
				t.Errorf("the journal is outside its bounds: %+v", status)
			}
			onDisk := s.stateOnDisk(status.RelayPID)
			if written := len(onDisk) - bytes.Count(onDisk, []byte{0}); written < 6*mib {
				t.Errorf("found %d bytes in the state folder, so not the spill", written)
			}
			if bytes.Contains(onDisk, []byte(line)) {
				t.Error("the state folder holds plain text")
			}
			s.crash()
			s.must(file.Close())
			s.stores(files("file", text))
			s.await(func(now harness.Status) bool { return nothingAtRisk(now) && now.JournalSpillBytes == 0 })
		})
	}
}

// stateOnDisk returns the contents of the state folder's files, with those that the
// relay holds open and that have no name.
func (s scene) stateOnDisk(relay int) []byte {
	s.t.Helper()
	tree, err := harness.ReadTree(s.StateDir)
	s.must(err)
	var all []byte
	for _, data := range tree {
		all = append(all, data...)
	}
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", relay))
	s.must(err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, s.StateDir) && strings.HasSuffix(target, "(deleted)") {
			data, err := os.ReadFile(link)
			s.must(err)
			all = append(all, data...)
		}
	}
	return all
}

// overflow writes more to a file than the journal may hold, on a daemon whose fsync does not count.
func overflow(t *testing.T) (scene, *os.File, []byte) {
	t.Helper()
	s := kept(t, harness.Rclone(), nil, "--journal-memory", "1MiB", "--journal-spill", "2MiB")
	data, file := harness.Noise(1, 8*mib), s.open("oversized", unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
	s.write(file, string(data))
	if status := s.await(atRisk("oversized", harness.Unprotected)); status.JournalMemoryBytes > mib || status.JournalSpillBytes > 2*mib {
		t.Errorf("the journal is outside its bounds: %+v", status)
	}
	return s, file, data
}

func TestWritingGoesOnPastTheJournalsBounds(t *testing.T) {
	s, file, data := overflow(t)
	s.must(file.Close())
	s.await(nothingAtRisk)
	s.crash()
	s.shows("oversized", string(data))
}

func TestLostWritesFailTheNextCallAndAreLogged(t *testing.T) {
	for name, next := range map[string]func(*os.File) error{
		"write": func(file *os.File) error { _, err := file.WriteString("more"); return err },
		"fsync": (*os.File).Sync,
		"close": (*os.File).Close,
	} {
		t.Run(name, func(t *testing.T) {
			s, file, _ := overflow(t)
			earlier := len(s.Log())
			s.crash()
			s.await(atRisk("oversized", harness.Lost))
			s.fails(name, next(file), unix.EIO)
			harness.Eventually(t, func() error {
				if !strings.Contains(s.Log()[earlier:], "oversized") {
					return errors.New("since the kill the log has not named the file")
				}
				return nil
			})
			s.must(harness.WriteFile(s.Path("other"), []byte("text")))
			s.shows("other", "text")
		})
	}
}

func TestWritesWithNowhereToGoFailTheCloseAndAreLogged(t *testing.T) {
	s := kept(t, gated(harness.Dummyfs()), files("displaced", "old"))
	file := s.open("displaced", unix.O_WRONLY)
	s.write(file, "new")
	s.takeDown()
	s.must(errors.Join(os.Remove(s.Store.Path("displaced")), os.Mkdir(s.Store.Path("displaced"), 0o755)))
	s.bringBack()
	s.fails("close", file.Close(), unix.EIO)
	s.logs("displaced")
	s.stores(files("displaced/", ""))
}
