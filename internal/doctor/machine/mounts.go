//go:build linux

package machine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/report"
)

// answer is what the helper says of one mount. The first has the index -1, and says that it has begun.
type answer struct {
	Index int        `json:"index"`
	Errno unix.Errno `json:"errno"`
	// Barred says that the kernel answered in the daemon's place, as it does for another user's mount.
	Barred bool `json:"barred"`
	// Recorded says that the check of kept mounts knows this one.
	Recorded bool `json:"recorded"`
}

func (a answer) dead() bool { return a.Errno == unix.ENOTCONN || a.Errno == unix.ECONNABORTED }

// probe asks all mounts at once. Their paths come as bytes, since they need not be UTF-8.
func (m Machine) probe(in io.Reader, out *json.Encoder) error {
	var paths [][]byte
	if err := json.NewDecoder(in).Decode(&paths); err != nil {
		return fmt.Errorf("read the mounts to probe: %w", err)
	}
	all := make(chan answer, 2*len(paths)+1)
	all <- answer{Index: -1}
	var group sync.WaitGroup
	for i, path := range paths {
		group.Go(func() {
			var stat unix.Statfs_t
			err := unix.Statfs(string(path), &stat)
			for errors.Is(err, unix.EINTR) {
				err = unix.Statfs(string(path), &stat)
			}
			errno, _ := errors.AsType[unix.Errno](err)
			a := answer{Index: i, Errno: errno, Barred: err == nil && stat.Bsize == 0 && stat.Namelen == 0 && notOurs(string(path))}
			all <- a
			// This comes second, for the state folder may hang too.
			if a.Recorded = a.dead() && slices.Contains(m.Keep.Recorded(), string(path)); a.Recorded {
				all <- a
			}
		})
	}
	go func() {
		group.Wait()
		close(all)
	}()
	for a := range all {
		if err := out.Encode(a); err != nil {
			return fmt.Errorf("answer: %w", err)
		}
	}
	return nil
}

func notOurs(path string) bool { return errors.Is(unix.Stat(path, new(unix.Stat_t)), unix.EACCES) }

// fuseMounts asks each FUSE mount that is in view for its statistics, which no cache answers.
func (m Machine) fuseMounts(ctx context.Context) doctor.Findings {
	table, err := mount.Read()
	if err != nil {
		return helperFailed(err)
	}
	var paths [][]byte
	for _, entry := range table {
		if fusemount.IsFUSE(entry.Type) && !entry.Covered {
			paths = append(paths, []byte(entry.Path))
		}
	}
	if len(paths) == 0 {
		return doctor.Well("There is no FUSE mount.")
	}
	input, _ := json.Marshal(paths) // Bytes always encode.
	helper := m.helper(ctx, checkMounts)
	helper.Stdin = bytes.NewReader(input)
	said, err := answers[answer](ctx, helper)
	if err != nil {
		return helperFailed(err)
	} else if len(said) == 0 {
		return doctor.One(doctor.Unknown, fmt.Sprintf("The check did not begin within %s.", m.Patience), "Raise --timeout.")
	}
	latest := map[int]answer{}
	for _, a := range said {
		latest[a.Index] = a
	}
	var found doctor.Findings
	var unseen []string
	for i, raw := range paths {
		path := string(raw)
		switch a, answered := latest[i]; {
		case !answered:
			found.Add(doctor.Problem, fmt.Sprintf("%s did not answer within %s, and holds whatever touches it.", path, m.Patience),
				"See whether its daemon is stopped, or waits for its store. Killing the daemon frees the callers, and Belay replaces that of a kept mount.")
		case a.dead():
			found.Add(doctor.Problem, path+" is dead: its daemon is gone, and every call fails.", mendDead(path, a.Recorded))
		case a.Barred, a.Errno == unix.EACCES, a.Errno == unix.EPERM, a.Errno == unix.ENOENT:
			unseen = append(unseen, path)
		case a.Errno != 0 && a.Errno != unix.ENOSYS:
			found.Add(doctor.Warning, fmt.Sprintf("%s answers with an error: %v.", path, a.Errno), "Read the log of its daemon.")
		}
	}
	if len(unseen) > 0 {
		found.Add(doctor.Unknown, "This user cannot ask "+report.Enumerate(unseen)+".", "Run `belay doctor` as the user who made the mount.")
	}
	return found.Or(report.Counted(len(paths), "FUSE mount") + ", and none is dead or hung.")
}

func mendDead(path string, recorded bool) string {
	switch {
	case recorded:
		return fmt.Sprintf("Run `belay unmount %s`, which says what may have been lost, and mount it again.", doctor.Quote(path))
	case strings.Contains(path, "/kubernetes.io"):
		return "It is kubelet's: delete the pods that use the volume. If they are gone, run `belay sweep`."
	}
	return fmt.Sprintf("Run `fusermount3 -uz %s`, or `umount -l` as root. Mount it with `belay mount`, and it survives its daemon.", doctor.Quote(path))
}
