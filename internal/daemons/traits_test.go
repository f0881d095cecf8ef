package daemons

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/formats"
)

// declare parses traits that lack their version.
func declare(t *testing.T, text string) *Traits {
	t.Helper()
	traits, err := ParseTraits([]byte("version: 1\n" + text))
	if err != nil {
		t.Fatal(err)
	}
	return traits
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one with %q", err, words)
	}
}

func TestTraitsOfVersion1OpenWhole(t *testing.T) {
	stored := formats.Whole(t, "traits-v1.json", formats.Plain[*Traits])
	file := string(formats.Sample(t, "traits-v1.yaml"))
	tabbed, _ := json.MarshalIndent(stored, "", "\t")
	for _, text := range []string{file, "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n"), "---\n" + file, string(formats.Sample(t, "traits-v1.json")), "\uFEFF" + string(tabbed)} {
		if got, err := ParseTraits([]byte(text)); err != nil || !cmp.Equal(got, stored) {
			t.Errorf("%q gives %+v: %v", text, got, err)
		}
	}
	if again, err := stored.YAML(); err != nil || string(again) != file {
		t.Errorf("the file is written as %s: %v", again, err)
	}
	queue, err := Identify("", "myfs", stored).FindQueue(0, "")
	if want := formats.Whole(t, "queue-with-traits-v1.json", formats.Plain[Queue]); err != nil || !cmp.Equal(queue, want) {
		t.Errorf("the queue is %+v: %v", queue, err)
	}
	_, err = formats.Plain[Traits]([]byte(`{"version":2}`))
	wantError(t, err, "version 2")
}

func wrongTraits() map[string]string {
	const v = "version: 1\n"
	cases := map[string]string{
		"":                                     "empty",
		"# nothing\n":                          "empty",
		"durable: fsync":                       "no version",
		"later: 1\nversion: 2":                 "version 2",
		"version: one":                         "line 1: version must be a plain whole number",
		"[version]":                            "keys and their values",
		"{":                                    "neither YAML nor JSON",
		`{"version":1,"version":1}`:            "version is repeated",
		v + "---\ndurable: fsync":              "after its first document",
		v + strings.Repeat("#", maxTraitsSize): "larger than 16 KiB",
		v + "Durable: fsync":                   `line 2: the key "Durable" is unknown: the file takes beforeRestart, blockSize`,
		v + "beforeRestart: {empty: [/a/b]}":   "beforeRestart takes command, emptyFolders",
		v + "<<: {durable: fsync}":             "unknown",
		v + "durable: exit\ndurable: fsync":    "line 3: durable is repeated from line 2",
		v + "durable: close":                   `durable is "close", and must be at-once, fsync, last-close or exit`,
		v + "durable:":                         "durable must be at-once",
		v + "soleClient: yes":                  "true or false",
		v + `soleClient: "true"`:               "true or false",
		v + "soleClient: &true false\nstableInodes: *true":               "true or false",
		v + "durable: fsync\nblockSize: 04096":                           "whole number",
		v + "durable: fsync\nblockSize: 4294971392":                      "whole number",
		v + "durable: fsync\nblockSize: 4000":                            "power of two",
		v + "durable: fsync\nblockSize: 512\nstoresWholeFiles: true":     "contradict",
		v + "blockSize: 4096":                                            `needs "durable: fsync"`,
		v + "durable: at-once\nstoresWholeFiles: true":                   `needs "durable: fsync"`,
		v + "quickExit: true":                                            "must not be hurried",
		v + "quickExit: true\ndurable: exit":                             "must not be hurried",
		v + "beforeRestart: {command: rm x}":                             "command must be a list",
		v + "beforeRestart: {command: [ls, {}]}":                         "in quotes",
		v + `beforeRestart: {command: [""]}`:                             "begin with a program",
		v + `beforeRestart: {command: [ls, "\0"]}`:                       "NUL",
		v + "uploadFolders: [out]":                                       "not an absolute path",
		v + "uploadFolders: [/a/b]\nbeforeRestart: {emptyFolders: [/a]}": "would delete what is not uploaded",
		v + "uploadFolders: [/a]\nbeforeRestart: {emptyFolders: [/a/b]}": "would delete what is not uploaded",
	}
	for words, folders := range map[string][]string{
		"not an absolute path": {"", ".", "tmp", "~/tmp", "$CACHE/tmp"},
		"not a plain path":     {"//", "/a/..", "/a/b/", "/a/../etc"},
		"folder of its own":    {"/", "/tmp", "/home/me", "/root", "/etc/ssl", "/dev/mapper", "/dev/shm", "/var/lib", "/var/lib/belay/x", "/home/me/.local/state"},
	} {
		for _, folder := range folders {
			cases[v+`beforeRestart: {emptyFolders: ["`+folder+`"]}`] = words
		}
	}
	return cases
}

func TestWrongTraitsAreRefusedWithTheirCause(t *testing.T) {
	for text, words := range wrongTraits() {
		if _, err := ParseTraits([]byte(text)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%.80q gives %v, want %q", text, err, words)
		}
	}
	declare(t, "beforeRestart: {emptyFolders: [/cache, /tmp/myfs, /dev/shm/myfs, /home/me/.cache/myfs, /library], command: [sleep, 1]}")
	_, err := ReadTraits("/dev/zero")
	wantError(t, err, "larger")
}

func FuzzParseTraits(f *testing.F) {
	for text := range wrongTraits() {
		f.Add([]byte(text[:min(len(text), 200)]))
	}
	for _, name := range []string{"traits-v1.yaml", "traits-v1.json"} {
		text, _ := os.ReadFile("testdata/" + name)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		traits, err := ParseTraits(text)
		if err != nil {
			return
		}
		written, err := traits.YAML()
		if again, againErr := ParseTraits(written); err != nil || len(written) <= maxTraitsSize && !cmp.Equal(traits, again) {
			t.Fatalf("%+v is written as %q, and read as %+v: %v, %v", traits, written, again, err, againErr)
		}
		for kind := range known() {
			if err := Identify(string(kind), "", traits).Traits().Check(); err != nil {
				t.Fatalf("%q gives %s traits that cannot be saved: %v", text, kind, err)
			}
		}
	})
}

func TestBuiltInTraitsAreOnesThatAUserCouldDeclare(t *testing.T) {
	for kind := range known() {
		builtIn := Identify(string(kind), "", nil)
		text, _ := builtIn.Traits().YAML()
		saved, err := ParseTraits(text)
		if err != nil {
			t.Fatalf("%s: %v", kind, err)
		}
		for _, d := range []Daemon{Identify("", "renamed", saved), Identify(string(kind), "", saved)} {
			if d.Traits().forRelay() != builtIn.Traits().forRelay() || d.QuickExit() != builtIn.QuickExit() || d.Refusal(Queue{}, nil) != nil {
				t.Errorf("%s's saved traits give %+v", kind, d.Traits())
			}
		}
	}
}

func TestDurabilityNeverTakesThePatientUnmountAway(t *testing.T) {
	for _, durable := range []Durability{AtOnce, AtFsync, AtLastClose, AtExit} {
		for _, program := range []string{"myfs", "cryfs", "blobfuse2"} {
			if Identify("", program, &Traits{Durable: durable}).QuickExit() {
				t.Errorf("%s is hurried because it is declared durable at %s", program, durable)
			}
		}
	}
	// A new row is hurried only if it says so, and is added here.
	hurried := []Kind{"bindfs", Dummyfs, "gocryptfs", "mergerfs", Rclone, "s3fs", "sshfs"}
	for kind := range known() {
		if got := (Daemon{Kind: kind}).QuickExit(); got != slices.Contains(hurried, kind) {
			t.Errorf("%s has QuickExit %v", kind, got)
		}
	}
}

func TestDeclaredTraitsAreLaidOverBuiltInOnes(t *testing.T) {
	for _, c := range []struct {
		program, declared string
		want              relay.Traits
		quick             bool
	}{
		{"blobfuse2", "", relay.Traits{}, false},
		{"myfs", "durable: at-once\nquickExit: true", relay.Traits{Durability: relay.DurableAtOnce}, true},
		{"myfs", "durable: fsync", relay.Traits{Durability: relay.DurableAtFsync}, false},
		{"myfs", "soleClient: true", relay.Traits{SoleClient: true}, false},
		{"rclone", "stableInodes: true", relay.Traits{Durability: relay.DurableAtLastClose, ForgetsEmptyFolders: true, StableInodes: true}, true},
		{"sshfs", "quickExit: false", relay.Traits{Durability: relay.DurableAtFsync, SyncsBesideWrites: true, Disconnects: true}, false},
		{"gocryptfs", "durable: fsync\nstableInodes: false", relay.Traits{Durability: relay.DurableAtFsync, SyncsBesideWrites: true, BlockSize: 4096}, true},
		{"gocryptfs", "durable: exit", relay.Traits{SyncsBesideWrites: true, StableInodes: true}, false},
		{"s3fs", "durable: last-close", relay.Traits{Durability: relay.DurableAtLastClose, SyncsBesideWrites: true}, true},
		{"s3fs", "durable: fsync\nblockSize: 512", relay.Traits{Durability: relay.DurableAtFsync, SyncsBesideWrites: true, BlockSize: 512}, true},
	} {
		if d := Identify("", c.program, declare(t, c.declared)); d.RelayTraits() != c.want || d.QuickExit() != c.quick {
			t.Errorf("%s with %q has %+v, and QuickExit %v", c.program, c.declared, d.RelayTraits(), d.QuickExit())
		}
	}
}

func TestDeclarationThatWouldDefeatMendingIsRefused(t *testing.T) {
	for _, program := range []string{"rclone", "fuse2fs"} {
		wantError(t, Identify("", program, declare(t, "durable: fsync")).Refusal(Queue{}, nil), "Belay mends "+program)
	}
}

func TestRcloneWithoutSightStaysInTheForeground(t *testing.T) {
	for given, want := range map[string]string{
		"/bin/rclone mount --daemon r: {} --daemon-timeout 1m": "/bin/rclone mount r: {} --daemon-timeout 1m",
		"env A=b rclone mount --daemon=true -- --daemon {}":    "env A=b rclone mount -- --daemon {}",
		"myfs --daemon rclone":                                 "myfs --daemon rclone",
		"env A=b":                                              "env A=b",
		"":                                                     "",
	} {
		args := strings.Fields(given)
		if got := strings.Join(WithoutSight(args), " "); got != want || strings.Join(args, " ") != given {
			t.Errorf("%q gives %q, and is now %q", given, got, args)
		}
	}
}
