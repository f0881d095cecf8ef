package lab

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// logKeeper makes a hard link to each container's log, which kubelet deletes with the pod.
// So the last words of a pod can be read, and with kubelet down too.
type logKeeper struct {
	labDir, kept string
	quit, done   chan struct{}
}

func keepLogs(labDir string) (*logKeeper, error) {
	kept, err := os.MkdirTemp(labDir, "logs-")
	if err != nil {
		return nil, err
	}
	k := &logKeeper{labDir: labDir, kept: kept, quit: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(k.done)
		for {
			k.sweep()
			select {
			case <-k.quit:
				return
			case <-time.After(time.Second):
			}
		}
	}()
	return k, nil
}

func (k *logKeeper) stop() {
	close(k.quit)
	<-k.done
	_ = os.RemoveAll(k.kept)
}

// sweep keeps NAMESPACE_POD_UID/CONTAINER/RESTARTS.log as NAMESPACE_POD_UID_CONTAINER_RESTARTS.
func (k *logKeeper) sweep() {
	paths, _ := filepath.Glob(filepath.Join(k.labDir, "machines/*/var/log/pods/*/*/*.log"))
	for _, path := range paths {
		parts := strings.Split(strings.TrimSuffix(path, ".log"), "/")
		// It fails for a log that is already kept, or has just gone.
		_ = os.Link(path, filepath.Join(k.kept, strings.Join(parts[len(parts)-3:], "_")))
	}
}

// Log is what one run of a container printed.
type Log struct {
	Pod, Container string
	// Run counts the container's restarts before this run.
	Run   int
	Lines []Line
}

// Line is a line of a log.
type Line struct {
	Time time.Time
	Text string
}

// Logs returns the logs of a namespace's pods whose names match a pattern, deleted ones too.
func (c *Cluster) Logs(namespace, pattern string) ([]Log, error) {
	c.logs.sweep()
	return c.logs.read(namespace + "_" + pattern + "_*")
}

// podLogs returns one pod's logs, each container's in the order of its runs.
func (c *Cluster) podLogs(pod *corev1.Pod) ([]Log, error) {
	return c.logs.read(pod.Namespace + "_" + pod.Name + "_" + string(pod.UID) + "_*")
}

func (k *logKeeper) read(pattern string) ([]Log, error) {
	paths, err := filepath.Glob(filepath.Join(k.kept, pattern))
	var logs []Log
	for _, path := range paths {
		parts := strings.Split(filepath.Base(path), "_")
		run, runErr := strconv.Atoi(parts[4])
		data, readErr := os.ReadFile(path)
		err = errors.Join(err, runErr, readErr)
		logs = append(logs, Log{Pod: parts[1], Container: parts[3], Run: run, Lines: parseLog(string(data))})
	}
	slices.SortFunc(logs, func(a, b Log) int {
		return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Container, b.Container), cmp.Compare(a.Run, b.Run))
	})
	return logs, err
}

// parseLog reads the runtime's format: TIME STREAM FLAG TEXT.
func parseLog(data string) []Line {
	var lines []Line
	for line := range strings.Lines(data) {
		line, whole := strings.CutSuffix(line, "\n")
		fields := strings.SplitN(line, " ", 4)
		if at, err := time.Parse(time.RFC3339Nano, fields[0]); err == nil && whole && len(fields) == 4 {
			lines = append(lines, Line{Time: at, Text: fields[3]})
		}
	}
	return lines
}
