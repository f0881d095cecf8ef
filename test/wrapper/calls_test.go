package wrapper_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/plaindriver"
	"github.com/belay-storage/belay/test/rig"
)

func TestALateDaemonThatDiesFailsThePublish(t *testing.T) {
	s := describe(t, started(t), "volume", harness.Dummyfs(), at(plaindriver.AtPublish)...)
	s.Context[plaindriver.KeyCommand] = `exec sh -c 'sleep 1; kill -9 $$' "$MOUNTPOINT"`
	s.must(s.Stage())
	if err := s.Publish(pod); err == nil && !slices.Contains(s.Mounts(), s.Path(pod)) {
		t.Errorf("Publish succeeds on a bare folder, where a write gives %v", harness.WriteFile(s.path("file"), []byte("text")))
	}
}

func TestPublishWaitsForADaemonThatHasNoPathInItsCommandLineYet(t *testing.T) {
	t.Parallel()
	for name, prelude := range map[string]string{
		"in a variable": "sleep 3; ",
		"in a file":     `echo "$MOUNTPOINT" >"$HOME/path"; exec env -u MOUNTPOINT sh -c 'sleep 0.2; export MOUNTPOINT=$(cat "$HOME/path"); eval "$DAEMON"'; `,
	} {
		t.Run(name, func(t *testing.T) {
			s := describe(t, started(t), "volume", harness.Dummyfs(), at(plaindriver.AtPublish)...)
			s.Secrets = map[string]string{"DAEMON": s.Context[plaindriver.KeyCommand]}
			s.Context[plaindriver.KeyCommand] = prelude + s.Context[plaindriver.KeyCommand]
			s.must(errors.Join(s.Stage(), s.Publish(pod)))
			s.must(s.work())
			s.leave()
		})
	}
}

// The holder hears of a mount before it hears of its daemon.
func TestAKillAsTheFirstDaemonMountsLeavesTheVolumeUsable(t *testing.T) {
	s := describe(t, started(t), "volume", harness.Dummyfs())
	first := make(chan error, 1)
	go func() { first <- s.Stage() }()
	for len(first) == 0 {
		if notes, _ := filepath.Glob(filepath.Join(string(s.State), "drivers/*/mounts/*/mount.json")); len(notes) > 0 {
			break
		}
		time.Sleep(time.Millisecond)
	}
	killContainer(s)
	s.AwaitPlugin()
	harness.Eventually(t, s.Stage)
	s.must(errors.Join(s.Publish(pod), s.work()))
	s.leave()
}

// Drivers remove a mount point that they find bare, or on which a mount has failed.
func TestThePluginsRmdirLeavesTheNodesMount(t *testing.T) {
	s := describe(t, started(t), "volume", harness.Dummyfs(), at(plaindriver.AtPublish)...)
	outage := filepath.Join(t.TempDir(), "outage")
	s.Context[plaindriver.KeyCommand] = fmt.Sprintf(`if [ -e %s ]; then rmdir "$MOUNTPOINT"; exit 1; fi; %s`, outage, s.Context[plaindriver.KeyCommand])
	s.must(errors.Join(s.Stage(), s.Publish(pod), s.work(), harness.WriteFile(outage, nil)))
	killContainer(s)
	s.AwaitLog("restarting the daemon")
	if !slices.Contains(s.Mounts(), s.Path(pod)) {
		t.Errorf("the pod's mount has left the node, and a write there gives %v", harness.WriteFile(s.path("file"), []byte("text")))
	}
	s.must(os.Remove(outage))
	s.serving()
}

func TestASecondViewOfKubeletsFolderLetsAVolumeEnd(t *testing.T) {
	t.Parallel()
	node, second := rig.NewWrapped(t), t.TempDir()
	harness.Check(t, unix.Mount(node.Kubelet, second, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(second, unix.MNT_DETACH) })
	node.StartHolder()
	node.StartContainer()
	node.AwaitPlugin()
	s := use(t, node, "volume", harness.Dummyfs())
	s.must(s.Unpublish(pod))
	if err := s.Unstage(); err != nil {
		t.Errorf("%v", err)
	}
}

func TestAPrivateMountWithoutAPodIsKept(t *testing.T) {
	t.Parallel()
	for _, f := range faults() {
		t.Run(f.name, func(t *testing.T) {
			s := use(t, started(t), "volume", lazyfs.Daemon(lazyfs.AtExit), at(plaindriver.InPrivate)...)
			s.must(errors.Join(harness.WriteFile(s.path("file"), []byte("text")), s.Unpublish(pod)))
			before := s.serving()
			f.cause(s)
			s.must(before.Wait(t.Context()))
			s.serving()
			harness.Eventually(t, func() error { return s.Publish(pod) })
			if got, err := harness.ReadFile(s.path("file")); string(got) != "text" {
				t.Errorf("the next pod reads %q: %v", got, err)
			}
			s.want["file"] = []byte("text")
			s.leave()
			requireNoTrace(t, s.Wrapped)
		})
	}
}

func TestASlowDaemonDoesNotFailAnotherVolume(t *testing.T) {
	node := givingUpAfter(t, "6s")
	slow, quick := use(t, node, "slow", lazyfs.SlowArchive(10*time.Second)), use(t, node, "quick", harness.Dummyfs())
	slow.must(errors.Join(slow.work(), quick.work()))
	saver := slow.serving()
	for killPlugin(quick); harness.Alive(saver.PID); time.Sleep(100 * time.Millisecond) {
		quick.must(quick.work())
	}
}

func TestAStopDuringUnstageDoesNotUndoEarly(t *testing.T) {
	node := started(t)
	s := use(t, node, "volume", harness.RcloneCached("--vfs-write-back", "20s", "--daemon"))
	slow := use(t, node, "slow", lazyfs.SlowArchive(6*time.Second))
	s.must(errors.Join(slow.work(), s.work(), s.log.Close(), s.Unpublish(pod)))
	unstaged := make(chan error, 1)
	go func() { unstaged <- s.Unstage() }()
	s.AwaitEvent("WaitingForUploads")
	s.Signal(syscall.SIGTERM)
	err := <-unstaged
	if s.Logged("call NodeUnstageVolume") && s.store.Holds(s.want) != nil {
		t.Errorf("the plugin was told to unstage before anything was stored; kubelet got %v", err)
	}
}

func TestAKillDuringEachCallLosesNothingAndTheNextTrySucceeds(t *testing.T) {
	t.Parallel()
	rounds, roundsErr := harness.EnvInt("BELAY_KILLS", 4)
	seed, err := harness.EnvInt("BELAY_SEED", 1)
	harness.Check(t, errors.Join(roundsErr, err))
	for name, daemon := range map[string]harness.Daemon{"dummyfs": harness.Dummyfs(), "late": lazyfs.Daemon(lazyfs.AtExit)} {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			t.Run(name+" "+signal.String(), func(t *testing.T) {
				s := describe(t, started(t), "volume", daemon)
				dice := rand.New(rand.NewPCG(uint64(seed), uint64(signal)))
				during := func(what string, call func() error) {
					s.AwaitPlugin()
					result, delay := make(chan error, 1), time.Duration(dice.Int64N(dice.Int64N(int64(200*time.Millisecond))+1))
					go func() { result <- call() }()
					time.Sleep(delay)
					s.End(signal)
					s.StartContainer()
					if <-result != nil {
						t.Logf("%s is tried again after a signal at %v", what, delay)
						harness.Eventually(t, call)
					}
					s.AwaitPlugin()
				}
				for range rounds {
					during("Stage", s.Stage)
					during("Publish", func() error { return s.Publish(pod) })
					name := fmt.Sprint("file-", len(s.want))
					s.want[name] = []byte(name)
					s.must(harness.WriteFile(s.path(name), s.want[name]))
					during("Unpublish", func() error { return s.Unpublish(pod) })
					during("Unstage", s.Unstage)
					if err := s.store.Holds(s.want); err != nil || s.Logged("are lost") {
						t.Fatalf("after Unstage: %v (loud: %v)", err, s.Logged("are lost"))
					}
				}
				requireNoTrace(t, s.Wrapped)
			})
		}
	}
}

func TestAKillBeforeAnEndingMountLeavesTheNodeLeavesNothingDead(t *testing.T) {
	s := use(t, started(t), "volume", harness.RcloneCached("--vfs-write-back", "3s", "--daemon"))
	s.must(errors.Join(s.work(), s.log.Close(), s.Unpublish(pod)))
	// A copy of the mount stands for the moment before the wrapper has unmounted it.
	tree, err := mount.CopyWhole(s.StagingPath())
	s.must(err)
	first := make(chan error, 1)
	go func() { first <- s.Unstage() }()
	s.AwaitEvent("WaitingForUploads")
	s.End(syscall.SIGKILL)
	s.must(tree.Attach(s.StagingPath(), mount.Restrictions{}))
	tree.Close()
	<-first
	s.StartContainer()
	requireNoTrace(t, s.Wrapped)
	s.must(errors.Join(s.Unstage(), s.store.Holds(s.want)))
}

func TestAStageThatFailsAfterItsDaemonHasMountedLeavesNothingDead(t *testing.T) {
	s := describe(t, started(t), "volume", harness.RcloneInBackground())
	works := s.Context[plaindriver.KeyCommand]
	s.Context[plaindriver.KeyCommand] = "(" + works + "); exit 1"
	if s.Stage() == nil {
		t.Fatal("the call has succeeded")
	}
	s.must(s.Processes(s.StagingPath())[0].Signal(syscall.SIGKILL))
	requireNoTrace(t, s.Wrapped)
	s.Context[plaindriver.KeyCommand] = works
	s.must(errors.Join(s.Stage(), s.Publish(pod), s.work()))
	s.leave()
}

func TestAMountInANamespaceOfTheDaemonsOwnIsLeftToIt(t *testing.T) {
	node := started(t)
	s := describe(t, node, "volume", harness.Bindfs())
	inner, copied := t.TempDir(), filepath.Join(s.store.Home, "copied")
	s.Secrets = map[string]string{"ASIDE": fmt.Sprintf(`bindfs %s %s && cp %[2]s/seed %s && umount %[2]s`, s.store.Dir, inner, copied)}
	s.Context[plaindriver.KeyCommand] = `unshare --mount sh -c "$ASIDE" && ` + s.Context[plaindriver.KeyCommand]
	s.must(errors.Join(s.Stage(), s.Publish(pod), s.work()))
	s.leave()
}
