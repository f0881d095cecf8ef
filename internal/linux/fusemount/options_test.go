package fusemount

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestOptionsSurviveBothWaysOfMounting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.SampledFrom([]rune(`a,\"=. `)), 1, 8, -1)
		want := Options{
			Source: text.Draw(t, "source"), Subtype: text.Draw(t, "subtype"), Flags: unix.MS_NOSUID | unix.MS_NODEV,
			AllowOther: rapid.Bool().Draw(t, "other"), DefaultPermissions: rapid.Bool().Draw(t, "permissions"),
			MaxRead: rapid.Uint32().Draw(t, "read"),
			Labels:  rapid.SampledFrom([][]string{nil, {`context="u:r:t:s0:c1,c2"`, "rootcontext=u:r:t"}}).Draw(t, "labels"),
		}
		for _, name := range flagNames() {
			if rapid.Bool().Draw(t, name.set) {
				want.Flags |= name.flag
			}
		}
		byHelper, helperErr := ParseHelperOptions(want.HelperOptions())
		byCall, fd, callErr := ParseCall(want.Call(7, 1000, 1000))
		if diff := cmp.Diff(want, byHelper) + cmp.Diff(want, byCall); diff != "" || fd != 7 {
			t.Fatalf("fd %d, %v:\n%s", fd, errors.Join(helperErr, callErr), diff)
		}
	})
}

func TestAccessNamesWhatAMountCannotChange(t *testing.T) {
	for list, want := range map[string]string{
		"":                                    "rw,nosuid,nodev",
		"ro,rw,suid,dev,noatime,max_read=1":   "rw",
		"ro,allow_other,nonempty,subtype=x":   "ro,nosuid,nodev,allow_other",
		`fsname=a\,allow_other,auto_unmount`:  "rw,nosuid,nodev",
		"noexec,default_permissions,user_id=": "rw,nosuid,nodev,noexec,default_permissions",
	} {
		if options, err := ParseHelperOptions(list); err != nil || options.Access() != want {
			t.Errorf("%q gives %q, %v; want %q", list, options.Access(), err, want)
		}
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	for _, data := range []string{"", "rootmode=40000", "fd=-1", "fd=x", "fd=4294967299", "fd=3,max_read=-1", "fd=3,frobnicate"} {
		if options, _, err := ParseCall(Call{Type: "fuse", Data: data}); err == nil {
			t.Errorf("%q gives %+v", data, options)
		}
	}
}

func FuzzParseCall(f *testing.F) {
	f.Add("fuse.sshfs", "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other")
	f.Add("fuse", `fd=3,context="a,b",fsname=x\`)
	f.Fuzz(func(t *testing.T, fsType, data string) {
		options, fd, err := ParseCall(Call{Type: fsType, Data: data})
		if err != nil {
			return
		}
		again, sameFD, err := ParseCall(options.Call(fd, 0, 0))
		if err == nil && (sameFD != fd || again.AllowOther != options.AllowOther || again.Flags != options.Flags) {
			t.Errorf("%+v comes back as %+v", options, again)
		}
	})
}

func TestCanonicalFollowsLinksAsTheKernelDoes(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.MkdirAll(root+"/a/b", 0o755), os.Symlink("a/b", root+"/near"),
		os.Symlink(root+"/near", root+"/far"), os.Symlink("loop", root+"/loop")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(root + "/a")
	for path, want := range map[string]string{
		"b/": "/a/b", ".": "/a", "../far": "/a/b", root + "/near/missing": "/a/b/missing", "no/such": "/a/no/such",
	} {
		if got, err := Canonical(path); got != root+want {
			t.Errorf("%q gives %q, %v", path, got, err)
		}
	}
	if _, err := Canonical("../loop"); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a loop gives %v", err)
	}
}
