package daemons

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// Queue is where a daemon notes the closed files that it has yet to upload. It can be
// read while the daemon is dead. The zero value is a daemon that has none.
type Queue struct {
	// Folder holds rclone's record for each cached file.
	Folder string `json:"folder,omitempty"`
	// Delay is how long the daemon waits after a close before it uploads.
	Delay time.Duration `json:"delay,omitempty"`
}

// FindQueue locates the queue of a running daemon that mounted the given source.
func (k Kind) FindQueue(pid int, source string) (Queue, error) {
	if k != Rclone {
		return Queue{}, nil
	}
	args, argsErr := os.ReadFile(proc.Path(pid, "cmdline"))
	env, envErr := os.ReadFile(proc.Path(pid, "environ"))
	dir, dirErr := os.Readlink(proc.Path(pid, "cwd"))
	if err := errors.Join(argsErr, envErr, dirErr); err != nil {
		return Queue{}, fmt.Errorf("find rclone's write cache: %w", err)
	}
	if len(args) == 0 {
		return Queue{}, errors.New("find rclone's write cache: rclone has exited")
	}
	run := invocation{args: strings.Split(string(args), "\x00"), env: strings.Split(string(env), "\x00"), dir: dir}
	records := run.rcloneRecords()
	if records == "" {
		return Queue{}, nil
	}
	delay, err := time.ParseDuration(run.rcloneSetting("vfs-write-back"))
	if err != nil {
		delay = rcloneWriteBack
	}
	return Queue{Folder: narrow(records, source), Delay: delay}, nil
}

// Linger returns how long after its close a file is likely to be only in the cache.
func (q Queue) Linger() time.Duration {
	if q.Folder == "" {
		return 0
	}
	return q.Delay + uploadAllowance
}

const (
	rcloneWriteBack = 5 * time.Second // rclone's default
	uploadAllowance = 5 * time.Second
)

// invocation is how a process was started.
type invocation struct {
	args, env []string
	dir       string
}

func (i invocation) variable(name string) string {
	for _, variable := range i.env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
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
	if !filepath.IsAbs(cache) {
		cache = filepath.Join(i.dir, cache)
	}
	return filepath.Join(cache, rcloneRecordTree)
}

// narrow picks the part of a shared cache that belongs to source, which is "remote:path"
// or a local path. When in doubt it keeps the whole: waiting too long loses nothing.
func narrow(records, source string) string {
	remote, root := "local", source
	if !filepath.IsAbs(source) {
		// The name of a remote that has no configuration begins with a colon.
		end := strings.LastIndex(source[:len(strings.SplitN(source, "/", 2)[0])], ":")
		if end <= 0 {
			return records
		}
		remote, root = source[:end], source[end+1:]
	}
	own := filepath.Join(records, remote, root)
	if info, err := os.Stat(own); err == nil && info.IsDir() && strings.HasPrefix(own, records+"/") {
		return own
	}
	return records
}

// Pending lists the files that are not uploaded yet.
func (q Queue) Pending() ([]string, error) {
	if q.Folder == "" {
		return nil, nil
	}
	var pending []string
	err := walk(q.Folder, func(path string, entry fs.DirEntry) error {
		if !entry.Type().IsRegular() {
			return nil
		}
		text, err := readRecord(filepath.Join(q.Folder, path))
		if err == nil && dirty(text) {
			pending = append(pending, path)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the write cache in %s: %w", q.Folder, err)
	}
	return pending, nil
}

// readRecord reads no more than a record can be: the node plugin reads what a daemon wrote.
func readRecord(path string) ([]byte, error) {
	const largest = 16 << 20
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, largest))
}

// dirty counts an unreadable record as dirty, because rclone rewrites records in place.
func dirty(text []byte) bool {
	var record struct {
		Dirty bool `json:"Dirty"`
	}
	return json.Unmarshal(text, &record) != nil || record.Dirty
}
