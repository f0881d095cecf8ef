#!/usr/bin/env bash
# Runs in a guest with systemd: starts a lab on cgroup v2, and writes to a scratch volume in it.
set -euo pipefail
[[ -x /vm/init ]] || { echo "This changes the top cgroup, so it is only for a guest: run hack/vm-lab.sh" >&2; exit 2; }
export LAB_NODES=1 LAB_DAEMONS=''
lab=hack/lab.sh
top=/sys/fs/cgroup
logs=/var/tmp/k8s-lab/machines

# The class allows 1 MiB/s. A limit lets a first burst through, so 8 MiB take a little less than 8 s.
MIB=8 LEAST_MS=6000

ok() { echo "ok: $*"; }
fail() { echo "FAIL: $*"; exit 1; }
trap '[[ $? == 0 ]] || tail -n 15 $logs/*/var/log/{init,apiserver,containerd,kubelet}.log $logs/n1/var/log/pods/*/*/*.log 2>/dev/null' EXIT
in_pod() { $lab exec n1 ctr -n k8s.io tasks exec --exec-id "x$RANDOM" "$container" "$@"; }
milliseconds() {
	local began=${EPOCHREALTIME/./}
	"$@" >&2 || return
	echo $(((${EPOCHREALTIME/./} - began) / 1000))
}

# systemd delegates only the controllers that its own units use.
before=$(<$top/cgroup.subtree_control)
! refusal=$($lab up 1 2>&1) || fail "the lab started with only these controllers: $before"
[[ $(<$top/cgroup.subtree_control) == "$before" ]] || fail "the lab changed the top cgroup"
advice=$(grep "^  echo '+" <<<"$refusal") || fail "the lab gave no advice: $refusal"
eval "$advice"
ok "the lab refused, and said to run$advice"

hack/lab-install.sh --set guard.enabled=false,holder.enabled=false,sentinel.enabled=false
$lab kubectl create --validate=false -f - <<-END
	apiVersion: storage.k8s.io/v1
	kind: StorageClass
	metadata: {name: slow}
	provisioner: csi.belay.dev
	volumeBindingMode: WaitForFirstConsumer
	parameters: {kind: scratch, iops: "500", bandwidth: 1Mi}
	---
	apiVersion: v1
	kind: Pod
	metadata: {name: noisy}
	spec:
	  terminationGracePeriodSeconds: 1
	  containers:
	    - {name: app, image: "busybox:lab", command: [sleep, "86400"], volumeMounts: [{name: data, mountPath: /data}]}
	  volumes:
	    - name: data
	      ephemeral:
	        volumeClaimTemplate:
	          spec: {storageClassName: slow, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}
END
$lab kubectl wait --for=condition=Ready --timeout=20m pod/noisy
read -r uid container < <($lab kubectl get pod noisy -o jsonpath='{.metadata.uid} {.status.containerStatuses[0].containerID}{"\n"}')
container=${container#containerd://}
cgroup=$(echo $top/k8s-lab-*/n1/kubepods/besteffort/"pod$uid")
read -r device limits <"$cgroup/io.max" || fail "the pod has no limit"
[[ $limits == "rbps=1048576 wbps=1048576 riops=500 wiops=500" ]] || fail "the pod's io.max has $limits"
ok "the pod's io.max has $device $limits"
[[ -z $($lab kubectl get events --field-selector reason=LimitWeaker -o name) ]] || fail "the limit is said to be weaker"

data=$($lab exec n1 findmnt -rn -o MAJ:MIN,TARGET | awk -v device="$device" '$1 == device { path = $2 } END { print path }')
write() { "$1" dd if=/dev/zero of="$2" bs=1M count=$MIB "${@:3}"; }
on_node() { $lab exec n1 "$@"; }
took=$(milliseconds write on_node "$data/control" conv=fsync)
((took < LEAST_MS / 2)) || fail "the volume takes $took ms with no limit, so nothing can be told"
ok "$MIB MiB from outside the pod took $took ms"

took=$(milliseconds write in_pod /data/direct oflag=direct)
((took >= LEAST_MS)) || fail "direct writes took only $took ms"
ok "$MIB MiB of direct writes took $took ms"

# The pod never syncs. The node does, from outside the pod's cgroup.
buffered() { write in_pod /data/buffered && on_node sync "$data/buffered"; }
took=$(milliseconds buffered)
((took >= LEAST_MS)) || fail "buffered writes reached the device in only $took ms"
ok "$MIB MiB of buffered writes reached the device in $took ms"

$lab kubectl delete pod noisy --timeout=10m
! grep -rs --include=io.max "^$device " $top/k8s-lab-* || fail "the limit outlived the pod"
ok "the limit went with the pod"

$lab down
! ls -d $top/k8s-lab-* 2>/dev/null || fail "the lab left its cgroup"
[[ -z $(losetup -a) ]] || fail "the lab left a loop device"
ok "down left no cgroup and no loop device"
