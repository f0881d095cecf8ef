package guarantees

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"

	"github.com/belay-storage/belay/test/harness"
)

// posixHelper runs one case of posixtest in a folder. It is a process of its own
// because a case may rightly fail, on a plain mount too.
func posixHelper() harness.Helper {
	return harness.Helper{Name: "posixtest", Run: func(args []string) error {
		name, dir := args[0], args[1]
		os.Args = []string{os.Args[0], "-test.v"}
		test := testing.InternalTest{Name: name, F: func(t *testing.T) { posixtest.All[name](t, dir) }}
		testing.Main(regexp.MatchString, []testing.InternalTest{test}, nil, nil)
		return nil
	}}
}

// posixVerdict returns PASS, FAIL or SKIP, and the output of the case.
func (s scene) posixVerdict(name string) (verdict, output string) {
	s.t.Helper()
	s.must(os.Mkdir(s.Path(name), 0o755))
	result, err := harness.Run(harness.Command{Argv: posixHelper().Argv(name, s.Path(name))})
	match := regexp.MustCompile(`(?m)^--- (\w+): `).FindStringSubmatch(result.Stdout)
	if match == nil {
		s.t.Fatalf("%s gave no verdict: %v\n%s", name, err, result.Stdout)
	}
	return match[1], fmt.Sprintf("%.1500s", result.Stdout)
}

// Belay renames an unlinked open file aside and answers for it, so a case about such
// files may pass where the plain daemon fails it. Nothing else may differ.
func TestPosixSuiteGivesThePlainMountsResults(t *testing.T) {
	aboutUnlinkedFiles := []string{"FstatDeleted", "NlinkZero"}
	for _, daemon := range append(usualDaemons(), harness.Gocryptfs(), harness.Mergerfs()) {
		t.Run(daemon.Name, func(t *testing.T) {
			plain, s := newScene(t, daemon, nil, harness.Options{Plain: true}), kept(t, daemon, nil)
			s.crash()
			tally := map[string]int{}
			for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
				want, plainOutput := plain.posixVerdict(name)
				got, keptOutput := s.posixVerdict(name)
				tally[got]++
				switch {
				case got == want:
				case name == "OpenSymlinkRace" && strings.Contains(plainOutput+keptOutput, "opener: Open: stale"):
					// An open that loses the race twice gets ESTALE from the kernel, on either mount.
					t.Logf("%s has no verdict this time", name)
				case got == "PASS" && slices.Contains(aboutUnlinkedFiles, name):
					t.Logf("%s passes only on the kept mount", name)
				default:
					t.Errorf("%s differs\nplain: %s\nkept: %s", name, plainOutput, keptOutput)
				}
			}
			t.Logf("kept: %v", tally)
			if tally["PASS"] < len(posixtest.All)/2 {
				t.Errorf("too few cases pass for the comparison to mean much: %v", tally)
			}
		})
	}
}
