package node

import "github.com/belay-storage/belay/internal/volume"

// The testbed's profile can give up being kept, to show what other drivers do. Its file system is then
// Config.Unkept, and dies with the plugin. This file has all that the node knows of those modes.

// isKept is true for every volume but those of the testbed.
func isKept(recovery volume.Recovery) bool { return recovery == volume.Survive }

// staysDead says that a severed mount is not made again while a pod has it.
func (s Spec) staysDead() bool { return s.Recovery == volume.None }

const staysDeadAdvice = "With recovery: none it stays dead: delete the pods that use it."

var errDeadForGood = volume.Errorf(volume.Refused,
	"the volume's daemon has died, and with recovery: none its mount stays dead: delete the pods that use it on this node")
