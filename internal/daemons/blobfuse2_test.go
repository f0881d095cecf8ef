package daemons

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBlobfuse2sFolderIsScratchOnlyWhereItWouldRefuse(t *testing.T) {
	const fileCache = "file_cache: {path: /f}\n"
	for _, c := range []struct{ args, config, want string }{
		{"", "", ""},
		{"--tmp-path /a --tmp-path=/b/", "", "/b"},
		{"-o allow_other,--tmp-path=/a", "", "/a"},
		{"--tmp-path=~/$NAME/$web", "", "/h/n/$web"},
		{"--tmp-path=tmp", "", "DIR/tmp"},
		{"", fileCache, "/f"},
		{"--config-file DIR/config.yaml --tmp-path /a", fileCache, "/a"},
		{"--config-file missing.yaml --tmp-path /a", "", ""},
		{"--secure-config --tmp-path /a", fileCache, ""},
		{"--tmp-path /a", "{", ""},
		{"--tmp-path /a", "file_cache: {allow-non-empty-temp: true}", ""},
		{"--tmp-path /a --empty-dir-check", "file_cache: {allow-non-empty-temp: true}", "/a"},
		{"--empty-dir-check=false", fileCache, ""},
		{"--cleanup-on-start", fileCache, ""},
		{"", "file_cache: {path: /f, cleanup-on-start: true}", ""},
		{"", fileCache + "components: [libfuse, azstorage]", ""},
		{"--streaming", fileCache, ""},
		{"--block-cache", fileCache, ""},
		{"--block-cache --block-cache-path /b", fileCache + "components: [libfuse, file_cache, azstorage]", "/b"},
		{"", fileCache + "components: [libfuse, block_cache]\nblock_cache: {path: /b}", "/b"},
		{"--preload", fileCache, "/f"},
		{"", fileCache + "components: [libfuse, xload]\nxload: {path: /x}", "/x"},
	} {
		dir := t.TempDir()
		if c.config != "" {
			put(t, c.config, dir, "config.yaml")
		}
		run := invocation{args: strings.Fields("blobfuse2 mount /m " + strings.ReplaceAll(c.args, "DIR", dir)), env: []string{"HOME=/h", "NAME=n"}, dir: dir}
		if got := run.blobfuse2Scratch(); got != strings.ReplaceAll(c.want, "DIR", dir) {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

// The settings may be misread, or the file changed since blobfuse2 read it.
func TestBlobfuse2sFolderIsLeftAloneIfItHasOlderFiles(t *testing.T) {
	fresh, used := t.TempDir(), t.TempDir()
	put(t, "", used, "sub/older")
	time.Sleep(100 * time.Millisecond) // Times are coarse.
	for given, want := range map[string][]string{link(t, fresh, t.TempDir()+"/link"): {fresh}, used: nil, fresh + "/missing": nil} {
		daemon := exec.CommandContext(t.Context(), "sh", "-c", "echo; read line", "--tmp-path", given)
		input, _ := daemon.StdinPipe()
		output, _ := daemon.StdoutPipe()
		if err := daemon.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = output.Read(make([]byte, 1))
		newer := put(t, "", fresh, "newer")
		q, err := Identify("", "blobfuse2", nil).FindQueue(daemon.Process.Pid, "blobfuse2")
		if err != nil || !slices.Equal(q.BeforeRestart.EmptyFolders, want) {
			t.Errorf("%s gives %+v: %v", given, q, err)
		}
		_, _, _ = input.Close(), daemon.Wait(), os.Remove(newer)
	}
}
