package sentinel

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"sync"
	"time"
)

// probeWait is how long a round waits for answers. A later one goes to the next round.
const probeWait = 2 * time.Second

// subject is what one probe speaks for: all mounts of a file system, or one folder.
type subject struct {
	device uint64
	folder string
}

// result is a probe's answer, or how long there has been none.
type result struct {
	answer
	answered bool
	waited   time.Duration
	// stalled is how long its disk has left requests unfinished.
	stalled time.Duration
}

// batch is one run of the helper.
type batch struct {
	kill context.CancelFunc
	// began is zero until the helper has.
	began time.Time
}

// prober asks no subject again while it owes an answer, so a hung mount costs one waiting thread.
type prober struct {
	helper []string
	// mu protects the maps, and each batch's time.
	mu      sync.Mutex
	waiting map[subject]*batch
	answers map[subject]answer
}

func newProber(helper []string) *prober {
	return &prober{helper: helper, waiting: map[subject]*batch{}, answers: map[subject]answer{}}
}

// probe returns each answer once.
func (p *prober) probe(ctx context.Context, wanted map[subject]target) (results map[subject]result, err error) {
	p.keepOnly(wanted)
	var subjects []subject
	var targets []target
	running, kill := context.WithCancel(context.WithoutCancel(ctx))
	b := &batch{kill: kill}
	p.mu.Lock()
	for s, t := range wanted {
		if p.waiting[s] == nil {
			subjects, targets, p.waiting[s] = append(subjects, s), append(targets, t), b
		}
	}
	p.mu.Unlock()
	done := make(chan error, 1)
	go func() { done <- p.run(running, b, subjects, targets) }()
	select {
	case err = <-done:
	case <-time.After(probeWait):
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	results = make(map[subject]result, len(wanted))
	for s := range wanted {
		var r result
		r.answer, r.answered = p.answers[s]
		if b := p.waiting[s]; b != nil && !b.began.IsZero() {
			r.waited = time.Since(b.began)
		}
		results[s] = r
	}
	clear(p.answers)
	return results, err
}

// keepOnly kills each helper that waits for nothing of interest, since it keeps a file system alive.
func (p *prober) keepOnly(wanted map[subject]target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	needed := map[*batch]bool{}
	for s := range wanted {
		needed[p.waiting[s]] = true
	}
	for _, b := range p.waiting {
		if !needed[b] {
			b.kill()
		}
	}
}

// run returns when the helper is gone, which a mount can put off for ever.
func (p *prober) run(ctx context.Context, b *batch, subjects []subject, targets []target) error {
	defer func() {
		b.kill()
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.DeleteFunc(p.waiting, func(_ subject, other *batch) bool { return other == b })
	}()
	if len(targets) == 0 {
		return nil
	}
	input, err := json.Marshal(targets)
	if err != nil {
		return fmt.Errorf("encode the probes: %w", err)
	}
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Stdin, cmd.Stderr = p.helper, bytes.NewReader(input), &complaint
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the probes: %w", err)
	}
	for decoder := json.NewDecoder(output); ; {
		var a answer
		if decoder.Decode(&a) != nil || a.Index >= len(subjects) {
			break
		}
		p.mu.Lock()
		if a.Index < 0 {
			b.began = time.Now()
		} else {
			p.answers[subjects[a.Index]] = a
			delete(p.waiting, subjects[a.Index])
		}
		p.mu.Unlock()
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("run the probes: %w: %s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	return nil
}
