package daemons

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// blobfuse2 refuses to start while its temporary folder has files, which a kill leaves there. It
// would never upload them, so they are scratch, and the history has what they hold. Belay empties
// the folder only if the settings say that blobfuse2 would refuse, and the folder agrees: a
// blobfuse2 that insists on an empty folder has nothing there that is older than itself.
func blobfuse2() plugin {
	return plugin{findQueue: func(run invocation, _ string) (Queue, error) {
		// In doubt the folder is left alone, and the next blobfuse2 says what it minds.
		var q Queue
		if folder := run.blobfuse2Scratch(); folder != "" && checkOffFUSE(folder) == nil {
			if folder = resolved(folder); checkOwnFolder(folder) == nil && seesSameFolder(run.pid, folder) && filledSinceStart(folder, run.pid) {
				q.BeforeRestart.EmptyFolders = []string{folder}
			}
		}
		return q, nil
	}}
}

// blobfuse2Config is the part of blobfuse2's configuration file that decides about the folder.
type blobfuse2Config struct {
	Components     []string       `yaml:"components"`
	CleanupOnStart bool           `yaml:"cleanup-on-start"`
	Streaming      bool           `yaml:"streaming"`
	UseBlockCache  bool           `yaml:"block-cache"`
	Preload        bool           `yaml:"preload"`
	FileCache      blobfuse2Cache `yaml:"file_cache"`
	BlockCache     blobfuse2Cache `yaml:"block_cache"`
	Xload          blobfuse2Cache `yaml:"xload"`
}

type blobfuse2Cache struct {
	Path           string `yaml:"path"`
	CleanupOnStart bool   `yaml:"cleanup-on-start"`
	// Only the file cache heeds these two, and the second overrules the first.
	AllowNonEmpty bool  `yaml:"allow-non-empty-temp"`
	EmptyDirCheck *bool `yaml:"empty-dir-check"`
}

// blobfuse2Scratch returns the folder that must be empty for blobfuse2 to start, if there is one
// and the settings can be read.
func (i invocation) blobfuse2Scratch() string {
	flags := blobfuse2Flags(i.args)
	config, readable := i.blobfuse2Config(flags)
	if !readable {
		return ""
	}
	config.apply(flags)
	cache := config.cacheInUse()
	if cache.Path == "" || cache.CleanupOnStart {
		return ""
	}
	return i.blobfuse2Path(cache.Path)
}

// blobfuse2Flags returns the last value of each long flag, also of those that an fstab line puts
// after -o. A switch that is just named is "true".
func blobfuse2Flags(args []string) map[string]string {
	var words []string
	for at, arg := range args {
		if at > 0 && args[at-1] == "-o" {
			words = append(words, strings.Split(arg, ",")...)
		} else {
			words = append(words, arg)
		}
	}
	flags := map[string]string{}
	for at, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		name, value, joined := strings.Cut(flag, "=")
		switch {
		case !isFlag:
		case joined:
			flags[name] = value
		case slices.Contains([]string{"config-file", "tmp-path", "block-cache-path"}, name) && at+1 < len(words):
			flags[name] = words[at+1]
		default:
			flags[name] = "true"
		}
	}
	return flags
}

// blobfuse2Config cannot read a file that is encrypted, or a pipe that blobfuse2 has emptied.
func (i invocation) blobfuse2Config(flags map[string]string) (config blobfuse2Config, readable bool) {
	const largest = 1 << 20
	path := i.blobfuse2Path(cmp.Or(flags["config-file"], "config.yaml"))
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return config, flags["config-file"] == "" && errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	encrypted, _ := strconv.ParseBool(flags["secure-config"]) // It is off unless it is given.
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > largest || encrypted || filepath.Ext(path) == ".azsec" {
		return config, false
	}
	err = yaml.NewDecoder(file).Decode(&config)
	return config, err == nil || errors.Is(err, io.EOF)
}

// apply lets the flags overrule the file.
func (c *blobfuse2Config) apply(flags map[string]string) {
	for name, setting := range map[string]*bool{
		"cleanup-on-start": &c.CleanupOnStart, "streaming": &c.Streaming, "block-cache": &c.UseBlockCache, "preload": &c.Preload,
	} {
		if on, err := strconv.ParseBool(flags[name]); err == nil {
			*setting = on
		}
	}
	if on, err := strconv.ParseBool(flags["empty-dir-check"]); err == nil {
		c.FileCache.EmptyDirCheck = &on
	}
	for name, setting := range map[string]*string{"tmp-path": &c.FileCache.Path, "block-cache-path": &c.BlockCache.Path} {
		if path, given := flags[name]; given {
			*setting = path
		}
	}
}

// cacheInUse returns the one of the three caches that blobfuse2 runs, or none if that takes a
// folder with files in it.
func (c *blobfuse2Config) cacheInUse() blobfuse2Cache {
	listed := func(component string) bool { return slices.Contains(c.Components, component) }
	byDefault := len(c.Components) == 0 && !c.Streaming
	var cache blobfuse2Cache
	switch {
	case !byDefault && !listed("file_cache") && !listed("block_cache") && !listed("xload"):
	case c.Preload || listed("xload") && !c.UseBlockCache:
		if cache = c.Xload; strings.TrimSpace(cache.Path) == "" {
			// blobfuse2 does not clean up the folder that it borrows.
			return blobfuse2Cache{Path: c.FileCache.Path}
		}
		cache.Path = strings.TrimSpace(cache.Path)
	case c.UseBlockCache || listed("block_cache"):
		cache = c.BlockCache
	case c.FileCache.EmptyDirCheck == nil && !c.FileCache.AllowNonEmpty, isTrue(c.FileCache.EmptyDirCheck):
		cache = c.FileCache
	}
	cache.CleanupOnStart = cache.CleanupOnStart || c.CleanupOnStart
	return cache
}

// blobfuse2Path expands ~ and variables as blobfuse2 does. Azure has three containers whose names
// begin with a dollar sign.
func (i invocation) blobfuse2Path(path string) string {
	if below, found := strings.CutPrefix(path, "~/"); found && i.variable("HOME") != "" {
		path = filepath.Join(i.variable("HOME"), below)
	}
	return filepath.Clean(i.absolute(os.Expand(path, func(name string) string {
		if slices.Contains([]string{"web", "logs", "changefeed"}, name) {
			return "$" + name
		}
		return i.variable(name)
	})))
}

// seesSameFolder reports whether a path leads a process, which may be in a container, to the folder that it leads us to.
func seesSameFolder(pid int, folder string) bool {
	ours, ourErr := os.Stat(folder)
	theirs, theirErr := os.Stat(proc.Path(pid, "root") + folder)
	return ourErr == nil && theirErr == nil && ours.IsDir() && os.SameFile(ours, theirs)
}

// filledSinceStart reports whether all in a folder was made or changed after a process began.
func filledSinceStart(folder string, pid int) bool {
	const tick, coarseness = 10 * time.Millisecond, 20 * time.Millisecond // of a process's start, and of a file's times
	process, err := proc.Inspect(pid)
	var sinceBoot unix.Timespec
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot) != nil {
		return false
	}
	began := time.Now().Add(time.Duration(process.Start)*tick - time.Duration(sinceBoot.Nano()) - coarseness)
	return walk(folder, func(path string, _ fs.DirEntry) error {
		var info unix.Stat_t
		err := unix.Lstat(filepath.Join(folder, path), &info)
		if err == nil && path != "." && time.Unix(info.Ctim.Unix()).Before(began) {
			return fs.ErrExist
		}
		return err
	}) == nil
}
