package main

import (
	"errors"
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

// ownCPU is that of this process, and of the programs that it has run.
func ownCPU() (time.Duration, error) {
	var children unix.Rusage
	self, err := processes{os.Getpid()}.cpu()
	err = errors.Join(err, unix.Getrusage(unix.RUSAGE_CHILDREN, &children))
	return self + time.Duration(children.Utime.Nano()+children.Stime.Nano()), err
}

// switches counts the times that a thread has been given a core.
func (p processes) switches() (total int64) {
	for _, pid := range p {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // The pattern is valid.
		for _, thread := range threads {
			var ran, waited, turns int64
			text, _ := os.ReadFile(thread) // It may have exited.
			_, _ = fmt.Sscan(string(text), &ran, &waited, &turns)
			total += turns
		}
	}
	return total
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
