package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/report"
)

func (r *Run) find(target Target) Point {
	if !r.job.View.Has(target) {
		return nil
	}
	return point{r}
}

func (r *Run) refused(err error) {
	if r.monitor.Update(func() { r.refusal = err }); !r.job.HoldOutput {
		r.Log.Warn("refused a mount of the daemon", "reason", err)
	}
}

// mountsElsewhere allows a script its other mounts, but not a command line that names the wrong folder.
func (r *Run) mountsElsewhere(target Target) error {
	if r.job.OneMount {
		return fmt.Errorf("it tried to mount on %s, and no argument names its mount point %s: write that, or %s", target.Path, r.job.View.Path(), Placeholder)
	}
	r.Log.Warn("the daemon makes another FUSE mount, which is not kept", "folder", target.Path)
	return nil
}

// point is a run's side of its daemon's mount calls.
type point struct{ *Run }

func (p point) Mount(call MountCall) error {
	p.mounting.Lock()
	defer p.mounting.Unlock()
	if p.socket < 0 {
		return errors.New("the daemon mounted a second time")
	}
	if err := call.Give(p.socket); err != nil {
		return err
	}
	if supervise.View(&p.monitor, func() bool { return p.mounted == nil }) {
		p.tell(Notice{Mounted: p.inspect(call)})
		same, err := p.job.View.Show(p.told, call.Options)
		if p.told.Err() != nil {
			p.job.View.Hide() // The run may have done that first.
		} else if err != nil {
			p.Log.Warn("the daemon cannot be shown its mount", "error", err)
		}
		p.monitor.Update(func() { p.sameMount = same })
	}
	if call.Succeed() {
		p.closeSocket()
		go p.followServer()
	}
	return nil
}

func (r *Run) closeSocket() {
	link.CloseAll(r.socket)
	r.socket = -1
}

// inspect learns what it can of a daemon while that waits for its mount. It may exit right
// afterwards, and leave the work to a child in another folder.
func (r *Run) inspect(call MountCall) *Mounted {
	daemon := daemons.Identify(call.Options.Subtype, call.Program, r.job.Traits)
	mounted := &Mounted{Options: call.Options, Traits: daemon.RelayTraits(), Started: r.startedAt, QuickExit: daemon.QuickExit(), Daemon: daemon}
	queue, unknown := daemon.FindQueue(call.PID, call.Options.Source)
	refusal := daemon.Refusal(queue, unknown)
	if r.job.Vet != nil {
		refusal = cmp.Or(r.job.Vet(queue), refusal)
	}
	if refusal != nil {
		mounted.Unfit = refusal.Error()
	} else if mounted.Stranded = r.stranded(queue); unknown == nil {
		unknown = r.adopt(queue, mounted)
	}
	if unknown != nil {
		r.Log.Warn("an unmount may not wait for the daemon's uploads", "error", unknown)
	}
	libfuse := supervise.UsesLibfuse(call.PID)
	r.monitor.Update(func() { r.mounted, r.mounter, r.saves, r.libfuse = mounted, call.PID, !mounted.QuickExit, libfuse })
	return mounted
}

// adopt makes a queue the mount's, unless the last one has uploads that this daemon would not see.
func (r *Run) adopt(queue daemons.Queue, mounted *Mounted) (err error) {
	mounted.Traits.Linger = queue.Linger()
	if mounted.Inheritance, err = r.mender.Inheritance(queue, time.Duration(r.started)); err != nil {
		r.Log.Warn("files that wait for their upload may look empty or old afterwards", "error", err)
	}
	if mounted.Stranded != "" {
		return nil // The old queue stays the mount's, so that an unmount does not overlook its uploads.
	}
	return r.Queues.StoreQueue(queue)
}

// stranded names the last daemon's uploads, if one with this queue would not see them.
func (r *Run) stranded(queue daemons.Queue) string {
	last, _ := r.Queues.LoadQueue() // The start has warned of a failure.
	if queue.TakesOver(last) {
		return ""
	}
	uploads, err := last.Pending()
	if err != nil {
		return "what cannot be listed (" + err.Error() + ")"
	}
	return report.Enumerate(uploads)
}

// Remount makes the kernel drop its cached names, which is what daemons use it for. One that changes
// whether the mount can be written would do so for the application too.
func (p point) Remount(readOnly bool) error {
	if supervise.View(&p.monitor, func() bool { return p.sameMount && readOnly == (p.mounted.Options.Flags&unix.MS_RDONLY != 0) }) {
		return ErrLeftToKernel
	}
	return nil
}

// Unmount tells a daemon that tidies up from one that means to end its mount. The first has closed
// its socket, or was told to end. The second is treated as the kernel would, and its exit decides.
func (p point) Unmount(flags int) error {
	use := Dismissed
	if p.job.Use != nil && p.told.Err() == nil && p.stillServes() {
		use = p.job.Use()
	}
	if use == InUse && flags&unix.MNT_DETACH == 0 {
		return unix.EBUSY
	}
	p.job.View.Hide()
	p.monitor.Update(func() { p.sameMount = false })
	switch use {
	case InUse:
		go p.awaitLastClose()
	case Unused:
		p.tellUnmounted()
	case Dismissed:
	}
	return nil
}

// awaitLastClose completes a lazy unmount.
func (r *Run) awaitLastClose() {
	for supervise.Sleep(r.told, time.Second) {
		if r.job.Use() == Unused {
			r.tellUnmounted()
			return
		}
	}
}

func (r *Run) tellUnmounted() {
	r.tell(Notice{Unmounted: true, Signalled: supervise.View(&r.monitor, func() *proc.SignalCount { return r.signals }).Any()})
}

func (r *Run) stillServes() bool {
	var server proc.ID
	var certain bool
	if r.monitor.Update(func() { server, certain = r.server, r.certain }); !certain {
		server, _ = r.socketHolder()
	}
	has, _ := proc.HasOpen(server.PID, r.socketName)
	return has
}

// followServer keeps track of the process that has the socket, which changes when a daemon puts
// itself in the background. A pod's relay cannot say: it is in another PID namespace.
func (r *Run) followServer() {
	// The socket may be on its way from a stand-in, or its process on the way to another parent.
	const looks, interval = 50, 20 * time.Millisecond
	for misses := 0; misses < looks; misses++ {
		server, hidden := r.socketHolder()
		found, certain := server != proc.ID{}, false
		r.monitor.Update(func() {
			if certain = r.certain; !certain && (found || hidden) {
				r.server = server
			}
		})
		if found {
			misses = 0
		}
		if certain || found && server.Wait(r.running) != nil || !found && !supervise.Sleep(r.running, interval) {
			return
		}
	}
}

// socketHolder returns the first process that has the socket. hidden says that one does not show its descriptors.
func (r *Run) socketHolder() (holder proc.ID, hidden bool) {
	for _, process := range r.Processes() {
		if process.Exiting || strings.Contains(process.Name, "fuserm") {
			continue
		}
		has, err := proc.HasOpen(process.PID, r.socketName)
		if has {
			return process.ID, false
		}
		hidden = hidden || errors.Is(err, os.ErrPermission)
	}
	return proc.ID{}, hidden
}
