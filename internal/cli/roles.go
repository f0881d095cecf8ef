//go:build linux

package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/report"
)

// runRole serves the helpers of mount(8) and umount(8), the internal processes of a kept mount and
// the stand-in for fusermount, which are this program under other names. args begins with that name.
func runRole(args []string) (exit int, handled bool) {
	if len(args) == 0 {
		return 0, false
	}
	switch name := filepath.Base(args[0]); name {
	case mountHelper:
		return helperStatus(name, runMountHelper(args[0], args[1:], os.Stderr), os.Stderr), true
	case unmountHelper:
		return helperStatus(name, runUnmountHelper(args[1:], os.Stderr), os.Stderr), true
	}
	handled, err := onhost.RunRole(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", report.Printable(filepath.Base(args[0])), report.Lines(err.Error()))
		return exitFailure, true
	}
	return 0, handled
}
