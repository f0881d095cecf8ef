//go:build linux && !nodriver

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWrapPrintsNothingUnlessSomePluginIsWrapped(t *testing.T) {
	const plugin = "../wrap/testdata/driver.yaml"
	text, _ := os.ReadFile(plugin) // The first case would fail.
	refused := filepath.Join(t.TempDir(), "refused.yaml")
	weak := strings.Replace(string(text), "privileged: true", "privileged: false", 1)
	if err := os.WriteFile(refused, []byte(weak), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args           []string
		exit           int
		stdout, stderr string
	}{
		{[]string{"wrap", "-f", plugin, "--image", "mine:1"}, 0, "image: mine:1", ""},
		{[]string{"wrap", "-f", plugin, "-f", refused}, 0, "---\n" + weak, "not privileged"},
		{[]string{"wrap", "-f", refused}, exitFailure, "", "not privileged"},
		{[]string{"wrap", "-f", os.DevNull}, exitFailure, "", "no DaemonSet"},
		{[]string{"wrap", "-f", plugin, "-f", refused + ".gone"}, exitFailure, "", "no such file"},
		{[]string{"unwrap", "-f", plugin}, 0, string(text), "no wrapped DaemonSet"},
		{[]string{"wrap", "-f", plugin, "ds/a"}, exitUsage, "", "not both"},
		{[]string{"wrap", "-f", plugin, "--state-dir", "here"}, exitUsage, "", "absolute"},
		{[]string{"unwrap", "deployment/a"}, exitUsage, "", "want one DaemonSet"},
		{[]string{"wrap", "daemonset", "a", "--kubeconfig", os.DevNull}, exitFailure, "", "no cluster"},
	} {
		exit, stdout, stderr := executeCaptured(c.args...)
		if exit != c.exit || !strings.Contains(stdout, c.stdout) || (exit != 0 && stdout != "") || !strings.Contains(stderr, c.stderr) {
			t.Errorf("%q: exit status %d, stdout %q, stderr %q", c.args, exit, stdout, stderr)
		}
	}
}

func TestTheDefaultImageIsTheCharts(t *testing.T) {
	const pseudo = "v0.1.1-0.20260101000000-0123456789ab"
	for given, want := range map[[2]string]string{
		{"devel"}: "belay:lab", {pseudo}: "belay:lab", {"v1.2.0+dirty"}: "belay:lab", {"v1.2.0"}: "belay:1.2.0", {"v1.2.0-rc.1"}: "belay:1.2.0-rc.1",
		{"v1.2.0+dirty", "own/belay"}: "own/belay:1.2.0_dirty",
	} {
		if got := buildVersion(given[0]).image(given[1]); got != want {
			t.Errorf("%q gives %s", given, got)
		}
	}
}
