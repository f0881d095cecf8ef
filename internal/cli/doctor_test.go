//go:build !nodriver

package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/doctor"
)

// doctorAgainst runs `belay doctor --cluster` against a server that gives its version, and leaves the rest to serve.
func doctorAgainst(t *testing.T, version string, serve http.HandlerFunc, args ...string) (exit int, stdout string) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Method != http.MethodGet {
			t.Errorf("it sent %s %s", r.Method, r.URL)
		}
		if r.URL.Path == "/version" && version != "" {
			fmt.Fprintf(w, `{"gitVersion":%q}`, version)
			return
		}
		serve(w, r)
	}))
	defer server.Close()
	if serve == nil {
		server.Close()
	}
	config := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf(`{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],"clusters":[{"name":"c","cluster":{"server":%q}}]}`, server.URL)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	exit, stdout, _ = executeCaptured(append([]string{"doctor", "--cluster", "--kubeconfig", config}, args...)...)
	return exit, stdout
}

func TestDoctorAndAServerThatGivesNothing(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	hangLater := func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/storageclasses") {
			hang(w, r)
		}
		w.WriteHeader(http.StatusForbidden)
	}
	const unusable = `PROBLEM +api-server +The API server cannot be used.*\n.*-> .*\n\n1 problem,`
	for name, c := range map[string]struct {
		version, timeout string
		serve            http.HandlerFunc
		exit             int
		want             string
	}{
		"down":               {"", "1m", nil, 1, "^" + unusable},
		"hung":               {"", "50ms", hang, 1, "^" + unusable},
		"hung in the middle": {"v1.34.0", "300ms", hangLater, 1, unusable},
		"without storage":    {"v1.34.0", "1m", status(http.StatusInternalServerError), 1, "^" + unusable},
		"a stale login":      {"", "1m", status(http.StatusUnauthorized), 1, "Log in"},
		"too old":            {"v1.29.4-eks-1", "1m", status(http.StatusForbidden), 1, `^PROBLEM +api-server +Kubernetes v1.29.4-eks-1 is too old`},
		"no right at all":    {"v1.30.0", "1m", status(http.StatusForbidden), 0, `^ok +api-server.*\n(unknown .*\n +-> .*\n){12,}\n0 problems, 0 warnings, and \d+ things that could not be seen`},
	} {
		if exit, stdout := doctorAgainst(t, c.version, c.serve, "--timeout", c.timeout); exit != c.exit || !regexp.MustCompile(c.want).MatchString(stdout) {
			t.Errorf("%s: exit status %d, and:\n%s", name, exit, stdout)
		}
	}
}

func TestDoctorRefusesFlagsThatWouldBeIgnored(t *testing.T) {
	for want, args := range map[string][]string{
		"goes with --cluster": {"--context", "production"},
		"does not go with":    {"--cluster", "--state-dir", "state"},
		"text or json":        {"-o", "yaml"},
		"more than 0":         {"--timeout", "0"},
	} {
		if exit, _, stderr := executeCaptured(append([]string{"doctor"}, args...)...); exit != exitUsage || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit status %d, stderr %q", args, exit, stderr)
		}
	}
}

func TestDoctorKeepsANameText(t *testing.T) {
	const name = "/mnt/it's\x1b[2J\nok; $(reboot)"
	var found doctor.Report
	found.Add("check", doctor.One(doctor.Problem, name, "umount "+doctor.Quote(name)))
	var text strings.Builder
	if err := found.WriteText(&text); err != nil || strings.Count(text.String(), "\n") != 4 || !strings.Contains(text.String(), `umount '/mnt/it'\''s\x1b[2J\nok; $(reboot)'`) {
		t.Errorf("wrote %q: %v", text.String(), err)
	}
	found.Add("check", doctor.One(doctor.Problem, "\u009b2J\u202e", ""))
	text.Reset()
	if err := found.WriteJSON(&text); err != nil || !strings.Contains(text.String(), `"\u009b2J\u202e"`) {
		t.Errorf("wrote %q: %v", text.String(), err)
	}
}
