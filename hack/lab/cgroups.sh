# shellcheck shell=bash
# Each machine has a cgroup of its own, which is the top of all that it sees. The lab writes to no
# cgroup that it did not make.

CGROUP=k8s-lab-$(cksum <<<"$LAB_DIR" | cut -d' ' -f1)

has_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

if has_cgroup_v2; then
	CONTROLLERS=(cpu cpuset io memory pids)
	HIERARCHIES=(/sys/fs/cgroup)
	# A cgroup that hands controllers down may have no processes, so a machine's are in a child.
	LEAF=/system
else
	# "memory" is left out on purpose: the cluster stays in the caller's memory
	# cgroup, under the caller's limit, and creates nothing there.
	CONTROLLERS=(cpu cpuacct cpuset devices freezer blkio pids)
	HIERARCHIES=("${CONTROLLERS[@]/#//sys/fs/cgroup/}")
	LEAF=
fi

# lacking FILE prints the lab's controllers that a file of the top cgroup does not list.
lacking() {
	local c lack=()
	for c in "${CONTROLLERS[@]}"; do [[ " $(<"/sys/fs/cgroup/$1") " == *" $c "* ]] || lack+=("$c"); done
	echo "${lack[*]}"
}

need_cgroups() {
	local lack
	if ! has_cgroup_v2; then
		[[ -e /sys/fs/cgroup/cpuset/tasks ]] || die "the lab needs cgroups, v1 or v2, mounted at /sys/fs/cgroup"
		return
	fi
	[[ -w /sys/fs/cgroup ]] || die "/sys/fs/cgroup is read-only: run the lab outside this container, or in a privileged one"
	lack=$(lacking cgroup.controllers)
	[[ -z $lack ]] || die "/sys/fs/cgroup lacks these controllers: $lack. In a container, have the host delegate them to it." \
		"Otherwise look for cgroup_disable in /proc/cmdline"
	lack=$(lacking cgroup.subtree_control)
	[[ -z $lack ]] || die "/sys/fs/cgroup does not delegate these controllers: $lack. The lab changes no cgroup but its own, so run this first:" \
		$'\n'"  echo '+${lack// / +}' >/sys/fs/cgroup/cgroup.subtree_control" \
		$'\n'"In a container, that works only once its processes are in a cgroup below the top."
}

delegate_controllers() { echo "${CONTROLLERS[@]/#/+}" >"$1/cgroup.subtree_control"; }

make_cgroups() {
	local dir
	for dir in "${HIERARCHIES[@]}"; do mkdir -p "$dir/$CGROUP/$1$LEAF"; done
	# By default a whole cluster would weigh as much as one process beside it.
	if has_cgroup_v2; then
		echo 800 >"/sys/fs/cgroup/$CGROUP/cpu.weight"
		delegate_controllers "/sys/fs/cgroup/$CGROUP"
		return
	fi
	echo 8192 >"/sys/fs/cgroup/cpu/$CGROUP/cpu.shares"
	# A new cpuset takes no process until it has been given CPUs and memory nodes.
	for dir in "/sys/fs/cgroup/cpuset/$CGROUP"{,"/$1"}; do
		cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
		cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
	done
}

remove_cgroups() {
	local dir
	for dir in "${HIERARCHIES[@]}"; do
		[[ ! -d $dir/$CGROUP/$1 ]] || find "$dir/$CGROUP/$1" -depth -type d -exec rmdir {} + || return
	done
}

# join_cgroups MACHINE [top]: a machine starts in its top cgroup, which so becomes the root of its namespace.
join_cgroups() {
	local dir leaf=$LEAF
	[[ -z ${2:-} ]] || leaf=
	for dir in "${HIERARCHIES[@]}"; do echo $BASHPID >"$dir/$CGROUP/$1$leaf/cgroup.procs"; done
}

# vacate_top_cgroup MACHINE moves a booted machine's processes down, so that its pods can have controllers.
vacate_top_cgroup() {
	local top=/sys/fs/cgroup/$CGROUP/$1 pid
	for pid in $(<"$top/cgroup.procs"); do echo "$pid" >"$top$LEAF/cgroup.procs" || true; done
	delegate_controllers "$top"
}

# mount_cgroups DIR, in a machine's namespaces.
mount_cgroups() {
	local c
	if has_cgroup_v2; then
		mount -t cgroup2 cgroup2 "$1"
		return
	fi
	mount -t tmpfs -o mode=755 tmpfs "$1"
	mkdir "$1/memory"
	for c in "${CONTROLLERS[@]}"; do
		mkdir "$1/$c"
		mount -t cgroup -o "$c" cgroup "$1/$c"
	done
}
