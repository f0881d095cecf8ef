// Package onhost runs the processes of one kept mount, and talks to them.
//
//	foreground      `belay mount`: keeps the latest hand-over and replaces the holder
//	└─ holder       owns the descriptors, serves the control socket, keeps the two below running
//	   ├─ relay     passes requests between the kernel and the daemon
//	   └─ daemon    the user's program, with whatever it starts
//
// A FUSE mount lives as long as any process has its /dev/fuse descriptor, and the relay's
// state as long as any has its memory file. Foreground and holder each have both, so the
// mount outlives any one process. Whatever dies takes everything below it along.
// The daemon's starts and ends are those of keep.Supervisor.
//
// The invariants:
//
//   - A relay is reaped before the next one starts, because they share their state.
//   - Once mounted there is always a relay, or one is about to start. It is what frees
//     callers when the daemon stays away.
//   - Foreground, holder and relay never use the mount: they would wait for themselves.
//     What must wait on it runs in a helper process that nobody waits for.
//   - Only a mount that is known to be ours is ever unmounted.
//
// If foreground and holder die together, the kernel severs the mount. The record and the
// note of the files at risk in the state folder let the next `belay mount` clear it and say what was at risk.
package onhost
