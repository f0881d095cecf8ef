package inpod

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/linux/fusemount"
)

func drawRelays(t *rapid.T) (handoverFacts, []condition) {
	handover := handoverFacts{ID: rapid.SampledFrom([]string{"", "kit", "kit", "kit"}).Draw(t, "kit")}
	handover.Established = handover.ID != "" && rapid.Bool().Draw(t, "established")
	var relays []condition
	for _, generation := range rapid.SliceOfNDistinct(rapid.Int64Range(0, 5), 0, 4, rapid.ID).Draw(t, "generations") {
		c := condition{Generation: generation, Handover: handoverFacts{ID: rapid.SampledFrom([]string{"", "earlier", "kit", "kit"}).Draw(t, "has")}}
		if generation > 0 {
			c.LauncherUp, c.Leaving = rapid.Bool().Draw(t, "launcher"), rapid.Bool().Draw(t, "leaving")
			c.Serving, c.Rejected = rapid.Bool().Draw(t, "serving"), rapid.SampledFrom([]string{"", "", "failed"}).Draw(t, "rejected")
		}
		relays = append(relays, c)
	}
	return handover, relays
}

func TestAssignmentNeverEndangersTheMount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		handover, relays := drawRelays(t)
		tasks := assign(handover, relays)
		gets := func(given task) bool { return given == taskRelay || given == taskTry }
		chosen := slices.IndexFunc(tasks, gets)
		if slices.ContainsFunc(tasks[chosen+1:], gets) || chosen >= 0 && handover.ID == "" {
			t.Fatalf("the tasks are %v", tasks)
		}
		for i, relay := range relays {
			works := handover.Established && relay.LauncherUp && (relay.Rejected == "" || relay.Handover.ID != handover.ID)
			switch {
			case tasks[i] == taskLeave && relay.Generation > 0 && !relay.Leaving:
				t.Fatalf("pod %d must exit, and was not deleted", i)
			case !works:
			case chosen < 0 || !relays[chosen].LauncherUp || rejected(handover, relays[chosen]):
				t.Fatalf("pod %d works, and the tasks are %v", i, tasks)
			case i == chosen:
			case tasks[chosen] != taskTry:
				t.Fatalf("pod %d could take the mount back, and the tasks are %v", i, tasks)
			case tasks[i] == taskLeave && !relays[chosen].Serving:
				t.Fatalf("pod %d must exit before its successor serves", i)
			case !relay.Leaving && (relays[chosen].Leaving || relay.Generation > relays[chosen].Generation):
				t.Fatalf("pod %d is better than pod %d", i, chosen)
			}
		}
	})
}

func TestDaemonCannotAskForMoreThanItsMountMayHave(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		asked := fusemount.Options{
			Flags: uintptr(rapid.Uint32().Draw(t, "flags")), Labels: []string{"context=x,fd=0"},
			Source: "/dev/vda", Subtype: "other",
		}
		call := kernelOptions(asked).Call(7, 0, 0)
		const forced, never = unix.MS_NOSUID | unix.MS_NODEV, unix.MS_BIND | unix.MS_MOVE | unix.MS_REMOUNT | unix.MS_SHARED | unix.MS_PRIVATE
		if call.Flags&(forced|never) != forced || call.Flags&unix.MS_RDONLY != asked.Flags&unix.MS_RDONLY ||
			strings.Count(call.Data, "fd=") != 1 || call.Source == asked.Source {
			t.Fatalf("the call is %+v", call)
		}
	})
}

func FuzzParsePod(f *testing.F) {
	f.Add(`{"version": 1, "generation": 2, "command": ["rclone", "{}"], "later": true}`)
	f.Add(`{"version": 2, "generation": "two"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if pod, err := ParsePod(text); err == nil && (pod.Version != PodVersion || pod.Generation <= 0 || len(pod.Command) == 0) {
			t.Fatalf("accepted %+v", pod)
		}
	})
}
