// Package role runs the processes that Belay starts for a mount: a host's holder and relay, a mount
// pod's relay and launcher, the stand-in for fusermount, and their helpers.
//
// It runs them from its initializer, and never returns to main. They need none of Kubernetes, Helm
// or gRPC, whose initializers would cost each of them memory for life, and time at every start.
// Go initializes a package as soon as its imports are, and of those that are ready, the one whose
// path sorts first. So this one comes before most of those libraries, as long as it imports none of them.
// TestAMountsProcessesStartWithoutKubernetes in internal/cli holds it to that.
package role

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/report"
)

// processors is enough for a relay's one goroutine and all that waits beside it. Each further one
// would keep threads and part-used blocks of the heap, on a node that may have a hundred.
const processors = 2

func init() { //nolint:gochecknoinits // See the package's comment.
	if !isRole(os.Args) {
		return
	}
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), processors))
	// Until main begins, this goroutine is tied to its thread, so waking it takes a switch of threads.
	go func() { os.Exit(run(os.Args)) }()
	select {}
}

func isRole(args []string) bool { return keep.IsRole(args) || servedBy(args) != nil }

// statusError ends a role with that exit status, and no message.
type statusError int

func (e statusError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// run returns the exit status of a command line for which isRole holds.
func run(args []string) int {
	var err error
	if keep.IsRole(args) {
		err = onhost.RunRole(args)
	} else {
		err = servedBy(args)(args[3:])
	}
	if status, chosen := errors.AsType[statusError](err); chosen {
		return int(status)
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", report.Printable(filepath.Base(args[0])), report.Lines(err.Error()))
		return 1
	}
	return 0
}
