package daemons

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/relay"
)

func TestIdentify(t *testing.T) {
	for _, c := range []struct {
		subtype, program string
		want             Kind
	}{
		{"rclone", "sshfs", Rclone}, {"", "bindfs", "bindfs"}, {"photos", "sshfs", "sshfs"}, {"", "belay", Unknown}, {"", "", Unknown},
		{"ext4", "fuse2fs", Fuse2fs},
	} {
		if got := Identify(c.subtype, c.program, nil).Kind; got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
	if traits := (Daemon{}).RelayTraits(); traits != (relay.Traits{}) {
		t.Errorf("an unknown daemon is trusted with %+v", traits)
	}
}

func TestRcloneRecordsAreFoundAsRcloneFindsThem(t *testing.T) {
	for _, c := range []struct{ args, env, want string }{
		{"mount r: m", "HOME=/h", ""},
		{"--vfs-cache-mode off", "RCLONE_VFS_CACHE_MODE=full", ""},
		{"--vfs-cache-mode", "", ""},
		{"--vfs-cache-mode=writes", "HOME=/h", "/h/.cache/rclone/vfsMeta"},
		{"", "RCLONE_VFS_CACHE_MODE=full HOME=/h XDG_CACHE_HOME=/x", "/x/rclone/vfsMeta"},
		{"--vfs-cache-mode full", "", "/tmp/rclone/vfsMeta"},
		{"--vfs-cache-mode full", "RCLONE_CACHE_DIR=/e", "/e/vfsMeta"},
		{"--cache-dir /a --vfs-cache-mode full --cache-dir=b", "RCLONE_CACHE_DIR=/e", "/cwd/b/vfsMeta"},
	} {
		if got := (invocation{args: strings.Fields(c.args), env: strings.Fields(c.env), dir: "/cwd"}).rcloneRecords(); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestPendingListsThisMountsUploadsAndAllWhenInDoubt(t *testing.T) {
	records := t.TempDir()
	for path, text := range map[string]string{
		"s3/bucket/dirty": `{"Dirty": true}`, "s3/bucket/clean": `{"Dirty": false}`, "s3/bucket/sub/torn": `{"Dir`,
		"local/data/file": `{"Dirty": true}`, ":sftp/a:b/file": `{"Dirty": true}`,
	} {
		path = filepath.Join(records, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	all := []string{":sftp/a:b/file", "local/data/file", "s3/bucket/dirty", "s3/bucket/sub/torn"}
	for source, want := range map[string][]string{
		"s3:bucket": {"dirty", "sub/torn"}, "s3:": {"bucket/dirty", "bucket/sub/torn"}, "/data": {"file"}, ":sftp:/a:b": {"file"},
		"my label": all, "other:bucket": all, "s3:../..": all, "": all,
	} {
		if got, err := (Queue{Folder: narrow(records, source)}).Pending(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %q, %v; want %q", source, got, err, want)
		}
	}
	if got, err := (Queue{Folder: records + "/missing"}).Pending(); err != nil || got != nil {
		t.Errorf("a missing cache gives %q, %v", got, err)
	}
}
