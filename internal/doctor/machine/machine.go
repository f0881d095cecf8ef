//go:build linux

// Package machine checks the machine that it runs on.
//
// Any path may lie on a FUSE mount that hangs, and a thread that waits there keeps its process from
// exiting. So whatever follows a path of the user's runs in a helper process, which is killed and
// left behind if it is late. It has none of this process's descriptors, so it holds up no pipeline.
package machine

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/keep/onhost"
)

const (
	checkKernel     doctor.Check = "kernel"
	checkDevice     doctor.Check = "fuse-device"
	checkFusermount doctor.Check = "fusermount"
	checkNamespaces doctor.Check = "user-namespaces"
	checkLoop       doctor.Check = "loop-devices"
	checkCgroups    doctor.Check = "cgroups"
	checkState      doctor.Check = "state-folder"
	checkKept       doctor.Check = "kept-mounts"
	checkMounts     doctor.Check = "fuse-mounts"
)

// Machine says how to check it.
type Machine struct {
	Keep onhost.Client
	// Patience is how long an answer may take.
	Patience time.Duration
	// Helper is the command line with which this program, given a check's name as one more
	// argument, calls Help on a Machine with the same Keep.
	Helper []string
}

// Examine makes all checks at once.
func (m Machine) Examine(ctx context.Context) doctor.Report {
	ctx, cancel := context.WithTimeout(ctx, m.Patience)
	defer cancel()
	apart := func(check doctor.Check) func() doctor.Findings {
		return func() doctor.Findings { return m.apart(ctx, check) }
	}
	checks := []struct {
		name doctor.Check
		run  func() doctor.Findings
	}{
		{checkKernel, kernel},
		{checkDevice, device},
		{checkFusermount, apart(checkFusermount)},
		{checkNamespaces, func() doctor.Findings { return userNamespaces(m.helper(ctx, checkNamespaces)) }},
		{checkLoop, loopDevices},
		{checkCgroups, cgroups},
		{checkState, apart(checkState)},
		{checkKept, apart(checkKept)},
		{checkMounts, func() doctor.Findings { return m.fuseMounts(ctx) }},
	}
	found := make([]doctor.Findings, len(checks))
	var group sync.WaitGroup
	for i, check := range checks {
		group.Go(func() { found[i] = check.run() })
	}
	group.Wait()
	var report doctor.Report
	for i, check := range checks {
		report.Add(check.name, found[i])
	}
	return report
}

// Help is the work of a helper.
func (m Machine) Help(check doctor.Check, in io.Reader, out io.Writer) error {
	encoder := json.NewEncoder(out)
	switch check {
	case checkFusermount:
		return encoder.Encode(fusermount())
	case checkState:
		return encoder.Encode(m.stateFolders())
	case checkKept:
		return encoder.Encode(m.keptMounts())
	case checkMounts:
		return m.probe(in, encoder)
	case checkNamespaces:
		return nil // That it has started is the answer.
	default:
		return fmt.Errorf("there is no check %q", check)
	}
}

func (m Machine) helper(ctx context.Context, check doctor.Check) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args = append(slices.Clone(m.Helper), string(check))
	return cmd
}

// answers returns what a helper has said by the time that it ends, or ctx does.
func answers[T doctor.Findings | answer](ctx context.Context, helper *exec.Cmd) (said []T, err error) {
	out, err := helper.StdoutPipe()
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a helper: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = out.Close() })()
	for decoder := json.NewDecoder(out); ; {
		var next T
		if decoder.Decode(&next) != nil {
			break
		}
		said = append(said, next)
	}
	if ctx.Err() == nil {
		return said, helper.Wait()
	}
	// This process may exit before the context's own kill is sent. Wait could take for ever.
	_ = helper.Process.Kill()
	return said, nil
}

func helperFailed(err error) doctor.Findings {
	return doctor.One(doctor.Unknown, "The check could not be made: "+err.Error()+".", "See that /proc is mounted and that this user may start processes.")
}

func (m Machine) apart(ctx context.Context, check doctor.Check) doctor.Findings {
	switch said, err := answers[doctor.Findings](ctx, m.helper(ctx, check)); {
	case len(said) > 0:
		return said[0]
	case err != nil:
		return helperFailed(err)
	}
	return doctor.One(doctor.Problem, fmt.Sprintf("No answer came within %s: a file system or a process that this check asks may hang.", m.Patience),
		"Mend any mount that "+string(checkMounts)+" names, and see what `belay status` waits for. On a busy machine, raise --timeout.")
}
