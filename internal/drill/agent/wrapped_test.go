//go:build linux && !guest

package agent

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/test/harness"
)

// idleVariable has this binary wait for the end of its input, whatever its arguments.
const idleVariable = "BELAY_TEST_IDLE"

func TestMain(m *testing.M) {
	if os.Getenv(idleVariable) != "" {
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	os.Exit(m.Run())
}

// idle starts a child that reads its input until the test ends.
func idle(t *testing.T, program string, args ...string) int {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), idleVariable+"=1")
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	return cmd.Process.Pid
}

func shell(t *testing.T, args ...string) int {
	t.Helper()
	return idle(t, "sh", append([]string{"-c", "read line", "sh"}, args...)...)
}

// The test's own process stands for the wrapper, and /proc for a mount that only the plugin's table names.
func TestOnlyTheVolumesDaemonIsFoundBelowAWrapper(t *testing.T) {
	const point = "/kubelet/staging/one"
	var stat unix.Stat_t
	harness.Check(t, unix.Stat("/proc", &stat))

	idle(t, "/proc/self/exe", "relay", point)
	shell(t, "plugin", point)
	shell(t, "another volume's daemon", point+"-more")
	want := []int{shell(t, "mount", point+"/"), shell(t, "mount", "-dir="+point), shell(t, "mount", "/proc")}
	slices.Sort(want)

	harness.Eventually(t, func() error {
		var got []int
		for _, p := range wrappedDaemons(os.Getpid(), stat.Dev, []string{point}) {
			got = append(got, p.PID)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the daemons are %v, want %v", got, want)
		}
		return nil
	})
	if found := wrappedDaemons(shell(t, "another wrapper"), stat.Dev, []string{point}); len(found) > 0 {
		t.Errorf("another wrapper has %v", found)
	}
}

func TestTheHolderIsNoDaemon(t *testing.T) {
	holder := proc.Process{ID: proc.ID{PID: idle(t, "/proc/self/exe", "serve", "holder")}}
	harness.Eventually(t, func() error {
		if !isHolder(holder) {
			return fmt.Errorf("%q is not taken for the holder", arguments(holder.PID))
		}
		return nil
	})
	if isHolder(proc.Process{ID: proc.ID{PID: shell(t, "holder")}}) {
		t.Error("a shell is taken for the holder")
	}
}
