package check

import (
	"fmt"

	"github.com/belay-storage/belay/internal/manifest"
)

var repeatedKey = &Rule{
	Name: "repeated-key", Severity: Warning,
	Summary: "A list of mounts or volumes that is written twice",
	Harm: "Of a key that a mapping has twice, Helm and kubectl take the last, unless they refuse the file. The mounts, volumes or claim templates " +
		"of the first list are dropped, and what the application writes at their paths is lost with the pod.",
	Fix: "Join the two lists under one key.",
}

func (c *checker) checkRepeats(w *manifest.Workload) {
	for _, repeat := range w.Repeats() {
		c.report(repeatedKey.On(w.Object, describeRepeat(repeat), "Join the two lists under one "+repeat.Key+".").At(repeat.Last))
	}
}

func describeRepeat(repeat manifest.Repeat) string {
	return fmt.Sprintf("The key %s is repeated, at lines %d and %d, and all of the first is dropped.", repeat.Key, repeat.First.Line, repeat.Last.Line)
}
