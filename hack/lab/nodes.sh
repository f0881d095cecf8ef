# shellcheck shell=bash
# A node's containerd, kubelet and kube-proxy.

# An awkward lab's nodes have k0s's paths, and a noexec /var/lib/belay as on Container-Optimized OS.
is_awkward() { [[ -e $LAB_DIR/awkward ]]; }
kubelet_dir() { if is_awkward; then echo /var/lib/k0s/kubelet; else echo /var/lib/kubelet; fi; }
runtime_socket() { if is_awkward; then echo /run/k0s/containerd.sock; else echo /run/containerd/containerd.sock; fi; }
# For the tests, which `run` starts.
LAB_KUBELET_DIR=$(kubelet_dir)
export LAB_KUBELET_DIR

make_node() {
	local name=$1 etc pod_cgroups=false no_limits=true
	[[ -z ${LAB_AWKWARD:-} ]] || touch "$LAB_DIR/awkward"
	! has_cgroup_v2 || pod_cgroups=true no_limits=false
	etc=$(disk "$name")/etc
	make_disk "$name"
	cert "$name" kubelet "/O=system:nodes/CN=system:node:$name" "IP:$(ip_of "$name")"
	cert "$name" proxy /CN=system:kube-proxy

	# restrict_oom_score_adj: lowering the score needs CAP_SYS_RESOURCE.
	# disable_cgroup: resource limits need the memory controller, which the lab has only on cgroup v2.
	cat >"$etc/lab/containerd.toml" <<-END
		version = 2
		[grpc]
		address = "$(runtime_socket)"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "pause:lab"
		restrict_oom_score_adj = true
		disable_cgroup = $no_limits
		disable_apparmor = true
		[plugins."io.containerd.grpc.v1.cri".cni]
		bin_dir = "/opt/bin/cni"
	END
	cat >"$etc/cni/net.d/10-lab.conflist" <<-END
		{"cniVersion": "0.4.0", "name": "lab", "plugins": [{
		  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
		  "ipam": {"type": "host-local", "subnet": "10.78.${name#n}.0/24", "dataDir": "/run/cni-ipam"}}]}
	END
	# Eviction and image collection are off: the disk and the memory are the
	# host's, and a collected image could not be pulled again.
	# There is no DNS. With no address for it, kubelet would warn on every pod.
	cat >"$etc/lab/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {x509: {clientCAFile: /etc/lab/ca.crt}}
		tlsCertFile: /etc/lab/kubelet.crt
		tlsPrivateKeyFile: /etc/lab/kubelet.key
		containerRuntimeEndpoint: unix://$(runtime_socket)
		volumePluginDir: /var/lib/flexvolume
		clusterDNS: [127.0.0.1]
		cgroupsPerQOS: $pod_cgroups
		featureGates:
		  InPlacePodVerticalScaling: false # With no pod cgroups, it can make kubelet panic.
		  KubeletCrashLoopBackOffMax: true
		enforceNodeAllocatable: []
		failSwapOn: false
		oomScoreAdj: 0
		evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
		imageGCHighThresholdPercent: 100
	END
	[[ -z ${LAB_IMPATIENT:-} ]] || cat >>"$etc/lab/kubelet.yaml" <<-END
		crashLoopBackOff: {maxContainerRestartPeriod: 1s}
		nodeLeaseDurationSeconds: 12
	END
	[[ -z ${LAB_STATUS_EVERY:-} ]] || echo "nodeStatusUpdateFrequency: $LAB_STATUS_EVERY" >>"$etc/lab/kubelet.yaml"
}

# The unit starts kubelet again whenever it ends, as systemd would.
has_kubelet() { has_daemon "$1" kubelet-unit; }

# start_kubelet NODE [stale]
start_kubelet() {
	local config=kubelet.conf
	need_on "$1"
	if [[ -n ${2:-} ]]; then
		need_stale
		config=kubelet-stale.conf
		stale_config "$(disk "$1")/etc/lab/kubelet.conf"
	fi
	! has_kubelet "$1" || die "kubelet is already running on $1"
	# On cgroup v1, kubelet refuses to start without a memory controller, while runc would
	# write to one. So only kubelet gets it, read-only; all its other mounts
	# still propagate to and from the node.
	daemon "$1" kubelet-unit sh -c 'while :; do "$@" >>/var/log/kubelet.log 2>&1; sleep 1; done' - \
		unshare --mount --propagation unchanged sh -ec '
		echo $$ >/run/kubelet.pid
		if [ -d /sys/fs/cgroup/memory ]; then
			mount --make-private /sys/fs/cgroup
			mount -t cgroup -o memory cgroup /sys/fs/cgroup/memory
			mount -o remount,bind,ro /sys/fs/cgroup/memory
		fi
		exec "$@"' - \
		env GOGC=400 kubelet --config=/etc/lab/kubelet.yaml --kubeconfig=/etc/lab/$config --node-ip="$(ip_of "$1")" \
		--root-dir="$(kubelet_dir)" --node-labels=belay.dev/drill=true -v=2
	wait_for 30 "kubelet on $1" has_daemon "$1" kubelet
}

stop_kubelet() {
	has_kubelet "$1" || die "kubelet is not running on $1"
	inside "$1" bash -ec 'group=$(</run/kubelet-unit.pid); kill -KILL -- "-$group"
		while kill -0 -- "-$group" 2>/dev/null; do sleep 0.1; done; rm -f /run/kubelet{,-unit}.pid'
}

start_runtime() {
	boot "$1"
	# ctr finds the socket by this link, which leads nowhere in a pod that has only /run/containerd.
	! is_awkward || inside "$1" sh -ec 'mkdir -p /run/containerd; ln -s "$0" /run/containerd/containerd.sock' "$(runtime_socket)"
	daemon "$1" containerd containerd --config /etc/lab/containerd.toml
	wait_for 60 "containerd on $1" inside "$1" test -S /run/containerd/containerd.sock
	import_images "$1"
}

start_agents() {
	start_kubelet "$1"
	# kube-proxy dies if the module nf_conntrack is not loaded. This rule does nothing else.
	inside "$1" iptables --wait --append INPUT --match conntrack --ctstate INVALID
	# The conntrack table size is host-wide; 0 leaves it alone.
	daemon "$1" proxy kube-proxy --kubeconfig=/etc/lab/proxy.conf --proxy-mode=iptables \
		--cluster-cidr=10.78.0.0/16 --conntrack-max-per-core=0 --oom-score-adj=0
}

poweron() {
	start_runtime "$1"
	start_agents "$1"
}

# kill_container NODE ID takes the ID with or without the containerd:// of a pod's status.
kill_container() { inside "$1" ctr -n k8s.io tasks kill --all --signal SIGKILL "${2#containerd://}"; }
