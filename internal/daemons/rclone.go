package daemons

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func rclone() plugin {
	return plugin{
		// Its fsync does nothing, and its write cache records a file only when no handle is left.
		traits:    Traits{Durable: AtLastClose, QuickExit: new(true), ForgetsEmptyFolders: new(true)},
		findQueue: func(run invocation, source string) (Queue, error) { return run.rcloneQueue(source), nil },
		// The relay asks about the write cache at a file's last close.
		mendingNeedsDurability: true,
		environment: func(mountpoint string) []string {
			return []string{"RCLONE_PARTIAL_SUFFIX=" + partialSuffix(mountpoint)}
		},
		withoutSight:  rcloneInForeground,
		checkingStore: rcloneCheckingBucket,
	}
}

// rcloneInForeground drops --daemon, with which rclone waits for its mount to show in the mount
// table, and kills its child for want of it. Unlike --daemon-wait=0, that suits every release.
func rcloneInForeground(args []string) []string {
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	flags := slices.DeleteFunc(slices.Clone(args[:end]), func(arg string) bool { return arg == "--daemon" || strings.HasPrefix(arg, "--daemon=") })
	return append(flags, args[end:]...)
}

const rcloneWriteBack = 5 * time.Second // rclone's default

// rcloneQueue reads rclone's settings as rclone does.
func (i invocation) rcloneQueue(source string) Queue {
	records := i.rcloneRecords()
	if records == "" {
		return Queue{}
	}
	q := Queue{Folder: narrow(records, source), Delay: rcloneWriteBack}
	if i.rcloneSetting("devname") != "" {
		q.Folder = i.narrowByArguments(records)
	}
	if delay, valid := parseRcloneDuration(i.rcloneSetting("vfs-write-back"), time.Now()); valid {
		q.Delay = delay
	}
	if suffix := i.rcloneSetting("partial-suffix"); isPartialSuffix(suffix) {
		q.PartialSuffix = suffix
	}
	return q
}

// rcloneSetting follows rclone's rule: the last flag wins, and any flag beats the environment.
func (i invocation) rcloneSetting(name string) string {
	for at, arg := range slices.Backward(i.args) {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
		if arg == "--"+name && at+1 < len(i.args) {
			return i.args[at+1]
		}
	}
	return i.variable("RCLONE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
}

// rcloneRecords returns the folder of the write cache's records, or nothing if the cache is off.
func (i invocation) rcloneRecords() string {
	if mode := i.rcloneSetting("vfs-cache-mode"); mode == "" || strings.EqualFold(mode, "off") {
		return ""
	}
	cache := i.rcloneSetting("cache-dir")
	if cache == "" {
		base := i.variable("XDG_CACHE_HOME")
		if home := i.variable("HOME"); base == "" && home != "" {
			base = filepath.Join(home, ".cache")
		}
		cache = filepath.Join(cmp.Or(base, i.variable("TMPDIR"), "/tmp"), "rclone")
	}
	return filepath.Join(i.absolute(cache), rcloneRecordTree)
}

// splitRemote takes "remote:path" apart. The name of a remote that has no configuration begins
// with a colon.
func splitRemote(source string) (remote, root string, found bool) {
	beforeSlash, _, _ := strings.Cut(source, "/")
	end := strings.LastIndex(beforeSlash, ":")
	if end <= 0 {
		return "", "", false
	}
	return source[:end], source[end+1:], true
}

// narrow picks the part of a shared cache that belongs to source, which is "remote:path"
// or a local path. When in doubt it keeps the whole: waiting too long loses nothing.
func narrow(records, source string) string {
	remote, root, found := splitRemote(source)
	if filepath.IsAbs(source) {
		remote, root, found = "local", source, true
	}
	if own := filepath.Join(records, remote, root); found && strings.HasPrefix(own, records+"/") {
		if info, err := os.Stat(own); err == nil && info.IsDir() {
			return own
		}
	}
	return records
}

// narrowByArguments is narrow for a mount whose source is a label of the user's. rclone makes its
// part of the cache before it mounts, so the remote is the one argument that has a part. Where flags
// change a remote's settings, rclone adds a hash of them to its name, as in "s3{AbCdE}".
func (i invocation) narrowByArguments(records string) string {
	remotes, _ := os.ReadDir(records) // Then nothing matches.
	var parts []string
	for at := 1; at < len(i.args); at++ {
		arg := i.args[at]
		if strings.HasPrefix(arg, "-") || i.args[at-1] == "--devname" || i.args[at-1] == "--cache-dir" {
			continue
		}
		name, root, found := splitRemote(arg)
		if !found {
			name, root = "local", i.absolute(arg)
		}
		name, _, _ = strings.Cut(name, ",")
		for _, remote := range remotes {
			if plain, _, _ := strings.Cut(remote.Name(), "{"); plain == name {
				if part := narrow(records, remote.Name()+":"+root); part != records {
					parts = append(parts, part)
				}
			}
		}
	}
	if len(parts) != 1 {
		return records
	}
	return parts[0]
}

// parseRcloneDuration reads what rclone takes for a duration: one of Go's, a number of seconds,
// days, weeks, months or years, "off" for never, or a date, which stands for the time since then.
func parseRcloneDuration(text string, now time.Time) (_ time.Duration, valid bool) {
	if text == "off" {
		return math.MaxInt64, true
	}
	if duration, err := time.ParseDuration(text); err == nil {
		return duration, true
	}
	const day = 24 * time.Hour
	number, unit := text, time.Second
	for letter, length := range map[string]time.Duration{"d": day, "w": 7 * day, "M": 30 * day, "y": 365 * day} {
		if rest, found := strings.CutSuffix(text, letter); found {
			number, unit = rest, length
		}
	}
	if count, err := strconv.ParseFloat(number, 64); err == nil {
		// Out of range, the result depends on the processor. It is the one that rclone runs on.
		return time.Duration(count * float64(unit)), true
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if date, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return now.Sub(date), true
		}
	}
	return 0, false
}

// partialSuffix returns an ending for the names under which rclone uploads, in place of ".partial".
// Each mount of each machine has its own, which proves whose a file is that a kill has left. rclone
// allows 16 characters.
func partialSuffix(mountpoint string) string {
	host, _ := os.Hostname() // The mount point alone still tells most mounts apart.
	sum := sha256.Sum256([]byte(host + "\x00" + mountpoint))
	return "-b" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:6]) + ".partial"
}

func isPartialSuffix(text string) bool {
	return regexp.MustCompile(`^-b[a-z2-7]{6}\.partial$`).MatchString(text)
}
