package guarantees

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

func TestPlainMountDiesWithItsDaemon(t *testing.T) {
	for _, daemon := range usualDaemons() {
		t.Run(daemon.Name, func(t *testing.T) {
			s := newScene(t, daemon, files("file", "text"), harness.Options{Plain: true})
			file := s.open("file", unix.O_RDWR)
			s.crash()
			harness.Eventually(t, func() error {
				if _, err := file.WriteString("more"); !errors.Is(err, unix.ENOTCONN) {
					return errors.Join(errors.New("a write does not give ENOTCONN"), err)
				}
				return nil
			})
			s.fails("mkdir", unix.Mkdir(s.Path("folder"), 0o755), unix.ENOTCONN)
		})
	}
}

func TestDescriptorsKeepTheirFileAndPosition(t *testing.T) {
	acrossKills(t, usualDaemons(), files("a/b/in", "0123456789", "log", "one,"), func(s scene) {
		in, log := s.open("a/b/in", unix.O_RDONLY), s.open("log", unix.O_WRONLY|unix.O_APPEND)
		out, folder := s.open("out", unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC), s.open("a", unix.O_RDONLY|unix.O_DIRECTORY)
		_, err := io.ReadFull(in, make([]byte, 4))
		s.must(err)
		s.write(log, "two,")
		s.write(out, "before ")
		s.crash()
		s.must(unix.Fadvise(fd(in), 0, 0, unix.FADV_DONTNEED))
		rest, err := io.ReadAll(in)
		s.must(errors.Join(err, harness.SameBytes(rest, []byte("456789"))))
		s.write(log, "three")
		s.write(out, "after")
		s.must(unix.Mkdirat(fd(folder), "c", 0o755))
		s.crash()
		s.reads(out, "before after")
		s.must(errors.Join(out.Sync(), in.Close(), log.Close(), out.Close(), folder.Close()))
		s.stores(files("a/", "", "a/b/", "", "a/c/", "", "a/b/in", "0123456789", "log", "one,two,three", "out", "before after"))
	})
}

func TestWorkingDirectoryFollowsARenameAndSurvives(t *testing.T) {
	acrossKills(t, usualDaemons(), files("old/deep/file", "text"), func(s scene) {
		s.must(s.result(call(func() error {
			if err := unix.Unshare(unix.CLONE_FS); err != nil {
				return err
			}
			if err := errors.Join(unix.Chdir(s.Path("old/deep")), unix.Rename(s.Path("old"), s.Path("new"))); err != nil {
				return err
			}
			if _, err := s.Restart(s.victim); err != nil {
				return err
			}
			text, readErr := harness.ReadFile("file")
			writeErr := harness.WriteFile("../copy", text)
			cwd, err := unix.Getwd()
			return errors.Join(readErr, writeErr, err, harness.SameBytes([]byte(cwd), []byte(s.Path("new/deep"))))
		})))
		s.stores(files("new/", "", "new/deep/", "", "new/deep/file", "text", "new/copy", "text"))
	})
}

func TestMappedPagesSurviveAfterTheirFileIsClosed(t *testing.T) {
	const size = 2 << 20
	acrossKills(t, usualDaemons(), harness.Tree{"file": harness.Noise(1, size)}, func(s scene) {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer func() {
			if fault := recover(); fault != nil {
				s.t.Errorf("touching a mapped page: %v", fault)
			}
		}()
		want, file := harness.Noise(1, size), s.open("file", unix.O_RDWR)
		pages, err := unix.Mmap(fd(file), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		s.must(errors.Join(err, file.Close()))
		scribble := func(offset int, text string) { copy(pages[offset:], text); copy(want[offset:], text) }
		scribble(0, "synced before the kill")
		s.must(unix.Msync(pages, unix.MS_SYNC))
		scribble(8192, "dirty during the kill")
		s.crash()
		scribble(size-100, "first touched after the kill")
		s.must(harness.SameBytes(pages, want))
		s.must(errors.Join(unix.Msync(pages, unix.MS_SYNC), unix.Munmap(pages)))
		s.stores(harness.Tree{"file": want})
	})
}

func TestInodeNumbersStayAndDoNotCollide(t *testing.T) {
	seed := harness.Tree{}
	for i := range 40 {
		seed[fmt.Sprintf("file-%02d", i)] = []byte("text")
	}
	names := slices.Sorted(maps.Keys(seed))
	daemons := append(usualDaemons(), harness.Rclone(), harness.S3FS(), harness.Gocryptfs(), harness.Mergerfs(), harness.Squashfuse())
	acrossKills(t, daemons, seed, func(s scene) {
		owners := map[uint64]string{s.stat(".").Ino: "."}
		record := func(name string) {
			ino := s.stat(name).Ino
			if other, taken := owners[ino]; taken {
				s.t.Fatalf("%s and %s share inode %d", name, other, ino)
			}
			owners[ino] = name
		}
		for _, name := range names[:20] {
			record(name)
		}
		held := s.open(names[0], unix.O_RDONLY)
		s.crash()
		// A daemon that counts inodes now hands the first numbers to other files.
		for _, name := range names[20:] {
			record(name)
		}
		for ino, name := range owners {
			if got := s.stat(name).Ino; got != ino {
				s.t.Errorf("%s had inode %d and has %d", name, ino, got)
			}
		}
		if owner := owners[s.statx(fd(held), "").Ino]; owner != names[0] {
			s.t.Errorf("the open %s has the inode of %q", names[0], owner)
		}
	})
}

func TestHardLinksStayOneFile(t *testing.T) {
	daemons := []harness.Daemon{harness.Gocryptfs(), harness.Dummyfs(), scripted.Daemon()}
	acrossKills(t, daemons, files("first", "text", "folder/", ""), func(s scene) {
		file := s.open("first", unix.O_RDWR|unix.O_APPEND)
		s.must(errors.Join(os.Link(s.Path("first"), s.Path("folder/second")), os.Link(s.Path("first"), s.Path("third"))))
		ino := s.stat("first").Ino
		s.write(file, ", more")
		s.must(unix.Unlink(s.Path("first")))
		s.crash()
		s.write(file, ", last")
		s.must(file.Close())
		for _, name := range []string{"folder/second", "third"} {
			s.shows(name, "text, more, last")
			if got := s.stat(name).Ino; got != ino {
				s.t.Errorf("%s has inode %d, want %d", name, got, ino)
			}
		}
		s.stores(files("folder/", "", "folder/second", "text, more, last", "third", "text, more, last"))
		if links := s.stat("third").Nlink; links != 2 {
			s.t.Errorf("the file has %d links, want 2", links)
		}
	})
}

// A restarted daemon may have been told of only one name, while the kernel has both cached.
func TestHardLinkStillOpensWhenItsOtherNameGoesAfterAKill(t *testing.T) {
	daemons := []harness.Daemon{harness.Gocryptfs(), harness.Dummyfs(), scripted.Daemon(scripted.LongCache)}
	for gone, left := range map[string]string{"first": "second", "second": "first"} {
		t.Run(gone, func(t *testing.T) {
			acrossKills(t, daemons, files("first", "text"), func(s scene) {
				s.must(os.Link(s.Path("first"), s.Path("second")))
				s.crash()
				s.must(unix.Unlink(s.Path(gone)))
				s.shows(left, "text")
			})
		})
	}
}

func TestHalfReadListingWithUnlinksMissesNothing(t *testing.T) {
	seed := harness.Tree{}
	for i := range 900 {
		seed[fmt.Sprintf("entry-%04d", i)] = nil
	}
	acrossKills(t, append(usualDaemons(), harness.Rclone(), harness.Mergerfs()), seed, func(s scene) {
		dir, seen, buf := s.open(".", unix.O_RDONLY|unix.O_DIRECTORY), harness.Tree{}, make([]byte, 2048)
		for batch := 0; ; batch++ {
			n, err := unix.Getdents(fd(dir), buf)
			s.must(err)
			if n == 0 {
				break
			}
			_, _, names := unix.ParseDirent(buf[:n], -1, nil)
			for _, name := range names {
				if _, twice := seen[name]; twice {
					s.t.Fatalf("%s was listed twice", name)
				}
				seen[name] = nil
				s.must(unix.Unlink(s.Path(name)))
			}
			if batch == 3 || batch == 9 {
				s.crash()
			}
		}
		s.must(seen.Match(seed))
		s.stores(nil)
	})
}

func TestRewoundListingShowsTheFolderAsItIsNow(t *testing.T) {
	// sshfs is left out: on a plain mount too, its rewound listing is empty.
	daemons := []harness.Daemon{harness.Bindfs(), harness.Dummyfs(), scripted.Daemon()}
	acrossKills(t, daemons, files("old", "", "stays", ""), func(s scene) {
		dir := s.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
		_, err := dir.Readdirnames(1)
		s.must(err)
		s.crash()
		s.must(unix.Rename(s.Path("old"), s.Path("new")))
		_, err = dir.Seek(0, io.SeekStart)
		s.must(err)
		names, err := dir.Readdirnames(0)
		s.must(err)
		if slices.Sort(names); !slices.Equal(names, []string{"new", "stays"}) {
			s.t.Errorf("the rewound listing is %q", names)
		}
	})
}

func TestOpenFileSurvivesAChangeOfName(t *testing.T) {
	const text = "old, before, after"
	for name, c := range map[string]struct {
		change func(scene) error
		want   harness.Tree
	}{
		"renamed": {
			func(s scene) error { return unix.Rename(s.Path("dir/file"), s.Path("moved")) },
			files("dir/", "", "moved", text, "other", "other"),
		},
		"folder renamed": {
			func(s scene) error { return unix.Rename(s.Path("dir"), s.Path("moved")) },
			files("moved/", "", "moved/file", text, "other", "other"),
		},
		"unlinked": {
			func(s scene) error { return unix.Unlink(s.Path("dir/file")) },
			files("dir/", "", "other", "other"),
		},
		"unlinked and its name reused": {
			func(s scene) error {
				return errors.Join(unix.Unlink(s.Path("dir/file")), harness.WriteFile(s.Path("dir/file"), []byte("new")))
			},
			files("dir/", "", "dir/file", "new", "other", "other"),
		},
		"renamed over": {
			func(s scene) error { return unix.Rename(s.Path("other"), s.Path("dir/file")) },
			files("dir/", "", "dir/file", "other"),
		},
		"unlinked and its folder removed": {
			func(s scene) error { return errors.Join(unix.Unlink(s.Path("dir/file")), unix.Rmdir(s.Path("dir"))) },
			files("other", "other"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			acrossKills(t, usualDaemons(), files("dir/file", "old", "other", "other"), func(s scene) {
				file := s.open("dir/file", unix.O_RDWR|unix.O_APPEND)
				s.write(file, ", before")
				s.must(c.change(s))
				s.crash()
				s.write(file, ", after")
				s.reads(file, text)
				if size := s.statx(fd(file), "").Size; size != uint64(len(text)) {
					s.t.Errorf("the size is %d, want %d", size, len(text))
				}
				s.must(file.Close())
				s.stores(c.want)
			})
		})
	}
}

func TestUnlinkedOpenFileHasNoNameAndNoLinks(t *testing.T) {
	acrossKills(t, usualDaemons(), files("file", "text"), func(s scene) {
		file := s.open("file", unix.O_RDONLY)
		s.must(unix.Unlink(s.Path("file")))
		s.crash()
		seen, err := harness.ReadTree(s.Dir)
		s.must(errors.Join(err, seen.Match(nil)))
		if links := s.statx(fd(file), "").Nlink; links != 0 {
			s.t.Errorf("the file has %d links", links)
		}
		s.reads(file, "text")
	})
}

// git creates its objects this way. The daemon runs without the capability that lets
// root ignore a file's mode, as an ordinary user's does.
func TestFileWithReadOnlyModeStaysOpenForWriting(t *testing.T) {
	harness.Require(t, "setpriv")
	var daemons []harness.Daemon
	for _, daemon := range usualDaemons() {
		daemons = append(daemons, wrapped(daemon, func(*harness.Store) []string {
			return []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"}
		}))
	}
	acrossKills(t, daemons, nil, func(s scene) {
		file, err := harness.Open(s.Path("object"), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o444)
		s.must(err)
		s.write(file, "before ")
		s.fails("a second open for writing", harness.WriteFile(s.Path("object"), nil), unix.EACCES)
		s.crash()
		s.write(file, "after")
		s.must(file.Close())
		s.stores(files("object", "before after"))
		if mode := s.statx(unix.AT_FDCWD, s.Store.Path("object")).Mode & 0o777; mode != 0o444 {
			s.t.Errorf("the stored mode is %o, want 444", mode)
		}
	})
}

func TestFileReplacedWhileTheDaemonIsDownIsStale(t *testing.T) {
	for name, text := range map[string]string{"other size": "a longer replacement", "same size": strings.ToUpper("original")} {
		for _, daemon := range usualDaemons() {
			t.Run(name+"/"+daemon.Name, func(t *testing.T) {
				s := kept(t, gated(daemon), files("file", "original", "bystander", "text"))
				s.must(unix.Utimes(s.Store.Path("file"), []unix.Timeval{{Sec: 1e9}, {Sec: 1e9}}))
				file, bystander := s.open("file", unix.O_RDWR), s.open("bystander", unix.O_RDONLY)
				s.reads(file, "original")
				s.takeDown()
				s.must(errors.Join(harness.WriteFile(s.Store.Path("new"), []byte(text)), os.Rename(s.Store.Path("new"), s.Store.Path("file"))))
				s.bringBack()
				_, err := reread(file)
				s.fails("read", err, unix.ESTALE)
				_, err = file.WriteString("must not land")
				s.fails("write", err, unix.ESTALE)
				s.reads(bystander, "text")
				s.shows("file", text)
				s.stores(files("file", text, "bystander", "text"))
			})
		}
	}
}

func TestFileDeletedWhileTheDaemonIsDownIsStaleAndStaysDeleted(t *testing.T) {
	s := kept(t, gated(harness.Bindfs()), files("file", "original"))
	file := s.open("file", unix.O_RDWR|unix.O_CREAT)
	s.takeDown()
	s.must(os.Remove(s.Store.Path("file")))
	s.bringBack()
	_, err := reread(file)
	s.fails("read", err, unix.ESTALE)
	s.stores(nil)
}
