package cgroup

import (
	"testing"
	"testing/fstest"
)

func TestCPULimitIsFoundAtAnyLevelAndAssumedWhenUnseen(t *testing.T) {
	const v1, v2 = "3:cpuset:/\n2:cpu,cpuacct:/pod/relay\n0::/\n", "0::/pod/relay\n"
	for name, c := range map[string]struct {
		own   string
		files map[string]string
		free  bool
	}{
		"v2 without a limit":        {v2, map[string]string{"cgroup.procs": "", "pod/cpu.max": "max 100000\n", "pod/relay/cpu.max": "max 100000\n"}, true},
		"v2 without the controller": {v2, map[string]string{"cgroup.procs": ""}, true},
		"v2 with its own":           {v2, map[string]string{"cgroup.procs": "", "pod/relay/cpu.max": "400000 100000\n"}, false},
		"v2 with one above":         {v2, map[string]string{"cgroup.procs": "", "pod/cpu.max": "50000 100000\n", "pod/relay/cpu.max": "max 100000\n"}, false},
		"v2 in a container":         {"0::/\n", map[string]string{"cgroup.procs": "", "cpu.max": "50000 100000\n"}, false},
		"v2 outside its namespace":  {"0::/../other\n", map[string]string{"cgroup.procs": ""}, false},
		"v1 without a limit":        {v1, map[string]string{"cpu/cgroup.procs": "", "cpu/pod/relay/cpu.cfs_quota_us": "-1\n"}, true},
		"v1 with one above":         {v1, map[string]string{"cpu/cgroup.procs": "", "cpu/pod/cpu.cfs_quota_us": "50000\n"}, false},
		"v1 in a container":         {v1, map[string]string{"cpu/cgroup.procs": "", "cpu/cpu.cfs_quota_us": "50000\n"}, false},
		"nothing mounted":           {v2, nil, false},
		"no cgroup named":           {"", map[string]string{"cgroup.procs": ""}, false},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.own)}}
		for path, text := range c.files {
			root["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := HasNoCPULimit(root); got != c.free {
			t.Errorf("%s: HasNoCPULimit is %t", name, got)
		}
	}
}
