package guarantees

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

func (s scene) notify(kind scripted.NoticeKind, path, data string) []byte {
	s.t.Helper()
	result, err := s.control().Notify(scripted.Notice{Kind: kind, Path: path, Data: []byte(data)})
	s.must(err)
	return result
}

// comesToShow waits, since the daemon's write returns before the kernel has the notification.
func (s scene) comesToShow(name, want string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		got, err := harness.ReadFile(s.Path(name))
		return errors.Join(err, harness.SameBytes(got, []byte(want)))
	})
}

func notificationScenarios() map[scripted.NoticeKind]func(scene) {
	const file, added = "dir/file", "dir/added"
	return map[scripted.NoticeKind]func(scene){
		scripted.InvalidateContent: func(s scene) {
			s.must(harness.WriteFile(s.Store.Path(file), []byte("new")))
			s.shows(file, "old")
			s.notify(scripted.InvalidateContent, file, "")
			s.comesToShow(file, "new")
		},
		scripted.InvalidateEntry: func(s scene) {
			s.fails("access", unix.Access(s.Path(added), unix.F_OK), unix.ENOENT)
			s.must(harness.WriteFile(s.Store.Path(added), []byte("new")))
			s.fails("access with the absence cached", unix.Access(s.Path(added), unix.F_OK), unix.ENOENT)
			s.notify(scripted.InvalidateEntry, added, "")
			s.comesToShow(added, "new")
		},
		scripted.Delete: func(s scene) {
			// O_PATH asks the daemon nothing while the name is cached.
			resolve := func() error {
				handle, err := harness.Open(s.Path(file), unix.O_PATH, 0)
				if err != nil {
					return err
				}
				return handle.Close()
			}
			s.must(errors.Join(os.Remove(s.Store.Path(file)), resolve()))
			s.notify(scripted.Delete, file, "")
			harness.Eventually(s.t, func() error {
				if err := resolve(); !errors.Is(err, unix.ENOENT) {
					return errors.Join(errors.New("the name is still cached"), err)
				}
				return nil
			})
		},
		scripted.StoreData: func(s scene) {
			s.notify(scripted.StoreData, file, "put")
			s.comesToShow(file, "put")
		},
		scripted.RetrieveData: func(s scene) {
			s.must(harness.SameBytes(s.notify(scripted.RetrieveData, file, ""), []byte("old")))
		},
	}
}

func TestNotificationsReachTheRightFile(t *testing.T) {
	for kind, play := range notificationScenarios() {
		for _, victim := range []harness.Role{"", harness.RoleDaemon, harness.RoleRelay} {
			t.Run(fmt.Sprintf("%s/kill=%s", kind, victim), func(t *testing.T) {
				s := kept(t, scripted.Daemon(scripted.LongCache), files("decoy/file", "decoy", "dir/file", "old"))
				// The restarted daemon never hears of the decoy, so its node IDs differ.
				s.shows("decoy/file", "decoy")
				s.shows("dir/file", "old")
				if s.victim = victim; victim != "" {
					s.notify(scripted.InvalidateContent, "decoy/file", "")
					s.crash()
					s.shows("dir/file", "old")
				}
				// A read marks the cached access time as stale, and a fresh stat cures that.
				s.stat("dir/file")
				play(s)
				s.shows("decoy/file", "decoy")
			})
		}
	}
}
