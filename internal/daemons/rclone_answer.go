package daemons

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay"
)

// Answer tells the relay how files stand in the running daemon's cache, and seals the records that
// it can. It reads the disk, so it should have a goroutine of its own.
func (m *Mender) Answer(question relay.CacheQuestion) relay.CacheAnswer {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := relay.CacheAnswer{ID: question.ID}
	var search cacheSearch
	for _, raw := range question.Paths {
		switch path := string(raw); {
		case m.queue.Folder == "" || !filepath.IsLocal(path):
			answer.Reports = append(answer.Reports, relay.CacheReport{State: relay.CacheUnsafe})
		case m.queue.shared() || strings.ContainsFunc(path, isRespelled):
			answer.Reports = append(answer.Reports, m.reportMatches(&search, path))
		default:
			answer.Reports = append(answer.Reports, m.report(path))
		}
	}
	if question.Written {
		m.doubtAbsences(answer.Reports)
	}
	for _, path := range question.Discard {
		m.queue.discard(path)
	}
	return answer
}

// doubtAbsences allows for a file that rclone has cached under another spelling of its name, as it
// does where case or the form of accents makes no difference. It can only be safe if all are.
func (m *Mender) doubtAbsences(reports []relay.CacheReport) {
	absent := func(report relay.CacheReport) bool { return report.State == relay.CacheAbsent }
	if !slices.ContainsFunc(reports, absent) {
		return
	}
	unsafe := false
	err := m.queue.eachEntry(".", func(e entry) error {
		state, _ := m.secure(e)
		unsafe = unsafe || state == relay.CacheUnsafe
		return nil
	})
	for i := range reports {
		if absent(reports[i]) && (unsafe || err != nil) {
			reports[i].State = relay.CacheUnsafe
		}
	}
}

// report is about a file, or about all that lies below a folder.
func (m *Mender) report(path string) relay.CacheReport {
	report := relay.CacheReport{State: relay.CacheAbsent}
	add := func(e entry) error {
		m.add(&report, e, strings.TrimPrefix(e.path[len(path):], "/"))
		return nil
	}
	if e := m.queue.entry(path); !isFolder(e.recordFile) {
		m.add(&report, e, "")
	} else if m.queue.eachEntry(path, add) != nil {
		report.State = relay.CacheUnsafe
	}
	return report
}

// cacheSearch is a listing of the cache, made once for all the paths of a question.
type cacheSearch struct {
	entries []entry
	err     error
	done    bool
}

// reportMatches is report for a path whose place in the cache is not known exactly. It covers
// every entry that could be meant.
func (m *Mender) reportMatches(search *cacheSearch, path string) relay.CacheReport {
	if !search.done {
		search.done, search.err = true, m.queue.eachEntry(".", func(e entry) error {
			search.entries = append(search.entries, e)
			return nil
		})
	}
	if search.err != nil {
		return relay.CacheReport{State: relay.CacheUnsafe}
	}
	report, sought := relay.CacheReport{State: relay.CacheAbsent, Guessed: true}, outline(path)
	for _, e := range search.entries {
		if before, below, found := strings.Cut(outline(e.path), sought); found && (before == "" || m.queue.shared()) {
			m.add(&report, e, strings.TrimSuffix(below, "/"))
		}
	}
	return report
}

// isRespelled reports whether rclone may spell a character differently in its cache: it has
// stand-ins for control characters, the slash and the dot, and a mark that quotes those.
func isRespelled(r rune) bool {
	return r < ' ' || r == 0x7f || r >= '␀' && r <= '␡' || strings.ContainsRune("‛／．\uFFFD", r)
}

// outline returns a path between slashes, without the characters whose spelling may differ.
func outline(path string) string {
	return "/" + string(slices.DeleteFunc([]rune(path), isRespelled)) + "/"
}

func (m *Mender) add(report *relay.CacheReport, e entry, below string) {
	state, upload := m.secure(e)
	if report.State = max(report.State, state); upload != nil {
		upload.Path = below
		report.Uploads = append(report.Uploads, *upload)
	}
}

// secure seals an entry's record if it can. It returns the upload that the entry awaits, if any.
func (m *Mender) secure(e entry) (relay.CacheState, *relay.Upload) {
	record, err := e.read()
	// A running rclone leaves a record torn only for a moment.
	for tries := 20; tries > 0 && errors.Is(err, errTorn) && !e.isSealed(); tries-- {
		time.Sleep(time.Millisecond)
		record, err = e.read()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return relay.CacheAbsent, nil
	case err == nil && !record.Dirty:
		return relay.CacheUploaded, nil
	}
	data, statErr := os.Lstat(e.dataFile)
	if statErr != nil || !data.Mode().IsRegular() {
		return relay.CacheUnsafe, nil
	}
	upload := &relay.Upload{Path: e.path, Size: uint64(data.Size())}
	if !e.isSealed() && (err != nil || !record.complete() || e.seal() != nil) {
		return relay.CacheUnsafe, upload
	}
	if m.unsealing == nil {
		m.unsealing = time.AfterFunc(unsealEvery, m.unsealUploaded)
	}
	return relay.CacheSafe, upload
}

const unsealEvery = time.Second

// unsealUploaded takes the seal off each record whose upload is done, until none is left. With it,
// the file could be uploaded again after a kill, over what another client has stored since.
func (m *Mender) unsealUploaded() {
	const idleShare = 50 // of the time, to one spent reading a large cache
	m.mu.Lock()
	queue := m.queue
	m.unsealing = nil
	m.mu.Unlock()
	began, left := time.Now(), false
	err := queue.eachEntry(".", func(e entry) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if _, sealed := e.sealedFor(); sealed {
			record, err := e.read()
			left = err != nil || record.Dirty || e.unseal() != nil || left
		}
		return nil
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	if (left || err != nil) && m.unsealing == nil {
		m.unsealing = time.AfterFunc(max(unsealEvery, idleShare*time.Since(began)), m.unsealUploaded)
	}
}

// discard removes a file that was set aside, and the folders that it leaves empty. One that stays
// is offered to the relay again after the next start.
func (q Queue) discard(path string) {
	if q.Folder == "" || !filepath.IsLocal(path) {
		return
	}
	cache := filepath.Dir(q.Whole().Folder)
	for at := filepath.Join(q.tree(tornTree), path); at != cache && os.Remove(at) == nil; {
		at = filepath.Dir(at)
	}
}
