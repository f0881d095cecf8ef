package guarantees

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

const strangerUID, strangerGID = 4321, 8765

// appearance is what the mount table says of a mount.
func (s scene) appearance() []string {
	s.t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(s.Dir))
	s.must(err)
	options := strings.Split(mounts[0].Options+","+mounts[0].VFSOptions, ",")
	// Belay bounds reads by the size of its messages.
	options = slices.DeleteFunc(options, func(option string) bool { return strings.HasPrefix(option, "max_read=") })
	slices.Sort(options)
	return append(options, "type "+mounts[0].FSType, "source "+mounts[0].Source)
}

func TestMountOptionsAreThoseOfThePlainMount(t *testing.T) {
	fussy := harness.Bindfs("--no-allow-other", "-o", "ro,noexec,noatime,fsname=source,subtype=kind")
	fussy.Name = "bindfs with options"
	for _, daemon := range append(harness.Daemons(), fussy, scripted.Daemon(scripted.AllowOther, scripted.DefaultPermissions)) {
		t.Run(daemon.Name, func(t *testing.T) {
			store := harness.NewStore(t, daemon, nil)
			plain := scene{Mount: harness.NewMount(t, store, harness.Options{Plain: true}), t: t}
			want := plain.appearance()
			plain.must(plain.Unmount())
			s := scene{Mount: harness.NewMount(t, store, harness.Options{}), t: t}
			if diff := cmp.Diff(want, s.appearance()); diff != "" {
				t.Errorf("the mount table differs (-plain +kept):\n%s", diff)
			}
		})
	}
}

func (s scene) asStranger(argv ...string) (harness.Result, error) {
	return harness.Run(harness.Command{Argv: argv, Env: []string{"LC_ALL=C"}, UID: strangerUID, GID: strangerGID})
}

func TestOtherUsersGetTheAccessOfThePlainMount(t *testing.T) {
	for name, c := range map[string]struct {
		options        []scripted.Option
		public, secret bool
	}{
		"owner only":          {nil, false, false},
		"allow_other":         {[]scripted.Option{scripted.AllowOther}, true, true},
		"default_permissions": {[]scripted.Option{scripted.AllowOther, scripted.DefaultPermissions}, true, false},
	} {
		for _, plain := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/plain=%t", name, plain), func(t *testing.T) {
				s := newScene(t, scripted.Daemon(c.options...), files("public", "text", "secret", "text"), harness.Options{Plain: plain})
				s.must(os.Chmod(s.Path("secret"), 0o600))
				if !plain {
					s.crash()
				}
				for file, allowed := range map[string]bool{"public": c.public, "secret": c.secret} {
					result, err := s.asStranger("cat", s.Path(file))
					if denied := strings.Contains(result.Stderr, "Permission denied"); denied == allowed || (result.Stdout == "text") != allowed {
						t.Errorf("another user reading %s got %q and %v; allowed should be %t", file, result.Stdout, err, allowed)
					}
				}
			})
		}
	}
}

func TestOtherUsersCannotControlTheMount(t *testing.T) {
	s := kept(t, scripted.Daemon(scripted.AllowOther), nil)
	binary, err := harness.Binary()
	s.must(err)
	_, err = s.asStranger(binary, "version")
	s.must(err)
	for _, command := range []string{"status", "upgrade", "unmount"} {
		if result, _ := s.asStranger(binary, command, "--state-dir", s.StateDir, s.Dir); result.Code == 0 {
			t.Errorf("another user could run belay %s: %s", command, result.Stdout)
		}
	}
	if status := s.status(); !status.Whole() || status.Restarts != 0 {
		t.Errorf("the mount was disturbed: %+v", status)
	}
}

func TestDaemonSeesTheCallerAlsoWhenRecoveryActsForIt(t *testing.T) {
	s := kept(t, scripted.Daemon(scripted.AllowOther), files("file", "text"))
	s.must(errors.Join(os.Chmod(s.Path("."), 0o777), os.Chmod(s.Path("file"), 0o666)))
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.DieBefore}))
	stranger := call(func() error {
		if err := errors.Join(unix.Setfsgid(strangerGID), unix.Setfsuid(strangerUID)); err != nil {
			return err
		}
		file, err := harness.Open(s.Path("file"), unix.O_RDWR, 0)
		if err != nil {
			return err
		}
		_, writeErr := file.WriteString("TE")
		mkdirErr := unix.Mkdir(s.Path("folder"), 0o755)
		_, readErr := reread(file)
		return errors.Join(writeErr, mkdirErr, readErr, file.Close())
	})
	s.must(s.result(stranger))
	for _, op := range []scripted.Op{scripted.Mkdir, scripted.Open} {
		calls := s.calls(op)
		if len(calls) < 2 || calls[0].PID != uint32(stranger.tid) {
			t.Errorf("want a %s from thread %d and another after the kill, got %+v", op, stranger.tid, calls)
		}
		for _, got := range calls {
			if got.UID != strangerUID || got.GID != strangerGID {
				t.Errorf("the daemon got %+v, want user %d and group %d", got, strangerUID, strangerGID)
			}
		}
	}
}

func TestExtendedAttributesPassThrough(t *testing.T) {
	acrossKills(t, []harness.Daemon{harness.Bindfs(), scripted.Daemon()}, files("file", "text"), func(s scene) {
		file, value := s.open("file", unix.O_RDONLY), strings.Repeat("v", 3000)
		s.must(unix.Fsetxattr(fd(file), "user.key", []byte(value), 0))
		s.crash()
		s.must(harness.SameBytes([]byte(xattr(s.Path("file"), "user.key")), []byte(value)))
		if size, err := unix.Fgetxattr(fd(file), "user.key", nil); size != len(value) {
			s.t.Errorf("the size is %d (%v), want %d", size, err, len(value))
		}
		_, err := unix.Fgetxattr(fd(file), "user.key", make([]byte, 10))
		s.fails("getxattr into a small buffer", err, unix.ERANGE)
		list := make([]byte, 1024)
		n, err := unix.Flistxattr(fd(file), list)
		s.must(err)
		if !strings.Contains(string(list[:n]), "user.key\x00") {
			s.t.Errorf("the list is %q", list[:n])
		}
		s.must(unix.Fremovexattr(fd(file), "user.key"))
		_, err = unix.Getxattr(s.Store.Path("file"), "user.key", nil)
		s.fails("getxattr in the store", err, unix.ENODATA)
	})
}

// reached fails the test if the kernel did the work by itself, as it does after ENOSYS.
func (s scene) reached(op scripted.Op, times int) {
	s.t.Helper()
	if calls := s.calls(op); len(calls) < times {
		s.t.Errorf("the daemon got %d %s requests, want %d or more", len(calls), op, times)
	}
}

func TestCopyFileRangePassesThroughAndOrdersWithWrites(t *testing.T) {
	acrossKills(t, []harness.Daemon{scripted.Daemon()}, files("from", "0123456789"), func(s scene) {
		from, to := s.open("from", unix.O_RDONLY), s.open("to", unix.O_RDWR|unix.O_CREAT)
		s.write(to, "abcdefghij")
		for _, offset := range []int64{1, 6} {
			if n, err := unix.CopyFileRange(fd(from), new(offset), fd(to), new(offset), 3, 0); n != 3 {
				s.t.Fatalf("copied %d bytes, want 3: %v", n, err)
			}
			s.crash()
		}
		s.must(to.Close())
		s.stores(files("from", "0123456789", "to", "a123ef678j"))
		s.reached(scripted.CopyRange, 2)
	})
}

func TestFallocateAndLseekPassThroughAndOrderWithWrites(t *testing.T) {
	const block = 64 << 10
	acrossKills(t, []harness.Daemon{scripted.Daemon()}, nil, func(s scene) {
		data, file := harness.Noise(1, 3*block), s.open("file", unix.O_RDWR|unix.O_CREAT)
		s.write(file, string(data))
		s.must(unix.Fallocate(fd(file), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, block, block))
		clear(data[block : 2*block])
		s.crash()
		hole, holeErr := unix.Seek(fd(file), 0, unix.SEEK_HOLE)
		next, nextErr := unix.Seek(fd(file), block, unix.SEEK_DATA)
		s.must(errors.Join(holeErr, nextErr))
		if hole != block || next != 2*block {
			s.t.Errorf("the hole is from %d to %d, want %d to %d", hole, next, block, 2*block)
		}
		s.must(errors.Join(unix.Fallocate(fd(file), 0, 3*block, block), file.Close()))
		s.stores(harness.Tree{"file": append(data, make([]byte, block)...)})
		s.reached(scripted.Lseek, 2)
	})
}

func TestMetadataAndStatfsPassThrough(t *testing.T) {
	acrossKills(t, usualDaemons(), nil, func(s scene) {
		file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
		s.write(file, "text")
		s.must(errors.Join(file.Chmod(0o640), file.Chown(strangerUID, strangerGID), os.Symlink("file", s.Path("link"))))
		// As in cp -p, the times come last, and a replay of the write must not undo them.
		s.must(unix.Utimes(s.Path("file"), []unix.Timeval{{Sec: 1e9}, {Sec: 1e9}}))
		s.crash()
		s.must(file.Close())
		if st := s.stat("file"); st.Mode&0o777 != 0o640 || st.Uid != strangerUID || st.Gid != strangerGID || st.Mtime.Sec != 1e9 {
			s.t.Errorf("the file has mode %o, owner %d:%d and mtime %d", st.Mode, st.Uid, st.Gid, st.Mtime.Sec)
		}
		s.shows("link", "text")
		var mounted, stored unix.Statfs_t
		s.must(errors.Join(unix.Statfs(s.Dir, &mounted), unix.Statfs(s.Store.Dir, &stored)))
		if mounted.Blocks != stored.Blocks {
			s.t.Errorf("the mount has %d blocks and the store %d", mounted.Blocks, stored.Blocks)
		}
	})
}

func TestTablesShrinkWhenTheKernelForgets(t *testing.T) {
	seed := harness.Tree{}
	for i := range 500 {
		seed[fmt.Sprintf("folder-%d/file-%d", i%10, i)] = nil
	}
	for name, forget := range map[string]func(scene){
		"unlink": func(s scene) {
			for name := range seed {
				s.must(unix.Unlink(s.Path(name)))
			}
			for i := range 10 {
				s.must(unix.Rmdir(s.Path(fmt.Sprintf("folder-%d", i))))
			}
		},
		// A remount drops the unused names of this one file system.
		"eviction": func(s scene) { s.must(unix.Mount("", s.Dir, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, "")) },
	} {
		for _, kill := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/kill=%t", name, kill), func(t *testing.T) {
				s := kept(t, scripted.Daemon(scripted.LongCache), seed)
				idle := s.status()
				_, err := harness.ReadTree(s.Dir)
				s.must(err)
				s.await(func(now harness.Status) bool { return now.Nodes >= len(seed) && now.Handles == 0 })
				if kill {
					s.crash()
				}
				forget(s)
				s.await(func(now harness.Status) bool { return now.Nodes <= idle.Nodes && now.Handles == 0 && now.Requests == 0 })
			})
		}
	}
}

func TestMalformedMessageRestartsTheDaemonAndNotTheRelay(t *testing.T) {
	for _, action := range []scripted.Action{
		scripted.SendRunt, scripted.SendWrongLength, scripted.SendShortBody, scripted.SendBadErrno, scripted.SendNoise,
	} {
		t.Run(string(action), func(t *testing.T) {
			s := kept(t, scripted.Daemon(), nil)
			before := s.status()
			s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: action}))
			s.must(s.result(call(func() error { return unix.Mkdir(s.Path("folder"), 0o755) })))
			after, err := s.AwaitRecovery(before)
			s.must(err)
			if after.RelayPID != before.RelayPID || harness.Alive(before.DaemonPID) {
				t.Errorf("want the same relay and a new daemon, went from %+v to %+v", before, after)
			}
			s.stores(files("folder/", ""))
		})
	}
}

func TestSlowRequestHoldsUpNoOther(t *testing.T) {
	for op, slow := range map[scripted.Op]func(scene, *os.File) error{
		scripted.Write:  func(_ scene, file *os.File) error { _, err := file.WriteString("text"); return err },
		scripted.Fsync:  func(_ scene, file *os.File) error { return file.Sync() },
		scripted.Rename: move("slow/file", "slow/moved", 0),
		scripted.Unlink: onPath("slow/spare", unix.Unlink),
	} {
		t.Run(string(op), func(t *testing.T) {
			s := kept(t, scripted.Daemon(), files("slow/file", "", "slow/spare", "", "fast/", ""))
			file := s.open("slow/file", unix.O_WRONLY)
			s.must(s.control().Arm(scripted.Trap{Op: op, Action: scripted.Stall}))
			stalled := call(func() error { return slow(s, file) })
			harness.Eventually(t, s.control().Sprung)
			var others []caller
			for i := range 16 {
				others = append(others, call(func() error {
					path, data := s.Path(fmt.Sprintf("fast/%d", i)), harness.Noise(uint64(i), 200<<10)
					err := errors.Join(harness.WriteFile(path, data), unix.Rename(path, path+".moved"))
					got, readErr := harness.ReadFile(path + ".moved")
					return errors.Join(err, readErr, harness.SameBytes(got, data), unix.Unlink(path+".moved"))
				}))
			}
			for _, other := range others {
				s.must(s.result(other))
			}
			s.stillWaits(stalled)
			s.must(s.control().Release())
			s.must(s.result(stalled))
		})
	}
}
