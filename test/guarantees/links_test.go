package guarantees

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// linked returns a mount with one file named a and b.
func linked(t *testing.T, daemon harness.Daemon, text string) scene {
	t.Helper()
	s := kept(t, daemon, files("a", text))
	s.must(unix.Link(s.Path("a"), s.Path("b")))
	return s
}

// unknownByPath is bindfs under a name that Belay does not know, so its fsync does not count.
func unknownByPath() harness.Daemon {
	daemon := harness.Bindfs("-o", "subtype=otherfs")
	configure := daemon.Configure
	daemon.Name, daemon.Configure = "otherfs", func(store *harness.Store) error {
		program, err := exec.LookPath("bindfs")
		if err = errors.Join(err, configure(store)); err != nil {
			return err
		}
		store.Argv[0] = filepath.Join(store.Home, "otherfs")
		_, err = harness.Run(harness.Command{Argv: []string{"cp", program, store.Argv[0]}})
		return err
	}
	return daemon
}

// A daemon that works by path has a node for each name. Whichever name's writes were
// replayed last would undo some of the other's.
func TestOverlappingWritesThroughHardLinksKeepTheirOrder(t *testing.T) {
	inMount := func(s scene) error { return unix.Link(s.Path("a"), s.Path("b")) }
	inStore := func(s scene) error { return unix.Link(s.Store.Path("a"), s.Store.Path("b")) }
	for _, c := range []struct {
		daemon harness.Daemon
		where  string
		link   func(scene) error
	}{
		{harness.Bindfs(), "mount", inMount},
		{harness.Bindfs(), "store", inStore},
		{harness.SSHFS(), "mount", inMount},
	} {
		t.Run(fmt.Sprintf("%s/linked in the %s", c.daemon.Name, c.where), func(t *testing.T) {
			s := kept(t, c.daemon, files("a", "00000000"))
			s.must(c.link(s))
			links := []*os.File{s.open("a", unix.O_WRONLY), s.open("b", unix.O_WRONLY)}
			for i, text := range []string{"111111", "2222", "33"} {
				_, err := links[i%2].WriteAt([]byte(text), 0)
				s.must(err)
			}
			s.crash()
			s.must(errors.Join(links[0].Close(), links[1].Close()))
			s.endsAs(files("a", "33221100", "b", "33221100"))
		})
	}
}

func TestLinkMadeInTheStoreAfterTheOpenKeepsTheOrderOfWrites(t *testing.T) {
	s := kept(t, harness.Bindfs(), files("a", "0000"))
	a := s.open("a", unix.O_WRONLY)
	s.write(a, "111")
	s.must(unix.Link(s.Store.Path("a"), s.Store.Path("b")))
	b := s.open("b", unix.O_WRONLY)
	s.write(b, "22")
	s.must(b.Sync())
	s.crash()
	s.must(a.Close())
	s.stores(files("a", "2210", "b", "2210"))
}

func TestReplayLeavesAModeSetThroughAnotherName(t *testing.T) {
	s := linked(t, harness.Bindfs(), "")
	a := s.open("a", unix.O_WRONLY)
	s.write(a, "text")
	s.must(errors.Join(a.Chmod(0o666), os.Chmod(s.Path("b"), 0o600)))
	s.crash()
	if mode := s.stat("b").Mode &^ unix.S_IFMT; mode != 0o600 {
		t.Errorf("the mode is %o, want the 600 that was set last", mode)
	}
}

func TestWritesThroughTwoNamesAreOneHistory(t *testing.T) {
	s := linked(t, unknownByPath(), "0000")
	a, b := s.open("a", unix.O_WRONLY), s.open("b", unix.O_WRONLY)
	s.write(a, "111")
	s.write(b, "22")
	s.must(b.Close())
	s.await(func(now harness.Status) bool { return now.Handles == 1 })
	s.crash()
	s.stores(files("a", "2210", "b", "2210"))
	s.must(a.Close())
}

func TestAppendsThroughTwoNamesKeepTheirPlacesDespiteTheDaemonsCache(t *testing.T) {
	s := linked(t, harness.SSHFS(), "")
	a, b := s.open("a", unix.O_WRONLY|unix.O_APPEND), s.open("b", unix.O_WRONLY|unix.O_APPEND)
	s.write(a, "A1.")
	s.write(b, "B1.")
	s.crash()
	s.write(a, "A2.")
	s.write(b, "B2.")
	s.must(errors.Join(a.Close(), b.Close()))
	s.stores(files("a", "A1.B1.A2.B2.", "b", "A1.B1.A2.B2."))
}

// The kernel's offset for the append is the size from before the truncation.
func TestAppendAfterATruncationElsewhereIsNotDoubled(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.Bindfs(), harness.SSHFS(), unknownByPath()} {
		t.Run(daemon.Name, func(t *testing.T) {
			s := linked(t, daemon, "old lines.")
			a := s.open("a", unix.O_WRONLY|unix.O_APPEND)
			s.must(os.Truncate(s.Path("b"), 0))
			s.write(a, "new.")
			s.crash()
			s.must(a.Close())
			s.stores(files("a", "new.", "b", "new."))
		})
	}
}

// The kernel takes the names for two files, and so does not make one append wait for the other.
func TestSimultaneousAppendsThroughTwoNamesAreAllKept(t *testing.T) {
	const each = 500
	s := linked(t, harness.Bindfs(), "")
	a, b := s.open("a", unix.O_WRONLY|unix.O_APPEND), s.open("b", unix.O_WRONLY|unix.O_APPEND)
	s.write(a, "-")
	s.crash() // from here on, a appends by offset
	appending := func(file *os.File, text string) caller {
		return call(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = file.WriteString(text)
			}
			return errors.Join(err, file.Close())
		})
	}
	first, second := appending(a, "A"), appending(b, "B")
	s.must(errors.Join(s.result(first), s.result(second)))
	got, err := harness.ReadFile(s.Store.Path("a"))
	s.must(err)
	slices.Sort(got)
	s.must(harness.SameBytes(got, []byte("-"+strings.Repeat("A", each)+strings.Repeat("B", each))))
}

func TestWriteThroughANewLinkFollowsOneThatWasUnderWay(t *testing.T) {
	store := harness.NewStore(t, harness.Bindfs("--multithreaded"), files("a", "0000"))
	// Without LongCache an open would wait below, for the page of the held write.
	lower := harness.NewStore(t, scripted.Daemon(scripted.NoPassthrough, scripted.LongCache), nil)
	lower.Argv[slices.Index(lower.Argv, lower.Dir)] = store.Dir
	store.Argv[slices.Index(store.Argv, store.Dir)] = harness.NewMount(t, lower, harness.Options{Plain: true}).Dir
	s, below := scene{Mount: harness.NewMount(t, store, harness.Options{}), t: t, victim: harness.RoleDaemon}, scripted.ControlOf(lower)

	a := s.open("a", unix.O_WRONLY)
	s.must(below.Arm(scripted.Trap{Op: scripted.Write, Action: scripted.Hold}))
	first := call(func() error { _, err := a.WriteString("111"); return err })
	harness.Eventually(t, below.Sprung)
	s.must(unix.Link(store.Path("a"), store.Path("b")))
	b := s.open("b", unix.O_WRONLY)
	second := call(func() error { _, err := b.WriteString("22"); return err })
	s.await(func(now harness.Status) bool { return now.Requests == 2 })
	s.must(errors.Join(below.Release(), s.result(first), s.result(second), b.Sync()))
	s.crash()
	s.must(errors.Join(a.Close(), b.Close()))
	s.stores(files("a", "2210", "b", "2210"))
}

func TestUnrelatedFilesWithHardLinksKeepTheirJournals(t *testing.T) {
	s := kept(t, scripted.Daemon(), files("a", "", "c", ""))
	s.must(errors.Join(unix.Link(s.Path("a"), s.Path("b")), unix.Link(s.Path("c"), s.Path("d"))))
	a, c := s.open("a", unix.O_WRONLY), s.open("c", unix.O_WRONLY)
	s.write(a, "A")
	s.write(c, "C")
	s.crash()
	s.must(errors.Join(a.Close(), c.Close()))
	s.stores(files("a", "A", "b", "A", "c", "C", "d", "C"))
}
