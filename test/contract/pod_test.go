package contract

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

// pod is a node plugin and a volume's mount pod.
type pod struct {
	*rig.Volume
	t        *testing.T
	store    *harness.Store
	settings keep.Settings
	current  *rig.Pod
}

func newPod(t *testing.T) keeper {
	return &pod{Volume: rig.NewNode(t).NewVolume(volume.ID(t.Name()), 3*time.Minute), t: t}
}

func (p *pod) startPod(argv []string) *rig.Pod {
	return p.StartPod(p.store, func(told *inpod.Pod) { told.Command, told.Settings = argv, p.settings })
}

func (p *pod) start(store *harness.Store, settings keep.Settings) (string, error) {
	p.store, p.settings = store, settings
	p.current = p.startPod(store.Argv)
	if err := p.Stage(); err != nil {
		return "", err
	}
	return p.Use(), nil
}

// daemon passes over a helper that a script has left.
func (p *pod) daemon() (pid int) {
	harness.Eventually(p.t, func() error {
		for _, child := range p.current.Daemon.Children() {
			if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", child)); string(name) != "sleep\n" && harness.Alive(child) {
				pid = child
				return p.current.Ready()
			}
		}
		return errors.New("no daemon runs")
	})
	return pid
}

func (p *pod) relay() int    { return p.current.Relay.PID() }
func (p *pod) launcher() int { return p.current.Daemon.PID() }
func (p *pod) log() string   { return p.Log() }

func (p *pod) killRelay() {
	p.current.Relay.Kill()
	p.current.Relay.Start()
	p.current.AwaitReady()
}

func (p *pod) replace(argv []string) error {
	next := p.startPod(argv)
	harness.Eventually(p.t, func() error {
		if p.Logged("RollFailed") {
			return nil
		}
		return next.Ready()
	})
	if p.Logged("RollFailed") {
		p.current.AwaitReady()
		return errors.New(p.events("RollFailed"))
	}
	p.current = next
	return nil
}

func (p *pod) events(reason string) (lines string) {
	for line := range strings.Lines(p.Log()) {
		if strings.Contains(line, "reason="+reason) {
			lines += line
		}
	}
	return lines
}

func (p *pod) end() (told string, lost bool) {
	harness.Check(p.t, p.Leave())
	return p.events("WritesLost") + p.events("SaveUnchecked"), p.events("WritesLost") != ""
}

func (p *pod) inCrashLoop() bool { return p.events("DaemonCrashLoop") != "" }
