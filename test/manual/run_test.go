package manual_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

const (
	cuesFile     = "test/manual/testdata/cues.yaml"
	pagePatience = 30 * time.Minute
)

type cues struct {
	// ForeignFlags are those that the manual names and that are not belay's, by program.
	ForeignFlags map[string][]string `json:"foreignFlags"`
	// NotRun has each page and the start of each command that is not run, with the reason.
	NotRun map[string]string `json:"notRun"`
	Pages  map[string]scene  `json:"pages"`
}

// scene is what a page takes for granted. Its scripts may call the functions of stage.sh.
type scene struct {
	Start string `json:"start"`
	// Words are the page's placeholders, and what stands for each.
	Words map[string]string `json:"words"`
	Cues  []cue             `json:"cues"`
}

// cue is for each command that has the text At.
type cue struct {
	At     string `json:"at"`
	Before string `json:"before"`
	// Append goes after the command's last word, as & or the answer to a question.
	Append string `json:"append"`
	Status int    `json:"status"`
	// Prints is an extended regular expression for a line of the output.
	Prints string `json:"prints"`
	After  string `json:"after"`
}

func loadCues(t *testing.T) (c cues) {
	t.Helper()
	harness.Check(t, yaml.UnmarshalStrict([]byte(read(t, cuesFile)), &c))
	return c
}

func (p passage) begins(start string) bool {
	return p.page == start || strings.HasPrefix(p.text, start)
}

func (c cues) excuse(command passage) string {
	for start, reason := range c.NotRun {
		if command.begins(start) {
			return reason
		}
	}
	return ""
}

func TestEachCueIsForACommand(t *testing.T) {
	c := loadCues(t)
	for _, p := range pages(t) {
		for _, cue := range c.Pages[p.path].Cues {
			if !slices.ContainsFunc(p.commands, func(command passage) bool { return strings.Contains(command.text, cue.At) }) {
				t.Errorf("%s has a cue for %q, which is not in %s", cuesFile, cue.At, p.path)
			}
		}
		delete(c.Pages, p.path)
	}
	for path := range c.Pages {
		t.Errorf("%s has cues for %s, which is no page", cuesFile, path)
	}
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

var trailingComment = regexp.MustCompile(`\s+# [^'"\n]*$|\s\s+# .*$`)

// script returns what runs a page's commands in one shell, and how many those are.
func (c cues) script(t *testing.T, p page) (text string, count int) {
	var b strings.Builder
	s := c.Pages[p.path]
	aside := func(script string) {
		if script != "" {
			fmt.Fprintf(&b, "(\nset -e\n%s\n)\njudge_cue $? %s\n", script, quote(script))
		}
	}
	b.WriteString("source test/manual/testdata/stage.sh\n")
	aside(s.Start)
	for _, command := range p.commands {
		if reason := c.excuse(command); reason != "" {
			t.Logf("not run, because %s: %v", reason, command)
			continue
		}
		var own cue
		if i := slices.IndexFunc(s.Cues, func(c cue) bool { return strings.Contains(command.text, c.At) }); i >= 0 {
			own = s.Cues[i]
		}
		line := trailingComment.ReplaceAllString(command.text, "")
		for word, value := range s.Words {
			line = strings.ReplaceAll(line, word, value)
		}
		aside(own.Before)
		fmt.Fprintf(&b, "announce %s\n{ %s\n} &>\"$OUTPUT\"\njudge $? %d %s\n",
			quote(command.String()), strings.TrimSpace(line+" "+own.Append), own.Status, quote(own.Prints))
		aside(own.After)
		count++
	}
	b.WriteString("conclude\n")
	return b.String(), count
}

func TestEachCommandRuns(t *testing.T) {
	harness.SoakOnly(t)
	if lack := lab.Missing(); lack != "" {
		harness.Skip(t, "needs "+lack)
	}
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	// The pages take their lab down, so it must not be one that runs already.
	dir := os.Getenv("LAB_DIR")
	if entries, _ := os.ReadDir(dir); dir == "" || len(entries) > 0 {
		dir = suite.Must(os.MkdirTemp("/var/tmp", "belay-lab-"))(t)
	}
	t.Setenv("LAB_DIR", dir)
	t.Cleanup(func() {
		shell(context.Background(), t, "bash", "-ec", `LAB_DIR=$LAB_DIR-peer hack/lab.sh down; hack/lab.sh down; rmdir "$LAB_DIR" 2>/dev/null || true`)
	})
	// A page has no network, so whatever downloads comes first.
	if !shell(ctx, t, "bash", "-ec", "hack/lab.sh deps; source hack/lab/build.sh; IMAGE=belay:lab build; make lab-images DAEMONS='rclone sshfs s3fs'") {
		return
	}
	c := loadCues(t)
	for _, p := range pages(t) {
		if len(p.commands) > 0 && ctx.Err() == nil {
			t.Run(filepath.Base(p.path), func(t *testing.T) {
				script, count := c.script(t, p)
				if count > 0 {
					t.Setenv("SCRATCH", suite.Must(os.MkdirTemp("/var/tmp", "belay-page-"))(t))
					defer os.Remove(os.Getenv("SCRATCH"))
					shell(ctx, t, "unshare", "--mount", "--net", "bash", "-c", script)
				}
			})
		}
	}
	harness.Check(t, ctx.Err())
}

// shell runs a command in the clone's top folder, logs its output, and says whether it succeeded.
func shell(ctx context.Context, t *testing.T, command ...string) bool {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	// A pipe would stay open for as long as the lab that a page has started.
	log := suite.Must(os.CreateTemp("", "belay-page-"))(t)
	defer os.Remove(log.Name())
	defer log.Close()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = root, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	err := cmd.Run()
	output, readErr := os.ReadFile(log.Name())
	if len(output) > 0 {
		t.Logf("%s", output)
	}
	if err = cmp.Or(err, readErr); err != nil {
		t.Error(err)
	}
	return err == nil
}
