package daemons

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestWriteBackIsReadAsRcloneReadsIt(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"60": time.Minute, "0": 0, "1.5": 1500 * time.Millisecond, "-2": -2 * time.Second, "1e3": 1000 * time.Second,
		"100ms": 100 * time.Millisecond, "1h30m": 90 * time.Minute, "1m": time.Minute, "off": math.MaxInt64,
		"1d": day, "0.5d": day / 2, "2w": 14 * day, "1M": 30 * day, "1y": 365 * day,
		"": rcloneWriteBack, "1d2h": rcloneWriteBack, "OFF": rcloneWriteBack, "d": rcloneWriteBack,
	} {
		run := invocation{args: []string{"rclone", "--vfs-cache-mode=full", "--vfs-write-back", text}}
		if got := run.rcloneQueue(""); got.Delay != want || got.Linger() <= 0 {
			t.Errorf("%q gives %+v, want %v", text, got, want)
		}
	}
	now := time.Date(2024, 3, 2, 0, 0, 0, 0, time.FixedZone("east", 3600))
	for text, want := range map[string]time.Duration{
		"2024-03-01": day, "2024-03-01 23:00:00": time.Hour, "2024-03-01T23:59:00": time.Minute, "2024-03-01T22:00:00Z": time.Hour,
	} {
		if got, valid := parseRcloneDuration(text, now); !valid || got != want {
			t.Errorf("%q gives %v, want %v", text, got, want)
		}
	}
}

func FuzzParseRcloneDuration(f *testing.F) {
	for _, seed := range []string{"60", "1d", "1h2m", "off", "2024-03-01", "0x1p-2w", "Infy", "1e400"} {
		f.Add(seed)
	}
	now := time.Unix(1.7e9, 0)
	f.Fuzz(func(t *testing.T, text string) {
		got, valid := parseRcloneDuration(text, now)
		if want, err := time.ParseDuration(text); err == nil && (!valid || got != want) {
			t.Fatalf("%q gives %v, and Go reads %v", text, got, want)
		}
		if again, _ := parseRcloneDuration(got.String(), now); again != got || !valid && got != 0 {
			t.Fatalf("%q gives %v, and that gives %v", text, got, again)
		}
		if count, err := strconv.ParseInt(text, 10, 8); err == nil {
			for unit, seconds := range map[string]int64{"": 1, "d": 86400, "w": 604800, "M": 2592000, "y": 31536000} {
				if got, _ := parseRcloneDuration(text+unit, now); got != time.Duration(count*seconds)*time.Second {
					t.Fatalf("%q gives %v", text+unit, got)
				}
			}
		}
	})
}

func TestOwnPartOfTheCacheIsFoundDespiteADeviceName(t *testing.T) {
	cache := t.TempDir()
	for _, part := range []string{"s3/bucket", "s3/other", "drive{AbCdE}/x", ":sftp{12345}/home", "twice{1}/x", "twice{2}/x", "local/cwd/data"} {
		if err := os.MkdirAll(filepath.Join(cache, "vfsMeta", part), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"s3:bucket /decoy --devname photos":           "s3/bucket",
		"--devname s3:other s3:bucket/ /decoy":        "s3/bucket",
		"drive:x /decoy --devname=s3:other":           "drive{AbCdE}/x",
		":sftp,host=example:/home /decoy --devname x": ":sftp{12345}/home",
		"data /decoy --devname x":                     "local/cwd/data",
		"twice:x /decoy --devname x":                  "",
		"alias: /decoy --devname s3:other":            "",
	} {
		run := invocation{args: strings.Fields("rclone mount --vfs-cache-mode writes " + args), env: []string{"RCLONE_CACHE_DIR=" + cache}, dir: "/cwd"}
		if got := run.rcloneQueue(run.rcloneSetting("devname")).Folder; got != filepath.Join(cache, "vfsMeta", want) {
			t.Errorf("%q gives %s, want %q", args, got, want)
		}
	}
}

func TestOnlyBelaysOwnPartialSuffixCountsAsProof(t *testing.T) {
	own := partialSuffix("/mnt/a")
	if len(own) > 16 || own == partialSuffix("/mnt/b") {
		t.Errorf("the suffix %q is too long for rclone, or another mount's too", own)
	}
	for flag, want := range map[string]string{"": own, "--partial-suffix=.partial": "", "--partial-suffix=.txt": ""} {
		run := invocation{args: []string{"rclone", "--vfs-cache-mode=full", flag}, env: Environment("/mnt/a")}
		if got := run.rcloneQueue("").PartialSuffix; got != want {
			t.Errorf("%q gives %q, want %q", flag, got, want)
		}
	}
}
