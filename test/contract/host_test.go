package contract

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/test/harness"
)

// host is `belay mount`.
type host struct {
	t     *testing.T
	mount *harness.Mount
}

func newHost(t *testing.T) keeper { return &host{t: t} }

func (h *host) start(store *harness.Store, settings keep.Settings) (dir string, err error) {
	h.mount, err = harness.Start(store, harness.Options{Flags: []string{
		"--give-up", settings.GiveUp.String(), "--start-timeout", settings.StartTimeout.String(),
		"--journal-memory", fmt.Sprint(settings.Journal.Memory), "--journal-spill", fmt.Sprint(settings.Journal.Spill),
	}})
	if err != nil {
		return "", err
	}
	h.t.Cleanup(func() {
		if h.t.Failed() {
			h.t.Log(h.mount.Log())
		}
		harness.Check(h.t, h.mount.Close())
	})
	return h.mount.Dir, nil
}

func (h *host) serving() harness.Status {
	status, err := h.mount.Await(harness.Status.Whole)
	harness.Check(h.t, err)
	return status
}

func (h *host) daemon() int   { return h.serving().DaemonPID }
func (h *host) relay() int    { return h.serving().RelayPID }
func (h *host) launcher() int { return h.serving().HolderPID }
func (h *host) log() string   { return h.mount.Log() }

func (h *host) killRelay() {
	_, err := h.mount.Restart(harness.RoleRelay)
	harness.Check(h.t, err)
}

func (h *host) control(verb string, args ...string) (harness.Result, error) {
	return harness.Belay(slices.Concat([]string{verb, "--state-dir", h.mount.StateDir, h.mount.Dir}, args)...)
}

func (h *host) replace(argv []string) error {
	if result, err := h.control("upgrade", append([]string{"--"}, argv...)...); err != nil {
		return errors.New(result.Stderr)
	}
	return nil
}

func (h *host) end() (told string, lost bool) {
	result, err := h.control("unmount")
	return result.Stderr, err != nil
}

func (h *host) inCrashLoop() bool {
	table, tableErr := h.control("status")
	text, textErr := h.control("status", "-o", "json")
	harness.Check(h.t, errors.Join(tableErr, textErr))
	return strings.Contains(table.Stdout, "crash loop") && strings.Contains(text.Stdout, `"crashLoop"`)
}
