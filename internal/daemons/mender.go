package daemons

import (
	"errors"
	"sync"
	"time"
)

// Mender looks after a daemon's queue: it puts it in order between two runs, and answers the relay's
// questions about rclone's write cache during one. The zero value is ready for use.
type Mender struct {
	// mu protects the fields below, and the seals on the records.
	mu sync.Mutex
	// queue is that of the daemon which mounted last.
	queue Queue
	// interrupted has the uploads that the daemon before it may have begun, under names that end
	// in interruptedSuffix.
	interrupted       map[string]bool
	interruptedSuffix string
	// unsealing is set while some record may have a seal to take off.
	unsealing *time.Timer
}

// Mend makes what the last daemon left fit for the next one. No process of the last may be running.
func (m *Mender) Mend(q Queue) error {
	err := q.checkFolders()
	if err == nil {
		err = q.BeforeRestart.Empty()
	}
	return errors.Join(err, m.mendCache(q))
}
