//go:build linux && !nodriver

package cli

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// initialized runs this test's program, which links all that Belay does, with a command line. It
// returns the bytes that each package's initializers allocated, and the rest of the output.
func initialized(t *testing.T, args ...string) (allocated map[string]int, output string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Args, cmd.Env = args, []string{"GODEBUG=inittrace=1"}
	text, _ := cmd.CombinedOutput() // Most of them fail, outside a mount. The output shows which ran.
	allocated = map[string]int{}
	for line := range strings.Lines(string(text)) {
		var name string
		var at, took float64
		var bytes int
		if _, err := fmt.Sscanf(line, "init %s @%f ms, %f ms clock, %d bytes", &name, &at, &took, &bytes); err == nil {
			allocated[name] = bytes
		} else {
			output += line
		}
	}
	return allocated, output
}

func TestAMountsProcessesStartWithoutKubernetes(t *testing.T) {
	heavy := []string{"k8s.io/api/core/v1", "k8s.io/client-go/kubernetes/scheme", "google.golang.org/grpc", "net/http"}
	all, _ := initialized(t, "cli.test", "-test.run=^$")
	for _, name := range heavy {
		if _, ran := all[name]; !ran {
			t.Fatalf("an ordinary start does not initialize %s, so this test proves nothing", name)
		}
	}
	for command, want := range map[string]string{
		"belay serve relay":           "belay: read $BELAY_MOUNT_POD",
		"belay serve relay --bogus":   "belay: unknown flag: --bogus",
		"belay serve launcher":        "belay: read $BELAY_MOUNT_POD",
		"belay serve launcher rclone": `takes only flags, and got "rclone"`,
		"belay serve secret":          "belay: standard input is not a JSON object",
		"belay serve unmounted":       "belay: open /belay/holder/",
		"belay serve measure /":       `{"bytes":{"total":`,
		"belay serve list /":          "false",
		"belay serve list":            "belay: want one path",
		"/usr/bin/fusermount3 -V":     "Belay's stand-in",
		"belay-holder /mnt":           "belay-holder: ",
		"belay-relay /mnt":            "belay-relay: ",
	} {
		allocated, output := initialized(t, strings.Fields(command)...)
		if !strings.Contains(output, want) {
			t.Errorf("%s printed %q, want %q", command, output, want)
		}
		for _, name := range heavy {
			if _, ran := allocated[name]; ran {
				t.Errorf("%s initializes %s: see the comment of internal/role", command, name)
			}
		}
		total := 0
		for _, bytes := range allocated {
			total += bytes
		}
		if total == 0 || total > 3<<19 {
			t.Errorf("%s allocates %d bytes before it starts, want some, and at most 1.5 MiB", command, total)
		}
	}
}
