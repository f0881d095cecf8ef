package keep

import (
	"time"

	"github.com/belay-storage/belay/internal/relay"
)

// RelayPatience is how long a relay that works may take to answer.
const RelayPatience = 2 * time.Second

// RescuePatience is how long a relay may take to copy its journal to the rescue folder.
const RescuePatience = 10 * time.Minute

// DefaultUnmountTimeout is how long a daemon may take to store what it holds, unless
// `belay unmount` says otherwise.
const DefaultUnmountTimeout = 10 * time.Minute

// Settings are fixed for the life of a mount.
type Settings struct {
	// GiveUp and HangTimeout are those of relay.Config.
	GiveUp      time.Duration `json:"giveUp"`
	HangTimeout time.Duration `json:"hangTimeout"`
	// StartTimeout is how long a daemon may take from its start to answering INIT.
	StartTimeout time.Duration `json:"startTimeout"`
	Journal      relay.Limits  `json:"journal"`
}

// PausePatience bounds the wait for requests in the daemon's hands. One may be a lock that
// never comes, or the daemon may hang; recovery settles those as after a crash.
func (s Settings) PausePatience() time.Duration { return min(3*time.Second, s.GiveUp/4) }

// TrialPatience bounds a new daemon's start. It leaves the old one time to come back before
// waiting callers give up.
func (s Settings) TrialPatience() time.Duration {
	return min(s.StartTimeout, max(s.GiveUp/2, RelayPatience))
}
