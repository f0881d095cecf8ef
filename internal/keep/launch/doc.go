// Package launch runs an unmodified FUSE daemon so that it serves a socket in the belief that it
// is /dev/fuse.
//
// A seccomp filter stops the daemon's call of mount(2) and reports it to a Trap, which puts the
// socket in place of the descriptor named in the call, and makes the call return 0. A daemon that
// leaves mounting to fusermount finds a stand-in on its PATH, which makes the same call on its
// behalf. Where a container's profile refuses mount(2), that refusal outranks the filter: the
// daemon turns to fusermount, and the stand-in asks at a socket instead.
//
// Daemons look at their mount point. A View gives each run what a first start would find there, a
// bare folder, and a mount once it has asked for one. A Run follows the daemon from its start until
// every process of it is gone, on a host as in a pod.
//
// The filter is no sandbox: it guides a cooperating program, with that program's rights.
// If the launcher dies, the daemon's later calls of mount(2) fail with ENOSYS.
package launch
