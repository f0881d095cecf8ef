package history

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// fussy is a store with the habits of some real daemons.
type fussy struct {
	*memory
	streamsOnly, noInodes, noRename, checksModes, noAttributes bool
	opens                                                      *int
}

func (s fussy) Each(count int, job func(Store, int) error) error {
	return s.memory.Each(count, func(_ Store, i int) error { return job(s, i) })
}

func (s fussy) Open(node Node, flags uint32) (File, error) {
	switch {
	case s.streamsOnly && flags != unix.O_RDONLY:
		return nil, unix.EPERM
	case s.checksModes && s.inodes[node].attr.Mode&unix.S_IRUSR == 0:
		return nil, unix.EACCES
	case s.opens != nil:
		*s.opens++
	}
	return s.memory.Open(node, flags)
}

func (s fussy) Create(folder Node, name string, mode uint32) (Node, File, error) {
	if s.noInodes {
		return 0, nil, unix.ENOSPC
	}
	return s.memory.Create(folder, name, mode)
}

func (s fussy) Rename(folder Node, name string, toFolder Node, toName string) error {
	if s.noRename {
		return unix.ENOSYS
	}
	return s.memory.Rename(folder, name, toFolder, toName)
}

func (s fussy) Lookup(folder Node, name string) (Node, Attr, error) {
	if s.checksModes && s.inodes[folder].attr.Mode&unix.S_IXUSR == 0 {
		return 0, Attr{}, unix.EACCES
	}
	return s.memory.Lookup(folder, name)
}

func (s fussy) SetAttr(node Node, fields Fields, attr Attr) error {
	if s.noAttributes {
		return unix.EINVAL
	}
	return s.memory.SetAttr(node, fields, attr)
}

func (a *application) moveOver(from, to string) {
	a.see(from)
	a.see(to)
	_, folder, name := a.store.resolve(from)
	_, toFolder, toName := a.store.resolve(to)
	_ = a.store.Rename(folder, name, toFolder, toName)
	a.record(Change{Kind: Renamed, Path: from, Name: to})
}

func (a *application) set(path string, fields Fields, attr Attr) {
	_ = a.store.SetAttr(a.see(path), fields, attr)
	a.record(Change{Kind: SetAttr, Path: path, Fields: fields, Attr: attr})
}

// withOld returns an application whose store had some files before, and that store.
func withOld(text string, paths ...string) (*application, *memory) {
	a := newApplication(1)
	for _, path := range paths {
		if folder, _, nested := strings.Cut(path, "/"); nested {
			a.make(folder, unix.S_IFDIR|0o755, "")
		}
		a.put(path, text)
	}
	a.begin()
	return a, a.store.clone()
}

// tryThrice repairs as a relay does while the daemon refuses, and returns the last report.
func (a *application) tryThrice(t *testing.T, store Store, conditions Conditions) (report Report) {
	t.Helper()
	for range 3 {
		var err error
		if report, err = a.tree.Repair(store, conditions); err != nil {
			t.Fatal(err)
		}
		conditions.Fresh = false
	}
	return report
}

func (m *memory) text(path string) string {
	if node, _, _ := m.resolve(path); node != 0 {
		return string(m.inodes[node].data)
	}
	return "(gone)"
}

func TestFullStoreKeepsTheFileThatWasToBeReplaced(t *testing.T) {
	changes := map[string]func(*application){
		"renamed over": func(a *application) { a.put("t", "new text"); a.moveOver("t", "f") },
		"rewritten":    func(a *application) { a.truncate("f", 0); a.write("f", 0, []byte("new text")) },
	}
	for name, change := range changes {
		for _, noInodes := range []bool{false, true} {
			a, store := withOld("old", "f")
			change(a)
			store.room = 0
			report := a.tryThrice(t, fussy{memory: store, streamsOnly: name == "rewritten", noInodes: noInodes}, a.conditions())
			if got := store.text("f"); got != "old" || len(report.Losses) == 0 {
				t.Errorf("%s, with no inodes %t: the file has %q, and the losses are %+v", name, noInodes, got, report.Losses)
			}
		}
	}
}

func TestAFileWithTheSizeAndTimeOfTheOneThatItReplacedIsKnownByItsBytes(t *testing.T) {
	a := newApplication(1)
	a.put("main", "old")
	a.make("lock", unix.S_IFREG|0o644, "")
	inOneSecond := func() {
		for _, i := range a.store.inodes {
			i.attr.Mtime = 1e18
		}
	}
	inOneSecond()
	a.begin()
	a.write("lock", 0, []byte("new"))
	a.moveOver("lock", "main")
	inOneSecond()
	report, err := a.tree.Repair(a.store, a.conditions())
	if got := a.store.text("main"); err != nil || got != "new" || len(report.Repaired)+len(report.Losses) > 0 {
		t.Errorf("the file has %q, and the repair gives %+v, %v", got, report, err)
	}
}

func TestDaemonThatCannotRenameGetsARewrittenFile(t *testing.T) {
	a, store := withOld("old", "f")
	a.truncate("f", 0)
	a.write("f", 0, []byte("new text"))
	report := a.tryThrice(t, fussy{memory: store, streamsOnly: true, noRename: true}, a.conditions())
	if wrong := differences(store, a.store); len(wrong)+len(report.Losses) > 0 {
		t.Errorf("%q, with losses %+v", wrong, report.Losses)
	}
}

func TestWipedStoreIsDamageThoughItsOnlyFolderHasOurChanges(t *testing.T) {
	for _, sole := range []bool{false, true} {
		a, _ := withOld("old", "p/a", "p/b")
		a.record(Change{Kind: Listed, Path: "p", Attr: Attr{Mode: unix.S_IFDIR}})
		a.put("p/n", "new")
		conditions, wiped := a.conditions(), newMemory()
		conditions.SoleClient = sole
		if report := a.tryThrice(t, wiped, conditions); report.Damage == "" || wiped.changes > 0 {
			t.Errorf("with a sole client %t: %d changes, and %+v", sole, wiped.changes, report)
		}
	}
}

func TestCleanExitIsNoProofOfBytes(t *testing.T) {
	a, store := withOld(strings.Repeat("0", 2<<20), "f")
	a.write("f", 0, []byte("1"))
	a.write("f", 1<<20+5, []byte("data"))
	a.write("f", 0, []byte("0"))
	a.put("new", "text")
	_, file, _ := store.Create(Root, "new", unix.S_IFREG|0o644)
	_ = file.Truncate(4)
	conditions := a.conditions()
	conditions.Quick = true
	a.tryThrice(t, store, conditions)
	if !maps.Equal(store.describe(), a.store.describe()) {
		t.Error("the store still lacks a write")
	}
}

func TestModesThatShutTheOwnerOutAreNoLoss(t *testing.T) {
	for _, sole := range []bool{false, true} {
		a := newApplication(1)
		a.make("d", unix.S_IFDIR|0o755, "")
		a.put("d/a", "text")
		a.set("d/a", Mode, Attr{Mode: 0o200})
		a.set("d", Mode, Attr{Mode: 0o644})
		store, conditions := a.store.clone(), a.conditions()
		conditions.SoleClient = sole
		report, err := a.tree.Repair(fussy{memory: store, checksModes: true}, conditions)
		if wrong := differences(store, a.store); err != nil || len(wrong)+len(report.Losses) > 0 || report.Changed() {
			t.Errorf("with a sole client %t: %q, %+v, %v", sole, wrong, report, err)
		}
	}
}

func TestFolderThatLosesItsModeKeepsItsFilesInTheHistory(t *testing.T) {
	a, store := withOld("old", "d/old")
	a.put("d/new", "text")
	a.set("d", Mode, Attr{Mode: 0o700})
	report := a.tryThrice(t, fussy{memory: store.clone(), noAttributes: true}, a.conditions())
	if len(report.Losses) != 1 {
		t.Fatalf("the losses are %+v", report.Losses)
	}
	a.record(report.Losses[0].Release())
	if report = a.tryThrice(t, fussy{memory: store, noAttributes: true}, a.conditions()); store.text("d/new") != "text" || len(report.Losses) > 0 {
		t.Errorf("the file has %q, and the losses are %+v", store.text("d/new"), report.Losses)
	}
}

func TestCheckpointYieldsToWhatOthersDidBeforeIt(t *testing.T) {
	a, _ := withOld("old", "touched")
	a.put("cut", "our lines")
	a.put("rewritten", "our lines")
	a.set("touched", Mtime, Attr{Mtime: 5e17})
	theirs := func(path string) memoryFile { file, _ := a.file(path); return file }
	_ = theirs("cut").Truncate(0)
	_ = theirs("rewritten").Write([]byte("THEIR"), 0)
	_ = theirs("touched").Write([]byte("THEIRS"), 0)
	yielded, losses, err := a.tree.Overtaken(a.store, a.conditions().Source)
	if err != nil || len(losses) != 1 || losses[0].Path != "cut" {
		t.Fatalf("the losses are %+v, %v", losses, err)
	}
	for _, c := range append(yielded, losses[0].Release()) {
		a.record(c)
	}
	a.store.changes = 0
	if report := a.tryThrice(t, a.store, a.conditions()); a.store.changes+len(report.Losses) > 0 {
		t.Errorf("%d changes, and losses %+v", a.store.changes, report.Losses)
	}
}

func TestFileThatWasReplacedManyTimesIsOpenedOnce(t *testing.T) {
	a, _ := withOld("old", "f")
	var store *memory
	for i := range 500 {
		a.put("t", fmt.Sprintf("version %04d", i))
		if a.moveOver("t", "f"); i == 0 {
			store = a.store.clone()
		}
	}
	opens := 0
	if _, err := a.tree.Repair(fussy{memory: store, opens: &opens}, a.conditions()); err != nil || opens != 1 || store.text("f") != "version 0499" {
		t.Errorf("%d opens leave %q, %v", opens, store.text("f"), err)
	}
}

func TestEachShortLivedDaemonGetsFurther(t *testing.T) {
	const blocks = 8
	a, store := withOld("", "f")
	for i := range uint64(blocks) {
		a.write("f", i*blockSize, a.noise(blockSize))
	}
	for tries := 1; ; tries++ {
		store.budget = 2
		if _, err := a.tree.Repair(store, a.conditions()); err == nil {
			break
		} else if tries > blocks {
			t.Fatalf("after %d tries the file has %d bytes: %v", tries, len(store.text("f")), err)
		}
	}
	if store.text("f") != a.store.text("f") {
		t.Error("the file differs")
	}
}

func TestOldFileDoesNotPassItsAttributesToTheOneThatReplacesIt(t *testing.T) {
	for _, text := range []string{"", "new text"} {
		a, _ := withOld("", "f")
		_ = a.store.SetAttr(a.see("f"), Mtime, Attr{Mtime: 1e18})
		_ = a.store.SetXattr(a.see("f"), "user.tag", "old")
		a.begin()
		store := a.store.clone()
		a.put("t", text)
		_ = a.store.SetXattr(a.see("t"), "user.tag", "new")
		a.record(Change{Kind: SetXattr, Path: "t", Name: "user.tag", Value: "new"})
		a.moveOver("t", "f")
		a.tryThrice(t, store, a.conditions())
		if wrong := differences(store, a.store); len(wrong) > 0 {
			t.Error(wrong)
		}
	}
}
