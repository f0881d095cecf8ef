package fstab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestALineIsRead(t *testing.T) {
	for args, want := range map[string]Mount{
		"me@host:/a#b /mnt -s -n -v -o rw,nofail,_netdev,reconnect,belay.give-up=5m -t belay.sshfs": {
			Source: "me@host:/a#b", Target: "/mnt", Daemon: "sshfs", Store: "me@host:/a#b",
			Options: Options{Daemon: []string{"rw", "reconnect"}, Belay: []Flag{{"give-up", "5m", true}}, Recorded: []string{"_netdev"}},
		},
		"sshfs#host:/a#b /mnt -f": {Source: "sshfs#host:/a#b", Target: "/mnt", Daemon: "sshfs", Store: "host:/a#b", Fake: true},
		"/opt/fs# /mnt -o defaults,user,noauto,x-systemd.automount,X-mount.mkdir,comment=a,helper=belay": {
			Source: "/opt/fs#", Target: "/mnt", Daemon: "/opt/fs",
		},
		`a /mnt -t belay.b -o context="c1,c2",,x=1\,belay.y,user=me -o belay.state-dir="/a,b",belay.z`: {
			Source: "a", Target: "/mnt", Daemon: "b", Store: "a",
			Options: Options{
				Daemon: []string{`context="c1,c2"`, `x=1\,belay.y`, "user=me"},
				Belay:  []Flag{{"state-dir", "/a,b", true}, {Name: "z"}},
			},
		},
	} {
		got, err := ParseMount(strings.Fields(args))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", args, err, diff)
		}
	}
}

func TestWhatCannotBeDoneAsAskedIsRefused(t *testing.T) {
	for args, want := range map[string]string{
		"a":                                  "want SOURCE",
		"a mnt -t belay.b":                   "want SOURCE",
		"a /mnt":                             "names no daemon",
		"#a /mnt":                            "names no daemon",
		"a /mnt -t belay.":                   "names no daemon",
		"a /mnt -t fuse.b":                   "names no daemon",
		"belay#belay#a /mnt":                 "names no daemon",
		"-a /mnt -t belay.b":                 "flag",
		"b#a /mnt -N /proc/1/fd/3":           "namespace",
		"b#a /mnt more":                      "too many",
		"b#a /mnt -Z":                        "-Z",
		"b#a /mnt -o ro,remount":             "belay upgrade",
		"b#a /mnt -o setuid=me":              "as root",
		"b#a /mnt -o drop_privileges":        "as root",
		`b#a /mnt -o pass="secret,setuid=me`: "quote",
		`b#a /mnt -o pass=secret\`:           "backslash",
	} {
		_, err := ParseMount(strings.Fields(args))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v, want %q", args, err, want)
		}
	}
}

func TestTheDaemonsOwnHelperComesFirst(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	line := Mount{Daemon: "fs", Store: "store", Options: Options{Daemon: []string{"a", "b=c"}}}
	if argv, err := line.Command("{}"); err == nil {
		t.Fatalf("nothing is installed, and the command is %q", argv)
	}
	for _, name := range []string{"fs", "mount.fs", "mount.fuse.fs"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
		if argv, err := line.Command("{}"); !slices.Equal(argv, []string{name, "store", "{}", "-o", "a,b=c"}) {
			t.Errorf("with %s the command is %q, %v", name, argv, err)
		}
	}
}

func FuzzParseOptions(f *testing.F) {
	for _, seed := range []string{"rw,nofail,_netdev", `a="b,c",belay.d="e\"",f=g\,h`, `,,x-a,setuid=b`, `"`, `\`, "belay.,belay.="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		options, err := ParseOptions(list)
		if err != nil {
			return
		}
		// The daemon gets the same words again from the list that it is given, and none of them is another's.
		again, err := ParseOptions(strings.Join(options.Daemon, ","))
		if diff := cmp.Diff(Options{Daemon: options.Daemon}, again); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
		rest := list
		for _, word := range options.Daemon {
			var found bool
			if _, rest, found = strings.Cut(rest, word); !found {
				t.Fatalf("%q was not written so, or not in that place", word)
			}
		}
		// No list swallows an option that follows it.
		if _, err := ParseOptions(list + ",setuid=me"); err == nil {
			t.Fatal("setuid is overlooked")
		}
	})
}
