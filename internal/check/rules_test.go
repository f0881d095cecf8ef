package check

import (
	"strings"
	"testing"
)

const (
	disk     = "csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}"
	deletes  = "persistentVolumeReclaimPolicy: Delete"
	many     = "accessModes: [ReadWriteMany]"
	onePod   = "accessModes: [ReadWriteOncePod]"
	inClass  = "storageClassName: s"
	onNodeA  = "nodeSelector: {kubernetes.io/hostname: a}"
	affinity = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a]}]}]}}"
	exported = "claimRef: {namespace: default, name: c, uid: '1'}"
	bound    = "pv.kubernetes.io/bind-completed: 'yes'"
)

var app = runs("app", "/srv")

func TestImports(t *testing.T) {
	judge(t,
		given("Delete", "import-stale-claimref:error", volume("v", disk, deletes, exported)),
		given("no policy", "import-stays-released:warning", volume("v", disk, exported)),
		given("with its claim's old UID", "import-stale-claimref:error import-bound-claim:error",
			volume("v", disk, deletes, exported), claim(annotated("c, uid: '1'", bound), "volumeName: v")),
		given("reserved by name", "", volume("v", disk, deletes, "claimRef: {namespace: default, name: c}"), claim("c", "volumeName: v")),
		given("a bound claim and a free volume", "", volume("v", disk), claim(annotated("c", bound), "volumeName: v")),
		given("Recycle", "recycle-policy:warning", volume("v", "nfs: {server: s, path: /a}, persistentVolumeReclaimPolicy: Recycle")),
	)
}

func TestDuplicateVolumes(t *testing.T) {
	const share = "nfs: {server: s, path: /a}"
	judge(t,
		given("one handle", "duplicate-volume-handle:warning", volume("a", disk), volume("b", disk)),
		given("in-tree and CSI", "duplicate-volume-handle:error", volume("a", disk, deletes), volume("b", "awsElasticBlockStore: {volumeID: 'aws://zone/vol-1'}")),
		given("one name twice", "", volume("a", disk, deletes), volume("a", disk, deletes)),
		given("two drivers", "", volume("a", disk), volume("b", "csi: {driver: other, volumeHandle: vol-1}")),
		given("two LUNs", "", volume("a", "iscsi: {iqn: t, lun: 0}"), volume("b", "iscsi: {iqn: t, lun: 1}")),
		given("a share for two namespaces", "", volume("a", share, many), volume("b", share, many)),
		given("a share that one reclaims", "duplicate-volume-handle:error", volume("a", share, many), volume("b", "nfs: {server: S, path: /a/}", many, deletes)),
		given("one path on one node", "duplicate-volume-handle:warning", volume("a", "local: {path: /d}", affinity), volume("b", "local: {path: /d}", affinity)),
		given("one path on two nodes", "", volume("a", "local: {path: /d}", affinity), volume("b", "local: {path: /d}", strings.Replace(affinity, "[a]", "[b]", 1))),
	)
}

func TestSingleNodeClaims(t *testing.T) {
	const three, follows = "replicas: 3", "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]}}"
	rolling := func(update string) string {
		return workload("Deployment", "w", "strategy: {rollingUpdate: {"+update+"}}", app, on("c"))
	}
	job := func(name string) string { return workload("Job", name, "", "restartPolicy: Never", app, on("c")) }
	pinned := func(name, not, in string) string {
		return recreated(name, app, on("c"), "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: ["+
			"{key: kubernetes.io/hostname, operator: NotIn, values: ["+not+"]}, {key: kubernetes.io/hostname, operator: In, values: ["+in+"]}]}]}}}")
	}
	judge(t,
		given("replicas", "rwo-multi-node:error", claim("c"), workload("Deployment", "w", three, app, on("c"))),
		given("a DaemonSet", "rwo-multi-node:error", claim("c"), workload("DaemonSet", "w", "", app, on("c"))),
		given("an autoscaler", "rwo-multi-node:error", claim("c"), recreated("w", app, on("c")),
			object("HorizontalPodAutoscaler", "h", "spec: {maxReplicas: 4, scaleTargetRef: {kind: Deployment, name: w}}")),
		given("two workloads", "rwo-multi-node:warning", claim("c"), recreated("w", app, on("c")), job("j")),
		given("two workloads together", "", claim("c"), recreated("w", app, on("c")), recreated("x", app, on("c"), follows)),
		given("two nodes, and a third that both avoid", "rwo-multi-node:warning", claim("c"), pinned("w", "a", "b"), pinned("x", "a", "c")),
		given("one node, and others that each avoids", "", claim("c"), pinned("w", "a", "c"), pinned("x", "b", "c")),
		given("two jobs", "", claim("c"), job("i"), job("j")),
		given("a workload and its pod", "", claim("c"), recreated("w", app, on("c")),
			object("Pod", "p, ownerReferences: [{kind: Deployment, name: w}]", "spec: {"+fields(app, on("c"))+"}")),
		given("ReadWriteMany", "", claim("c", many), workload("Deployment", "w", three, app, on("c"))),
		given("a claim elsewhere", "", workload("Deployment", "w", three, app, on("c"))),
		given("another namespace's claim", "", claim("c, namespace: a"), recreated("v, namespace: a", app, on("c")), workload("Deployment", "w, namespace: b", three, app, on("c"))),
		given("a claim template", "", claim("c"), workload("StatefulSet", "w", fields(three, template()), app, on("c"))),
		given("one node", "", claim("c"), workload("Deployment", "w", three, app, on("c"), onNodeA)),
		given("a local class", "", class("s", "topolvm.io"), claim("c", inClass), workload("Deployment", "w", three, app, on("c"))),
		given("one node and one pod", "rwo-multi-node:error", claim("c", onePod), workload("Deployment", "w", three, app, on("c"), onNodeA)),
		given("one node and a database", "rwo-multi-node:error", claim("c"), workload("Deployment", "w", three, runs("mysql:8", "/var/lib/mysql"), on("c"), onNodeA)),
		given("a patch of the modes", "", claim("c"), workload("Deployment", "w", three, app, on("c")), object("PersistentVolumeClaim", "c", "spec: {"+many+"}")),

		given("the default rollout", "rwo-rolling-update:warning", claim("c"), rolling("")),
		given("a percentage that rounds to none", "rwo-rolling-update:warning", claim("c"), rolling("maxUnavailable: 50%")),
		given("the old pod goes at once", "rwo-rolling-update:info", claim("c"), rolling("maxUnavailable: 1")),
		given("no surge", "", claim("c"), rolling("maxSurge: 0%, maxUnavailable: 1")),
		given("no replicas", "", claim("c"), workload("Deployment", "w", "replicas: 0", app, on("c"))),
		given("silenced on the workload", "", claim("c"), workload("Deployment", annotated("w", "belay.dev/ignore: 'x, rwo-rolling-update'"), "", app, on("c"))),
		given("silenced on the claim", "", claim(annotated("c", "belay.dev/ignore: rwo-rolling-update")), rolling("")),
		given("another rule silenced", "rwo-rolling-update:warning", claim(annotated("c", "belay.dev/ignore: rwo-multi-node")), rolling("")),
	)
}

func TestBlockDrivers(t *testing.T) {
	driver := func(name, attach string) string { return object("CSIDriver", name, "spec: {"+attach+"}") }
	const never = "attachRequired: false"
	judge(t,
		given("a known driver", "unfenced-driver:warning", driver("storage.rbd.csi.ceph.com", never)),
		given("by its name", "unfenced-driver:warning", driver("iscsi.example.com", "attachRequired: no")),
		given("by its class", "unfenced-driver:warning", driver("san.example.com", never), class("s", "san.example.com", "parameters: {targetPortal: t}")),
		given("it attaches", "", driver("rbd.csi.ceph.com", "")),
		given("a filesystem, a local disk and a stranger", "", driver("nfs.csi.k8s.io", never), driver("topolvm.io", never), driver("x.example.com", never)),

		given("a volume", "block-multi-writer:error", volume("v", "iscsi: {iqn: t, fsType: ext4}", many), claim("c", many, "volumeName: v")),
		given("a claim of the default class", "block-multi-writer:error",
			class(annotated("s", "storageclass.kubernetes.io/is-default-class: 'true'"), "ebs.csi.aws.com"), claim("c", many)),
		given("a claim template", "block-multi-writer:error", class("s", "rbd.csi.ceph.com"), workload("StatefulSet", "w", template(many, inClass), app)),
		given("raw", "", class("s", "rbd.csi.ceph.com"), claim("c", many, inClass, "volumeMode: Block")),
		given("a cluster filesystem", "", volume("v", "iscsi: {iqn: t, fsType: gfs2}", many)),
		given("a file server in front", "", class("s", "driver.longhorn.io"), claim("c", many, inClass)),
	)
}

func TestFUSEMounts(t *testing.T) {
	uses := func(driver, mount string, parameters ...string) []string {
		return []string{class("s", driver, parameters...), claim("c", many, inClass), recreated("w", runs("app", "/srv"+mount), on("c"))}
	}
	const propagated = ", mountPropagation: HostToContainer"
	judge(t,
		given("in the plugin", "fuse-mount-fragile:warning", uses("csi-rclone", "")...),
		given("in a sidecar", "fuse-mount-fragile:info", recreated("w", app, data("csi: {driver: gcsfuse.csi.storage.gke.io}"))),
		given("a static volume", "fuse-mount-fragile:warning", volume("v", "csi: {driver: seaweedfs-csi-driver, volumeHandle: h}", inClass), claim("c", inClass), recreated("w", app, on("c"))),
		given("by a parameter", "fuse-mount-fragile:warning", uses("cephfs.csi.ceph.com", "", "parameters: {mounter: fuse}")...),
		given("the kernel's client", "", uses("cephfs.csi.ceph.com", ", subPath: a")...),
		given("mounted again", "", uses("csi.juicefs.com", propagated)...),
		given("mounted again, but for a subPath", "fuse-mount-fragile:error", uses("csi.juicefs.com", propagated+", subPath: a")...),
		given("kept", "", uses("csi.belay.dev", ", subPath: a")...),
	)
}

func TestStatefulWorkloads(t *testing.T) {
	const group, large, now = "securityContext: {fsGroup: 1}", "resources: {requests: {storage: 1Ti}}", "terminationGracePeriodSeconds: 0"
	const policy = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}"
	judge(t,
		given("deletes claims", "statefulset-deletes-claims:warning", workload("StatefulSet", "w", fields(policy, template()), app)),
		given("but retains volumes", "statefulset-deletes-claims:info", class("s", "p", "reclaimPolicy: Retain"), workload("StatefulSet", "w", fields(policy, template(inClass)), app)),
		given("has no claims to delete", "", workload("StatefulSet", "w", policy, runs("app", ""))),

		given("no grace", "zero-grace-stateful:warning", workload("StatefulSet", "w", template(), app, now)),
		given("no grace on a claim", "zero-grace-stateful:warning", recreated("w", app, on("c"), now)),
		given("no grace and no data", "", workload("StatefulSet", "w", "", app, data("emptyDir: {}"), now)),

		given("a large volume", "fsgroup-chown:warning", claim("c", large), recreated("w", app, on("c"), group)),
		given("a small volume", "", claim("c"), recreated("w", app, on("c"), group)),
		given("OnRootMismatch", "", claim("c", large), recreated("w", app, on("c"), "securityContext: {fsGroup: 1, fsGroupChangePolicy: OnRootMismatch}")),
		given("a shared volume", "", claim("c", large, many), recreated("w", app, on("c"), group)),
		given("a driver that opts out", "", class("s", "d"), object("CSIDriver", "d", "spec: {fsGroupPolicy: None}"), claim("c", large, inClass), recreated("w", app, on("c"), group)),
		given("a driver that opts in", "fsgroup-chown:warning",
			class("s", "d"), object("CSIDriver", "d", "spec: {fsGroupPolicy: File}"), claim("c", large, many, inClass), recreated("w", app, on("c"), group)),
	)
}

func TestHostPaths(t *testing.T) {
	const folder = "hostPath: {path: /srv/files}"
	judge(t,
		given("a volume", "hostpath-unpinned:warning", volume("v", folder)),
		given("a volume with affinity", "", volume("v", folder, affinity)),
		given("a volume whose user is pinned", "", volume("v", folder, inClass), claim("c", inClass), recreated("w", app, on("c"), onNodeA)),
		given("a workload", "hostpath-unpinned:warning", recreated("w", app, data(folder), "nodeSelector: {kubernetes.io/os: linux}")),
		given("a database in an odd place", "hostpath-unpinned:warning", recreated("w", runs("mysql:8", "/var/lib/mysql"), data("hostPath: {path: /tmp}"))),
		given("a pinned workload", "", recreated("w", app, data(folder), onNodeA)),
		given("a DaemonSet", "", workload("DaemonSet", "w", "", app, data(folder))),
		given("read-only", "", recreated("w", runs("app", "/srv, readOnly: true"), data(folder))),
		given("the node's own", "", recreated("w", app, data("hostPath: {path: /var/run/docker.sock}"))),
	)
}

func TestDanglingReferences(t *testing.T) {
	judge(t,
		given("no volume", "dangling-volume-ref:error", recreated("w", app)),
		given("no volume for a device", "dangling-volume-ref:error", recreated("w", runs("app", "", "volumeDevices: [{name: d, devicePath: /dev/d}]"))),
		given("a patch", "", object("Deployment", "w", "spec: {template: {spec: {"+app+"}}}")),
		given("a patch adds the volume", "", recreated("w", app), object("Deployment", "w", "spec: {template: {spec: {"+on("c")+"}}}")),
		given("a webhook may add it", "", object("Pod", annotated("p", "example.com/inject: 'true'"), "spec: {"+app+"}")),
		given("a wrong name", "dangling-volume-ref:warning", claim("files"), recreated("w", app, on("flies"))),
		given("a wrong namespace", "dangling-volume-ref:warning", claim("c, namespace: a"), recreated("w, namespace: b", app, on("c"))),
		given("a claim elsewhere", "", claim("a"), recreated("v", app, on("a")), recreated("w", app, on("b"))),
		given("a StatefulSet's claim", "", claim("spare"), workload("StatefulSet", "db", template(), app), recreated("w", app, on("data-db-0"))),
	)
}

func TestAClusterSettlesWhatFilesCannot(t *testing.T) {
	running := []string{volume("v", disk, deletes, exported), claim(annotated("c, uid: '1'", bound), "volumeName: v")}
	for _, c := range []struct {
		name, want  string
		live, files []string
	}{
		{"bound objects are no import", "", running, nil},
		{"nor is their export, applied in place", "", running, running},
		{"a second volume on a live disk", "duplicate-volume-handle:error", running, []string{volume("copy", disk)}},
		{"a live claim for a new workload", "rwo-rolling-update:warning", running, []string{workload("Deployment", "w", "", app, on("c"))}},
		{"a claim that is nowhere", "dangling-volume-ref:error", []string{recreated("w", app, on("x"))}, nil},
		{"one node", "", []string{object("Node", "a", "spec: {}"), claim("c"), workload("Deployment", "w", "replicas: 2", app, on("c"))}, nil},
	} {
		in := Input{Cluster: cluster(t, c.live...), AllClaims: func(string) bool { return true }, Knowledge: BuiltinKnowledge()}
		if c.files != nil {
			in.Files = parse(t, c.files...)
		}
		if got := outcome(t, Run(in)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
