// Package soak_test tests the scripts that drive `make soak`, with stages of its own.
package soak_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// driver returns a copy of hack/soak.sh that has the given stages, and the folder in which they run.
func driver(t *testing.T, stages string, args ...string) (cmd *exec.Cmd, dir string) {
	t.Helper()
	script, err := os.ReadFile("../../hack/soak.sh")
	harness.Check(t, err)
	dir = t.TempDir()
	harness.Check(t, harness.Tree{"hack/soak.sh": script, "hack/soak/stages.sh": []byte("prepare() { :; }\n" + stages)}.Write(dir))
	return exec.CommandContext(t.Context(), "bash", append([]string{filepath.Join(dir, "hack/soak.sh")}, args...)...), dir
}

func want(t *testing.T, cmd *exec.Cmd, status int, lines ...string) {
	t.Helper()
	output, _ := cmd.CombinedOutput() // The status is checked.
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Errorf("the status is %d, want %d:\n%s", got, status, output)
	}
	for _, line := range lines {
		if !regexp.MustCompile("(?m)^" + line + "$").Match(output) {
			t.Errorf("no line matches %q:\n%s", line, output)
		}
	}
}

const mixed = `
half() { false; echo "a failed command must end its stage"; }
stage bad waits half
stage skips waits echo '    --- SKIP: TestOne/part (0.00s)'
stage empty waits echo 'ok  	package	0.1s [no tests to run]'
stage good waits true
`

func TestEveryStageRunsAndASkipIsAFailure(t *testing.T) {
	cmd, _ := driver(t, mixed)
	want(t, cmd, 1, `bad +[0-9:]+ +FAILED`, `skips .* FAILED: a test was skipped`, `empty .* FAILED: a test was skipped`, `good +[0-9:]+ +passed`)
}

func TestStagesCanBeChosen(t *testing.T) {
	cmd, _ := driver(t, mixed, "good")
	want(t, cmd, 0, `good .* passed`, `1 of 4 stages were chosen.*`)
	cmd, _ = driver(t, mixed, "goods")
	want(t, cmd, 2, `soak.sh: there is no stage 'goods', only: bad skips empty good`)
}

func TestTwoLabsRunBesideTwoStagesThatCompute(t *testing.T) {
	cmd, _ := driver(t, `
meet() { touch "$1"; timeout 60 sh -c 'until [ -e a -a -e b -a -e c -a -e d ]; do sleep 0.05; done'; touch ended; }
stage a waits meet a
stage b waits meet b
stage third waits test -e ended
stage c computes meet c
stage d computes meet d
stage last computes test -e ended
`)
	want(t, cmd, 0, `third .* passed`, `last .* passed`)
}

func TestAStageThatHurriesWaitsForTheLabs(t *testing.T) {
	cmd, _ := driver(t, `
stage lab waits sh -c 'sleep 0.5; touch ended'
stage storm hurries test -e ended
`)
	want(t, cmd, 0, `storm .* passed`)
}

func TestALabWaitsForAStageThatHurries(t *testing.T) {
	cmd, _ := driver(t, `
stage storm hurries sh -c 'sleep 0.5; touch ended'
stage lab waits test -e ended
`)
	want(t, cmd, 0, `lab .* passed`)
}

func TestAnInterruptedStageCleansUp(t *testing.T) {
	cmd, dir := driver(t, `stage lab waits sh -c 'trap "sleep 0.3; touch down; exit" INT; touch up; for i in $(seq 600); do sleep 0.1; done'`)
	var output strings.Builder
	cmd.Stdout = &output
	harness.Check(t, cmd.Start())
	harness.Eventually(t, func() error { _, err := os.Stat(filepath.Join(dir, "up")); return err })
	harness.Check(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err == nil || !strings.Contains(output.String(), "not finished") {
		t.Errorf("the soak ends with %v:\n%s", err, &output)
	}
	_, err := os.Stat(filepath.Join(dir, "down"))
	harness.Check(t, err)
}

func TestOnlyTestsThatDoMoreInTheSoakAreChosen(t *testing.T) {
	const plain = "func TestPlain(t *testing.T) {\n}\n"
	for source, pattern := range map[string]string{
		"": "",
		"func TestA(t *testing.T) {\n\tharness.SoakOnly(t)\n}\nfunc TestB(t *testing.T) {\n\t_ = harness.Size(t)\n}\n": "^(TestA|TestB)$",
		"func kills(t *testing.T) int { return harness.Size(t).Kills }\n":                                              ".",
		"var long = harness.Soak()\n":                         ".",
		"func TestMain(m *testing.M) { suite.SoakMain(m) }\n": ".",
	} {
		dir := t.TempDir()
		err := harness.WriteFile(filepath.Join(dir, "a_test.go"), []byte(plain+source))
		output, runErr := exec.CommandContext(t.Context(), "../../hack/soak/select.sh", dir).Output()
		harness.Check(t, errors.Join(err, runErr))
		if got := strings.TrimSpace(string(output)); got != pattern {
			t.Errorf("the pattern for %q is %q, want %q", source, got, pattern)
		}
	}
}
