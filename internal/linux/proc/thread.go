package proc

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// OnSpareThread does work that changes a thread for good, as a seccomp filter or another namespace
// does. The thread ends with the work. It is never the main one, which cannot end, and which
// /proc/self describes.
func OnSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			done <- OnSpareThread(work)
			return
		}
		done <- work()
	}()
	return <-done
}
