package wrapper_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/plaindriver"
	"github.com/belay-storage/belay/test/rig"
)

func TestEachFaultIsAPauseWhateverTheDriversHabits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		daemon        harness.Daemon
		habits, flags []string
	}{
		"a cache in the container":   {daemon: cachedRclone(), habits: []string{plaindriver.KeyCache, "$HOME/cache"}},
		"a daemon that stores late":  {daemon: lazyfs.Daemon(lazyfs.AtExit)},
		"a subfolder of the stage":   {daemon: harness.Dummyfs(), habits: at(plaindriver.InSubfolder)},
		"a folder of its own":        {daemon: harness.Bindfs(), habits: at(plaindriver.InPrivate)},
		"a late mount at publish":    {daemon: cachedRclone(), habits: at(plaindriver.AtPublish)},
		"a late store at publish":    {daemon: lazyfs.Daemon(lazyfs.AtExit), habits: at(plaindriver.AtPublish)},
		"a memory of what is staged": {daemon: harness.Dummyfs(), habits: []string{plaindriver.KeyRemember, "true"}},
		"unmounts first and last":    {daemon: harness.SSHFS(), habits: []string{plaindriver.KeyUnmountFirst, "true"}, flags: []string{"--unmount-on-term"}},
	} {
		t.Run(name, func(t *testing.T) {
			node := started(t, c.flags...)
			s := use(t, node, "volume", c.daemon, c.habits...)
			s.must(s.work())
			mounts := node.Mounts()
			for _, f := range faults() {
				s.through(f)
			}
			if now := node.Mounts(); !slices.Equal(now, mounts) || node.Logged("call NodeUn") {
				t.Errorf("the node had the mounts %q and has %q, or the plugin was told to undo one", mounts, now)
			}
			// Another pod can still get the volume.
			if err := s.Publish("second"); err == nil && !slices.Equal(c.habits, at(plaindriver.AtPublish)) {
				_, err = harness.ReadFile(s.Path("second") + "/log")
				s.must(err)
			} else {
				s.must(err)
			}
			s.must(s.Unpublish("second"))
			s.leave()
			requireNoTrace(t, node)
		})
	}
}

func TestFiftyOfEachFaultUnderAWriterLoseNothing(t *testing.T) {
	t.Parallel()
	rounds, err := harness.EnvInt("BELAY_KILLS", 50)
	harness.Check(t, err)
	for _, f := range faults()[:3] {
		t.Run(f.name, func(t *testing.T) {
			s := use(t, started(t), "volume", harness.Dummyfs())
			var writing errgroup.Group
			var done atomic.Bool
			var worked atomic.Int64
			writing.Go(func() error {
				defer worked.Store(math.MaxInt64)
				for ; !done.Load(); time.Sleep(5 * time.Millisecond) {
					if err := s.work(); err != nil {
						return err
					}
					worked.Add(1)
				}
				return nil
			})
			for range rounds {
				f.cause(s)
				before := worked.Load()
				harness.Eventually(t, func() error {
					if now := worked.Load(); now < math.MaxInt64 && now < before+2 {
						return errors.New("the writer waits")
					}
					return nil
				})
			}
			done.Store(true)
			s.must(writing.Wait())
			s.leave()
		})
	}
}

func TestWithoutTheWrapperEachFaultSeversTheMount(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]func(*scene){
		"container killed":  func(s *scene) { s.End(syscall.SIGKILL) },
		"container stopped": func(s *scene) { s.End(syscall.SIGTERM) },
		"daemon killed":     func(s *scene) { s.must(s.Processes(s.StagingPath())[0].Signal(syscall.SIGKILL)) },
	} {
		t.Run(name, func(t *testing.T) {
			node := rig.NewWrapped(t)
			node.StartUnwrapped()
			node.AwaitPlugin()
			s := use(t, node, "volume", harness.Dummyfs())
			s.must(s.work())
			cause(s)
			s.awaitDead()
		})
	}
}

func (s *scene) awaitDead() {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if _, err := harness.ReadFile(s.path("absent")); !errors.Is(err, unix.ENOTCONN) {
			return fmt.Errorf("the mount gives %w", err)
		}
		return nil
	})
}

func TestADaemonsDeathLeavesThePluginAndItsOtherDaemons(t *testing.T) {
	node := started(t)
	victim, other := use(t, node, "victim", harness.Dummyfs()), use(t, node, "other", harness.Dummyfs())
	bystanders := append(node.Processes("--endpoint"), other.serving())
	victim.through(fault{"daemon killed", killDaemon})
	for _, process := range bystanders {
		if !harness.Alive(process.PID) {
			t.Errorf("%s has ended too", process.Name)
		}
	}
	node.AwaitEvent("DaemonRestarted", "Volume victim")
	if restarts, err := node.Metric(`belay_mount_restarts_total{volume="victim"}`); restarts != 1 {
		t.Errorf("the metric counts %v restarts: %v", restarts, err)
	}
}

func TestABindOfASubfolderSurvives(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs(), append(at(plaindriver.InPrivate), plaindriver.KeySubpath, "part")...)
	s.want["seed"] = []byte("inner")
	s.must(errors.Join(harness.WriteFile(s.path("seed"), s.want["seed"]), s.work()))
	s.through(fault{"container killed", killContainer})
	s.through(fault{"daemon killed", killDaemon})
	s.must(s.Publish("second"))
	text, err := harness.ReadFile(s.Path("second") + "/log")
	s.must(errors.Join(err, harness.SameBytes(text, s.want["log"])))
}

func TestSecretsReachEachNewDaemonAndNoDisk(t *testing.T) {
	node := started(t)
	s := describe(t, node, "volume", harness.Dummyfs())
	const secret = "the-only-key"
	s.Secrets = map[string]string{"KEY": secret}
	s.Context[plaindriver.KeyCommand] = fmt.Sprintf(`[ ${#KEY} = %d ] && %s`, len(secret), s.Context[plaindriver.KeyCommand])
	s.must(errors.Join(s.Stage(), s.Publish(pod)))
	s.through(fault{"container killed", killContainer})
	if found, err := harness.Run(harness.Command{Argv: []string{"grep", "-rlD", "skip", "-e", secret, "-e", "dGhlLW9ubHkta2V5", string(node.State)}}); found.Code != 1 || node.Logged(secret) {
		t.Errorf("the secret is in the log or in %q: %v", found.Stdout, err)
	}
}

func TestAHookCannotUnmountAKeptMount(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.Hook("sh", "-c", `umount -f "$0" "$1" || true`, s.Path(pod), s.StagingPath()))
	s.must(s.work())
	s.leave()
}

func TestAMountThatIsNotFUSEPassesThrough(t *testing.T) {
	node := started(t)
	v := node.Volume("plain", nil)
	harness.Check(t, errors.Join(v.Stage(), v.Publish(pod), harness.WriteFile(v.Path(pod)+"/file", []byte("text"))))
	node.End(syscall.SIGKILL)
	node.StartContainer()
	node.AwaitPlugin()
	harness.Check(t, v.Publish("second"))
	text, err := harness.ReadFile(v.Path("second") + "/file")
	harness.Check(t, errors.Join(err, harness.SameBytes(text, []byte("text"))))
	if mounts := node.Mounts(); len(mounts) != 3 {
		t.Errorf("the node has the mounts %q", mounts)
	}
	harness.Check(t, errors.Join(v.Unpublish(pod), v.Unpublish("second"), v.Unstage()))
	requireNoTrace(t, node)
}
