package relay

import (
	"errors"
	"slices"
	"time"
)

// The protocol does not show when a daemon with a write cache has uploaded a file. Whoever started
// the daemon can read that cache, so the relay asks there.

// EventCacheQuestion brings a Question, which Relay.Answer must answer. There is one at a time.
const EventCacheQuestion EventKind = "cache-question"

// CacheQuestion asks how files stand in the daemon's write cache.
type CacheQuestion struct {
	ID uint64 `json:"id"`
	// Paths are files or folders, relative to the mount point. They need not be UTF-8.
	Paths [][]byte `json:"paths,omitempty"`
	// Written says that the paths were written lately, so that CacheAbsent should be doubted.
	Written bool `json:"written,omitempty"`
	// Discard has the paths of dropped files whose copies are not needed.
	Discard []string `json:"discard,omitempty"`
}

// CacheAnswer has a report for each path of a question, or none if the cache cannot be reached.
type CacheAnswer struct {
	ID      uint64        `json:"id"`
	Reports []CacheReport `json:"reports,omitempty"`
}

// CacheReport is about one path.
type CacheReport struct {
	State CacheState `json:"state"`
	// Guessed says that the report may cover other files too, whose paths are alike.
	Guessed bool `json:"guessed,omitempty"`
	// Uploads are those that wait at the path or below it. Their paths are relative to it.
	Uploads []Upload `json:"uploads,omitempty"`
}

// CacheState says what the daemon's death would do to a cached file. Of several files, the
// greatest state counts.
type CacheState uint8

const (
	// CacheAbsent means that the cache does not have the file.
	CacheAbsent CacheState = iota
	// CacheUploaded means that the store has it.
	CacheUploaded
	// CacheSafe means that the next daemon will upload it, whenever this one dies.
	CacheSafe
	// CacheUnsafe means that it awaits its upload, and that the next daemon might drop it.
	CacheUnsafe
)

// cachePatience is how long a task waits for an answer.
const cachePatience = 5 * time.Second

var errNoAnswer = errors.New("the daemon's write cache cannot be read")

// cacheInquiry is the question that a session has open, or had last.
type cacheInquiry struct {
	id     uint64
	open   bool
	waiter *task
	answer CacheAnswer
}

// Answer delivers the answer to an EventCacheQuestion.
func (r *Relay) Answer(answer CacheAnswer) {
	r.mailbox.post(func() {
		if r.session == nil || r.session.inquiry.id != answer.ID {
			return
		}
		inquiry := &r.session.inquiry
		inquiry.open, inquiry.answer = false, answer
		if at := slices.Index(r.scheduler.sleeping, inquiry.waiter); at >= 0 {
			r.scheduler.sleeping = slices.Delete(r.scheduler.sleeping, at, at+1)
			r.scheduler.wake(inquiry.waiter)
		}
	})
}

// askCache returns a report for each path. While an answer is overdue, it fails at once.
func (t *task) askCache(question CacheQuestion) ([]CacheReport, error) {
	defer t.latchAll(latchKey{kind: latchCache})()
	inquiry := &t.s.inquiry
	if t.s.severed {
		return nil, errSevered
	} else if inquiry.open {
		return nil, errNoAnswer
	}
	// No two sessions have the same time, so a late answer fits no other question.
	question.ID = max(inquiry.id+1, uint64(t.clock.now()))
	*inquiry = cacheInquiry{id: question.ID, open: true, waiter: t}
	defer func() { inquiry.waiter, inquiry.answer = nil, CacheAnswer{} }()
	t.emit(Event{Kind: EventCacheQuestion, Run: t.s.Run, Question: &question})
	for deadline := t.now + cachePatience; inquiry.open && t.now < deadline; {
		if err := t.sleep(); err != nil {
			return nil, err
		}
	}
	if inquiry.open || len(inquiry.answer.Reports) != len(question.Paths) {
		return nil, errNoAnswer
	}
	return inquiry.answer.Reports, nil
}
