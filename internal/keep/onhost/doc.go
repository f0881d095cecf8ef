// Package onhost runs the processes of one kept mount, and talks to them.
//
//	foreground      `belay mount`: keeps the latest hand-over and replaces the holder
//	└─ holder       owns the descriptors, serves the control socket, replaces the two below
//	   ├─ relay     passes requests between the kernel and the daemon
//	   └─ daemon    the user's program, with whatever it starts
//
// A FUSE mount lives as long as any process has its /dev/fuse descriptor, and the relay's
// state as long as any has its memory file. Foreground and holder each have both, so the
// mount outlives any one process. There is one way to recover: whatever dies takes
// everything below it along, and the relay takes the daemon. A daemon that saves at its exit is
// not killed for that: it finds its socket closed, and has all the time of an unmount.
//
// The invariants:
//
//   - A relay is reaped before the next one starts, because they share their state.
//   - Every process of a daemon is gone before the next daemon starts, so that no
//     operation of the old one lands after the new one has looked.
//   - Once mounted there is always a relay, or one is about to start. It is what frees
//     callers when the daemon stays away.
//   - Foreground, holder and relay never use the mount: they would wait for themselves.
//     What must wait on it runs in a helper process that nobody waits for.
//   - Only a mount that is known to be ours is ever unmounted.
//
// If foreground and holder die together, the kernel severs the mount. The record and the
// note of the files at risk in the state folder let the next `belay mount` clear it and say what was at risk.
package onhost
