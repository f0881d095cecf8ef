package storm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// quirks are what a daemon gets wrong on a plain mount, with nothing killed.
type quirks struct {
	// rclone 1.60 gives EIO for a file in a folder that was renamed after it was written.
	losesFilesInRenamedFolders bool
	// rclone 1.60 cannot read a file that is unlinked.
	dropsUnlinkedFiles bool
	// rclone 1.60 may keep a file's old size if it is truncated just after a reader closed it.
	racesTruncateWithClose bool
	// s3fs 1.90 shows old bytes in a hole after a file has shrunk and grown again, and
	// rclone 1.60 sometimes shows them past the end of a cached file that has shrunk.
	keepsTruncatedBytes bool
	// gocryptfs 2.3 answers fsync of an unlinked file with ENOENT.
	syncsByPath bool
}

func quirksOf(daemon harness.Daemon) quirks {
	rclone := strings.HasPrefix(daemon.Name, "rclone")
	return quirks{
		losesFilesInRenamedFolders: rclone,
		dropsUnlinkedFiles:         rclone,
		racesTruncateWithClose:     rclone,
		keepsTruncatedBytes:        daemon.Name == "s3fs" || rclone,
		syncsByPath:                daemon.Name == "gocryptfs",
	}
}

// jobsFor returns the jobs that a daemon can do on a plain mount.
func jobsFor(daemon harness.Daemon) []job {
	jobs := []job{reader(), lister()}
	if daemon.Writes == harness.NoWrites {
		return jobs
	}
	jobs = append(jobs, creator(), renamer(daemon.HardLinks))
	if daemon.Writes == harness.SequentialWrites {
		return append(jobs, appender(unix.O_TRUNC))
	}
	if !quirksOf(daemon).dropsUnlinkedFiles {
		jobs = append(jobs, unlinker())
	}
	return append(jobs, appender(unix.O_APPEND), overwriter())
}

// reader reads one long-open file at random, past the page cache.
func reader() job {
	content := harness.Noise(1, 1<<20)
	return job{name: "read", seed: harness.Tree{"file": content}, run: func(d *desk) error {
		return d.withFile("file", unix.O_RDONLY, func(file *os.File) error {
			for d.next() {
				if err := d.compareRange(file, content); err != nil {
					return err
				}
			}
			return nil
		})
	}}
}

func (d *desk) compareRange(file *os.File, content []byte) error {
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return err
	}
	offset := d.IntN(len(content) + 1)
	got := make([]byte, 1+d.IntN(32<<10))
	n, err := file.ReadAt(got, int64(offset))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := harness.SameBytes(got[:n], content[offset:min(len(content), offset+len(got))]); err != nil {
		return fmt.Errorf("read from offset %d of %d: %w", offset, len(content), err)
	}
	return nil
}

// lister lists a folder a few entries at a time, so that most kills find it halfway.
func lister() job {
	entries := harness.Tree{}
	for i := range 120 {
		entries[fmt.Sprintf("entry-with-a-rather-long-name-%03d", i)] = nil
	}
	want := slices.Sorted(maps.Keys(entries))
	return job{name: "list", seed: entries, run: func(d *desk) error {
		for d.next() {
			var names []string
			err := d.withFile(".", unix.O_RDONLY|unix.O_DIRECTORY, func(dir *os.File) error {
				for buf := make([]byte, 512); ; d.next() {
					n, err := unix.Getdents(int(dir.Fd()), buf)
					if err != nil || n == 0 {
						return os.NewSyscallError("getdents", err)
					}
					_, _, names = unix.ParseDirent(buf[:n], -1, names)
				}
			})
			if err != nil {
				return err
			}
			if slices.Sort(names); !slices.Equal(names, want) {
				return fmt.Errorf("listed %d names, want %d: %q", len(names), len(want), names)
			}
		}
		return nil
	}}
}

// appender writes logs, each of which stays open over many kills.
func appender(flags int) job {
	return job{name: "append", run: func(d *desk) error {
		for n := 0; d.next(); n++ {
			name := fmt.Sprintf("log-%d", n)
			d.want[name] = nil
			err := d.withFile(name, unix.O_WRONLY|unix.O_CREAT|flags, func(file *os.File) error {
				for i := 0; i < 600 && d.next(); i++ {
					record := fmt.Appendf(nil, "%d %x\n", i, d.noise(200))
					if _, err := file.Write(record); err != nil {
						return err
					}
					d.want[name] = append(d.want[name], record...)
					if d.IntN(200) != 0 {
						continue
					}
					if err := file.Sync(); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	}}
}

// creator writes whole files. It checks each before it replaces or removes it.
func creator() job { return wholeFiles("create", 24, 100<<10) }

func wholeFiles(folder string, files, size int) job {
	return job{name: folder, run: func(d *desk) error {
		for d.next() {
			name := fmt.Sprintf("file-%d", d.IntN(files))
			if _, exists := d.want[name]; exists {
				if err := d.readBack(name); err != nil {
					return err
				}
				if d.IntN(2) == 0 || d.quirks.racesTruncateWithClose {
					if err := d.remove(name); err != nil {
						return err
					}
				}
			}
			d.want[name] = d.noise(size)
			if err := harness.WriteFile(d.path(name), d.want[name]); err != nil {
				return err
			}
		}
		return nil
	}}
}

// uploader writes new files and never touches them again.
func uploader() job {
	return job{name: "upload", run: func(d *desk) error {
		for n := 0; d.next(); n++ {
			name := fmt.Sprintf("file-%d", n)
			d.want[name] = d.noise(64 << 10)
			if err := harness.WriteFile(d.path(name), d.want[name]); err != nil {
				return err
			}
			// About one file to a kill is enough, and keeps a soak's store small.
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	}}
}

func (d *desk) remove(name string) error {
	delete(d.want, name)
	return os.NewSyscallError("unlink "+name, unix.Unlink(d.path(name)))
}

// overwriter changes a file in place, as a database does.
func overwriter() job {
	return job{name: "overwrite", seed: harness.Tree{"file": harness.Noise(2, 128<<10)}, run: func(d *desk) error {
		d.want["file"] = slices.Clone(d.want["file"])
		for d.next() {
			err := d.withFile("file", unix.O_RDWR, func(file *os.File) (err error) {
				for i := 0; i < 200 && err == nil && d.next(); i++ {
					d.want["file"], err = d.edit(file, d.want["file"], true)
				}
				return err
			})
			if err != nil {
				return err
			}
			if err := d.readBack("file"); err != nil {
				return err
			}
		}
		return nil
	}}
}

// edit does one random thing to a file, and returns what the file then holds.
func (d *desk) edit(file *os.File, content []byte, maySync bool) ([]byte, error) {
	switch choice := d.IntN(100); {
	case choice < 1 && maySync:
		return content, file.Sync()
	case choice < 3 && !d.quirks.keepsTruncatedBytes:
		size := d.IntN(len(content) + 1)
		return content[:size], file.Truncate(int64(size))
	case choice < 30:
		return content, d.compareRange(file, content)
	}
	data, offset := d.noise(8<<10), d.IntN(128<<10)
	content = append(content, make([]byte, max(0, offset+len(data)-len(content)))...)
	copy(content[offset:], data)
	_, err := file.WriteAt(data, int64(offset))
	return content, err
}

// unlinker works on files that it has already unlinked.
func unlinker() job {
	return job{name: "unlinked", run: func(d *desk) error {
		for n := 0; d.next(); n++ {
			name := fmt.Sprintf("scratch-%d", n)
			err := d.withFile(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, func(file *os.File) error {
				content := d.noise(4 << 10)
				_, err := file.Write(content)
				if err == nil {
					err = d.remove(name)
				}
				for i := 0; i < 40 && err == nil && d.next(); i++ {
					content, err = d.edit(file, content, !d.quirks.syncsByPath)
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	}}
}

// renamer makes the changes that fail if they are applied twice.
func renamer(hardLinks bool) job {
	return job{name: "names", run: func(d *desk) error {
		for n := 0; d.next(); n++ {
			for _, step := range d.nameSteps(n, hardLinks) {
				if err := step(); err != nil {
					return err
				}
				d.next()
			}
		}
		return nil
	}}
}

func (d *desk) nameSteps(n int, hardLinks bool) []func() error {
	draft, final := fmt.Sprintf("draft-%d", n), fmt.Sprintf("final-%d", n)
	kept, content := fmt.Sprintf("kept-%d", n%8), d.noise(2000)
	steps := []func() error{func() error { return os.Mkdir(d.path(draft), 0o755) }}
	folder, moveFolder := draft, func() error { return d.rename(draft, final) }
	if d.quirks.losesFilesInRenamedFolders {
		folder, steps = final, append(steps, moveFolder)
	}
	steps = append(steps,
		func() error {
			return d.withFile(folder+"/a", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(file *os.File) error {
				_, err := file.Write(content)
				return err
			})
		},
		func() error { return d.rename(folder+"/a", folder+"/b") })
	if folder == draft {
		steps = append(steps, moveFolder)
	}
	if hardLinks {
		steps = append(steps,
			func() error { return os.Link(d.path(final+"/b"), d.path(final+"/c")) },
			func() error { return os.Symlink("b", d.path(final+"/d")) },
			func() error { return errors.Join(d.remove(final+"/c"), d.remove(final+"/d")) })
	}
	return append(steps,
		func() error { d.want[kept] = content; return d.rename(final+"/b", kept) },
		func() error { return d.readBack(kept) },
		func() error { return os.NewSyscallError("rmdir "+final, unix.Rmdir(d.path(final))) },
		func() error {
			if _, err := os.Lstat(d.path(final)); !errors.Is(err, fs.ErrNotExist) {
				return errors.Join(fmt.Errorf("%s outlives rmdir", final), err)
			}
			return nil
		})
}

func (d *desk) rename(from, to string) error {
	return os.NewSyscallError("rename "+from+" to "+to, unix.Rename(d.path(from), d.path(to)))
}
