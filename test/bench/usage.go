package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// processes is a set of process IDs.
type processes []int

// belayProcesses returns every process of a mount that is not the daemon's.
func belayProcesses(m *harness.Mount) (processes, error) {
	status, err := m.Await(harness.Status.Whole)
	if err != nil {
		return nil, err
	}
	binary, err := os.Stat(fmt.Sprintf("/proc/%d/exe", status.RelayPID))
	if err != nil {
		return nil, err
	}
	own := processes{m.Foreground.PID, status.HolderPID, status.RelayPID}
	for _, pid := range m.Processes() {
		program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
		if err == nil && os.SameFile(program, binary) && pid != status.DaemonPID && !slices.Contains(own, pid) {
			own = append(own, pid)
		}
	}
	return own, nil
}

// cpu returns the processor time used so far, in the kernel and outside it.
func (p processes) cpu() (time.Duration, error) {
	const schedulerClock = 2
	var total time.Duration
	for _, pid := range p {
		var used unix.Timespec
		// This is the clock ID that clock_getcpuclockid(3) makes.
		if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
			return 0, fmt.Errorf("read the processor time of process %d: %w", pid, err)
		}
		total += time.Duration(used.Nano())
	}
	return total, nil
}

// memory returns the processes' PSS in bytes. PSS misses the pages of a memory file
// that nobody has touched through a mapping, so each such file counts once and in full.
func (p processes) memory() (int64, error) {
	var total int64
	memoryFiles := map[uint64]int64{}
	for _, pid := range p {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		for line := range strings.Lines(string(rollup)) {
			var field string
			var kib int64
			if _, err := fmt.Sscan(line, &field, &kib); err == nil && (field == "Pss_Anon:" || field == "Pss_File:") {
				total += kib << 10
			}
		}
		links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		if err != nil {
			return 0, err
		}
		for _, link := range links {
			var st unix.Stat_t
			if target, _ := os.Readlink(link); strings.HasPrefix(target, "/memfd:") && unix.Stat(link, &st) == nil {
				memoryFiles[st.Ino] = st.Blocks * 512
			}
		}
	}
	for _, size := range memoryFiles {
		total += size
	}
	return total, nil
}

func belayMemory(m *harness.Mount) (int64, error) {
	own, err := belayProcesses(m)
	if err != nil {
		return 0, err
	}
	return own.memory()
}

func inMiB(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/mib) }
