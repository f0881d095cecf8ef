package supervise

// CheckpointText is the reason for a restart that is no failure.
const CheckpointText = "checkpoint, to have the daemon store what it held"

// Checkpoint is a restart that the relay has asked for. A nil one stands for none.
type Checkpoint struct {
	// parting and exitedAt are zero while the daemon is still there.
	parting  Parting
	exitedAt Instant
	// failed says that a later daemon has failed, and greeted that one has answered INIT.
	failed, greeted bool
}

// Parted records how the dismissed daemon ended.
func (c *Checkpoint) Parted(how Parting) { c.parting, c.exitedAt = how, Now() }

// NextGreeted records that a later daemon has answered INIT.
func (c *Checkpoint) NextGreeted() {
	if c != nil {
		c.greeted = true
	}
}

// NextFailed records that a later daemon has died, or did not start.
func (c *Checkpoint) NextFailed() {
	if c != nil {
		c.failed = true
	}
}

// GoesWell says that there is a checkpoint, and that no daemon has failed in it.
func (c *Checkpoint) GoesWell() bool { return c != nil && !c.failed && c.parting != Killed }

// AfterCleanExit returns relay.Daemon.AfterCleanExit for the next daemon.
func (c *Checkpoint) AfterCleanExit() bool { return c.GoesWell() && c.parting.Clean() }

// CannotBeChecked says that the daemon has exited cleanly, and that an ending should wait no longer
// for another to show what it stored. late says that the ending's time is up.
func (c *Checkpoint) CannotBeChecked(late bool) bool {
	return c != nil && c.parting.Clean() && !c.greeted && (late || c.failed && c.exitedAt.Elapsed() > HungAfter)
}
