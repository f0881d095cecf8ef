package relay

import (
	"iter"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// task is a coroutine that does one job with one daemon. Only one task runs at a
// time, so tasks share the state without locks, but after anything that can suspend
// it a task must assume that others have run.
type task struct {
	*Relay
	s   *session
	req *request    // nil for the relay's own work
	who wire.Caller // whom the daemon is told that it serves
	// sentAt is the request count when the task's last call went out.
	sentAt uint64
	pinned []state.NodeRef
	reply  wire.Reply

	job     func(*task)
	resume  func() (struct{}, bool)
	suspend func(struct{}) bool
	end     func()
}

// scheduler runs tasks in the order in which they became ready.
type scheduler struct {
	ready, sleeping, idle []*task
	busy                  int
	// watchers counts the sleepers that wait for other tasks to end.
	watchers int
}

// spawn queues a job for the current daemon.
func (r *Relay) spawn(job func(*task)) *task {
	c := &r.scheduler
	var t *task
	if last := len(c.idle) - 1; last >= 0 {
		t, c.idle = c.idle[last], c.idle[:last]
	} else {
		t = &task{Relay: r}
		t.resume, t.end = iter.Pull(t.work)
	}
	t.s, t.req, t.who, t.job = r.session, nil, r.owner, job
	c.busy++
	c.wake(t)
	return t
}

func (t *task) work(suspend func(struct{}) bool) {
	t.suspend = suspend
	for {
		t.job(t)
		t.unpinAll()
		t.st.Commit()
		t.job, t.s, t.req, t.reply = nil, nil, nil, wire.Reply{}
		if t.scheduler.busy--; t.scheduler.watchers > 0 {
			t.scheduler.wakeSleepers()
		}
		t.scheduler.idle = append(t.scheduler.idle, t)
		if !suspend(struct{}{}) {
			return
		}
	}
}

// park commits, and suspends the task until something resumes it.
func (t *task) park() {
	t.st.Commit()
	t.suspend(struct{}{})
}

// sleep suspends the task until the next tick, or the daemon's death.
func (t *task) sleep() error {
	if !t.s.severed {
		t.scheduler.sleeping = append(t.scheduler.sleeping, t)
		t.park()
	}
	if t.s.severed {
		return errSevered
	}
	return nil
}

// pauseBriefly suspends the task until another has ended, or as sleep does.
func (t *task) pauseBriefly() error {
	t.scheduler.watchers++
	defer func() { t.scheduler.watchers-- }()
	return t.sleep()
}

// each runs a job for every node, a few at a time, and returns when all are done.
func (t *task) each(nodes []state.NodeRef, job func(*task, state.NodeRef)) {
	for _, n := range nodes {
		t.pin(n)
	}
	t.together(len(nodes), func(worker *task, i int) { job(worker, nodes[i]) })
}

// together runs a job for each number below count, a few at a time, and returns when all are done.
func (t *task) together(count int, job func(*task, int)) {
	const width = 16
	if t.s.severed || count == 0 {
		return
	}
	next, running := 0, min(width, count)
	for range running {
		t.spawn(func(worker *task) {
			for next < count && !worker.s.severed {
				next++
				job(worker, next-1)
			}
			if running--; running == 0 {
				t.scheduler.wake(t)
			}
		})
	}
	t.park()
}

// pin keeps a node in the table until the task ends.
func (t *task) pin(n state.NodeRef) {
	if n != state.Root {
		t.pins[n]++
		t.pinned = append(t.pinned, n)
	}
}

func (t *task) unpinAll() {
	for _, n := range t.pinned {
		if t.pins[n]--; t.pins[n] == 0 {
			delete(t.pins, n)
			t.collect(n)
		}
	}
	t.pinned = t.pinned[:0]
}

func (c *scheduler) wake(t *task) { c.ready = append(c.ready, t) }

func (c *scheduler) wakeSleepers() {
	c.ready = append(c.ready, c.sleeping...)
	c.sleeping = nil
}

func (c *scheduler) run() {
	for i := 0; i < len(c.ready); i++ { //nolint:intrange // tasks add to the queue
		c.ready[i].resume()
	}
	clear(c.ready)
	c.ready = c.ready[:0]
}

func (c *scheduler) retireIdle() {
	for _, t := range c.idle {
		t.end()
	}
	c.idle = nil
}

func (c *scheduler) stop() {
	c.run()
	c.retireIdle()
}
