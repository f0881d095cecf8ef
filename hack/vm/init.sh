#!/bin/bash
# Runs the command in the guest, reports its status and powers off. It is process 1, or systemd's service.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
trap '/vm/bin/busybox poweroff -nf' EXIT
set -e

if [[ $$ == 1 ]]; then
	mount -t sysfs sysfs /sys
	mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
	echo '+cpu +cpuset +io +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
	mkdir /dev/pts /dev/shm
	mount -t devpts devpts /dev/pts
	mount -t tmpfs tmpfs /dev/shm
	mount -t tmpfs -o mode=755 tmpfs /run
	ln -s /proc/self/fd /dev/fd
	for spec in stdin:0 stdout:1 stderr:2; do ln -s "fd/${spec#*:}" "/dev/${spec%:*}"; done
	ulimit -Hn 524288 # As systemd does.
	/vm/bin/busybox hostname vm
	/vm/bin/busybox ip link set lo up
fi
# There is no udev to do these.
/vm/bin/modprobe -a fuse loop
chmod 666 /dev/fuse
mountpoint -q /sys/fs/fuse/connections || mount -t fusectl fusectl /sys/fs/fuse/connections
port() {
	local name
	name=$(grep -lx "$1" /sys/class/virtio-ports/*/name)
	echo "/dev/$(basename "${name%/name}")"
}

# A port can be opened only once, which would break a command that opens /dev/stdout.
mkfifo /vm/output
cat /vm/output >"$(port output)" &
copier=$!
status=0
(cd "$(</vm/folder)" && exec env -i PATH=$PATH HOME=$HOME bash /vm/command) </dev/null >/vm/output 2>&1 || status=$?
# What the command left running may keep the pipe open.
timeout 5 tail --pid=$copier --sleep-interval=0.1 -f /dev/null || true
echo $status >"$(port status)"
