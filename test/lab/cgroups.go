package lab

import (
	"os"
	"slices"
	"strings"
)

// CgroupV2 says whether the lab's nodes have cgroup v2, as they do if this machine has.
func CgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

func missingCgroups() string {
	if !CgroupV2() {
		if _, err := os.Stat("/sys/fs/cgroup/cpuset/tasks"); err != nil {
			return "cgroups"
		}
		return ""
	}
	delegated, _ := os.ReadFile("/sys/fs/cgroup/cgroup.subtree_control")
	for _, controller := range []string{"cpu", "cpuset", "io", "memory", "pids"} {
		if !slices.Contains(strings.Fields(string(delegated)), controller) {
			return "cgroup controllers: echo '+cpu +cpuset +io +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control"
		}
	}
	return ""
}
