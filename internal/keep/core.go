package keep

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"github.com/belay-storage/belay/internal/relay"
)

// Core is a relay that runs in this process, with the notes that it keeps in the mount's folder.
type Core struct {
	*relay.Relay
	// AtRisk keeps the note of the files at risk.
	AtRisk  *AtRiskWriter
	hidden  *HiddenNotes
	files   []*os.File
	running sync.WaitGroup
}

// CoreConfig describes a Core.
type CoreConfig struct {
	// Relay lacks what the other fields give. Its Events and AtRisk may be nil.
	Relay relay.Config
	// Device, State and Spill are descriptors that the Core takes over.
	Device, State, Spill int
	// Folder has the notes, and MountID is the same for each relay of the mount.
	Folder, MountID string
	Notifiers       Notifiers
	// Stopped hears why the relay has stopped, which is nil after Stop.
	Stopped func(error)
}

// StartCore takes over a mount from its state. No other relay may be using that.
func StartCore(config CoreConfig) (*Core, error) {
	inner := config.Relay
	device, err := unpolledDevice(config.Device)
	inner.Device, inner.State, inner.Spill = device, os.NewFile(uintptr(config.State), "state"), os.NewFile(uintptr(config.Spill), "spill")
	c := &Core{
		AtRisk: NewAtRiskWriter(config.Folder, inner.Log), hidden: OpenHiddenNotes(config.Folder, config.MountID, inner.Log),
		files: []*os.File{device, inner.State, inner.Spill},
	}
	inner.Hidden, inner.Leftovers = c.hidden.Note, c.hidden.Leftovers()
	inner.OpenNotifier = func() (io.WriteCloser, error) { return config.Notifiers(device) }
	inner.Events = func(event relay.Event) {
		if c.AtRisk.Refresh(); config.Relay.Events != nil {
			config.Relay.Events(event)
		}
	}
	inner.AtRisk = func(files []relay.FileStatus) {
		if c.AtRisk.Note(files); config.Relay.AtRisk != nil {
			config.Relay.AtRisk(files)
		}
	}
	if err == nil {
		c.Relay, err = relay.New(inner)
	}
	if err != nil {
		c.closeFiles()
		return nil, err
	}
	c.AtRisk.Follow(c.Relay)
	c.running.Go(func() { config.Stopped(c.run()) })
	return c, nil
}

// run outlives a state that crashes the relay, because this process may have the only copy of other mounts.
func (c *Core) run() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the relay crashed: %v\n%s", cause, debug.Stack())
		}
	}()
	return c.Run()
}

// Stop returns once the relay has let go of the state. tidy says that the mount has ended with every file closed.
func (c *Core) Stop(tidy bool) {
	c.Close()
	c.running.Wait()
	if c.hidden.Flush(); tidy {
		c.hidden.ForgetOwn()
	}
	c.closeFiles()
}

func (c *Core) closeFiles() {
	for _, file := range c.files {
		_ = file.Close() // Nothing is written at a close.
	}
}
