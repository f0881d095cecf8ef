package drill

const (
	useTrash = "Install Belay's guard, whose trash keeps the volume of a deleted claim for any driver, or give the class `reclaimPolicy: Retain`."
	tellThem = "Report it to the driver's authors, with the history that --history saves."
	useWrap  = "If the daemon runs in the plugin's container, `belay wrap -n NAMESPACE daemonset/NAME` keeps its mounts. If the driver is wrapped already, run `belay doctor --cluster`. "
)

// Catalog lists the drills.
func Catalog() []Drill {
	return []Drill{{
		Name: "plugin-restart", play: pluginRestart, Needs: []Need{LabelledNode, CSI},
		Promise:  "A pod's open files outlive the driver's node plugin.",
		Disturbs: "Kills the node plugin's container.",
		Advice:   "The mounts die with the plugin, as they will at each upgrade. " + useWrap + "Otherwise drain a node before its plugin restarts, or serve the daemon through Belay's driver. The sentinel can evict pods that are cut off.",
	}, {
		Name: "daemon-crash", play: daemonCrash, Needs: []Need{LabelledNode, CSI, FUSE},
		Promise:  "A pod's open files outlive the volume's FUSE daemon.",
		Disturbs: "Kills the daemon of its own volume.",
		Advice:   "The mount dies with its daemon. " + useWrap + "Otherwise serve the daemon through Belay's driver, or let the sentinel evict pods that are cut off (belay.dev/heal=true).",
	}, {
		Name: "import", play: importExport, Needs: []Need{Claims},
		Promise:  "Applying a volume and its claim as kubectl exported them destroys nothing.",
		Disturbs: "Deletes its own PersistentVolume and makes it again.",
		Advice:   "Move volumes with `belay migrate`, or pass an export through `belay migrate sanitize`. Belay's guard refuses such an import for any driver.",
	}, {
		Name: "delete-claim-in-use", play: deleteClaimInUse, Needs: []Need{Claims},
		Promise:  "A claim that is deleted under its pod can be had back, also after the pod has ended.",
		Disturbs: "Deletes its own claim.",
		Advice:   useTrash,
	}, {
		Name: "strip-finalizer", play: stripFinalizer, Needs: []Need{Claims},
		Promise:  "Removing the finalizer of a stuck claim destroys nothing.",
		Disturbs: "Deletes its own claim, and removes the finalizer.",
		Advice:   useTrash,
	}, {
		Name: "delete-namespace", play: deleteNamespace, Needs: []Need{Claims},
		Promise:  "The data of a deleted namespace can be had back.",
		Disturbs: "Deletes a namespace of its own.",
		Advice:   useTrash + " `belay check --cluster --what-if all` shows what else one delete would destroy.",
	}, {
		Name: "kubelet-restart", play: kubeletRestart, Needs: []Need{LabelledNode},
		Promise:  "A pod that is deleted while kubelet is down loses no data and leaves no mount.",
		Disturbs: "Stops kubelet for a few seconds.",
		Advice:   "Clean-up went through a live mount, or missed one. Upgrade Kubernetes and the driver, and never `rm -rf` a pod's folder: use `belay sweep`.",
	}, {
		Name: "kubelet-restart-subpath", play: kubeletRestartSubPath, Needs: []Need{LabelledNode},
		Promise:  "The same holds for a pod that uses subPath.",
		Disturbs: "Stops kubelet for a few seconds.",
		Advice:   "A leaked bind mount lets `rm -rf` of the pod's folder wipe the volume. Clear orphaned folders only with `belay sweep`.",
	}, {
		Name: "subpath-symlink", play: subPathSymlink, Needs: []Need{LabelledNode},
		Promise:  "A link that a pod makes does not lead its subPath onto the node.",
		Disturbs: "Nothing: the link points at a canary in the drill's own emptyDir.",
		Advice:   "Whoever can make a pod can read the node's files (CVE-2017-1002101). Upgrade kubelet now.",
	}, {
		Name: "two-writers", play: twoWriters, downs: true, Needs: []Need{LabelledNode, SecondNode, Claims},
		Promise:  "A single-node volume has one writer, even after a forced delete and a forced detach.",
		Disturbs: "Cuts the node off with --partition, or else stops its kubelet, for up to a few minutes.",
		Advice:   "The storage does not fence its old writer. Never force-delete a pod unless its node is off. The guard's rule `secondNode` refuses the second pod, and the sentinel reports it.",
	}, {
		Name: "two-pods-one-node", play: twoPodsOneNode, Needs: []Need{Claims},
		Promise:  "A ReadWriteOncePod volume has one pod, even if a second gets past the scheduler.",
		Disturbs: "Nothing.",
		Advice:   "Only the scheduler keeps a second pod away. Do not set nodeName on such pods, and give Deployments the strategy Recreate.",
	}, {
		Name: "node-shutdown", play: nodeShutdown, downs: true, Needs: []Need{LabelledNode, SecondNode, Power, Claims},
		Promise:  "A StatefulSet's pod on a node that is off runs elsewhere, with all its data.",
		Disturbs: "Powers the node off, for up to --patience.",
		Advice:   "Nothing tells Kubernetes that the node is off. Install Belay's guard with a fence agent, or run `belay fence NODE` once you know. If writes were lost, fsync does not reach the storage.",
	}, {
		Name: "stale-read", play: staleRead, downs: true, Needs: []Need{LabelledNode, SecondNode, StaleAPI, Claims},
		Promise:  "A deleted pod that a kubelet revives from a stale list cannot write.",
		Disturbs: "Restarts kubelet against an API server that lags.",
		Advice:   "Use a driver with an attach step, keep lagging API servers out of the load balancer, and let the sentinel stop revived pods (belay.dev/heal=true).",
	}, {
		Name: "stuck-attach", play: stuckAttach, Needs: []Need{LabelledNode, Attach, Claims},
		Promise:  "A volume attaches again after a wrong status, a forced detach and a cancelled attach.",
		Disturbs: "Changes its own VolumeAttachment, and has its volume detached while it is mounted.",
		Advice:   "Look at the VolumeAttachment's error. The guard reports stuck attachments, and can keep new pods off their node. " + tellThem,
	}, {
		Name: "dirty-disk", play: dirtyDisk, Needs: []Need{LabelledNode, Claims, Inside},
		Promise:  "A volume that looks blank is not formatted.",
		Disturbs: "Wipes the start of its own volume's image, and puts it back.",
		Advice:   "The driver formats whatever a probe takes for blank, so one bad read destroys a volume. " + tellThem,
	}, {
		Name: "missing-mount", play: missingMount, downs: true, Needs: []Need{LabelledNode, Power},
		Promise:  "After a power cut a pod gets its own volume, with all its data.",
		Disturbs: "Powers the node off and on.",
		Advice:   "The pod got an empty folder, or fsync does not reach the storage. The sentinel reports a missing mount. " + tellThem,
	}, {
		Name: "fsgroup", play: fsGroup, Needs: []Need{Claims},
		Promise:  "A pod with fsGroup starts without a change to every file.",
		Disturbs: "Nothing.",
		Advice:   "Each start takes as long as the volume has files. Set `fsGroupChangePolicy: OnRootMismatch` on its pods; `belay check` finds them.",
	}, {
		Name: "noisy-scratch", play: noisyScratch, Needs: []Need{LabelledNode},
		Promise:  "One pod cannot take the node's I/O.",
		Disturbs: "Writes to the node's storage as fast as it can, for five seconds.",
		Advice:   "Nothing limits a pod's I/O on this class. Give scratch space a class that does, such as Belay's kind `scratch`.",
	}, {
		Name: "claim-churn", play: claimChurn,
		Promise:  "Many claims at once each get a volume of their own, and give it back.",
		Disturbs: "Makes --count claims.",
		Advice:   "Look at the claims' Events, and at the provider's quotas. " + tellThem,
	}, {
		Name: "pod-churn", play: podChurn, Needs: []Need{Claims},
		Promise:  "Pods that come and go quickly keep their volume while they run, one node at a time.",
		Disturbs: "Nothing.",
		Advice:   "Attach and detach got out of order, or the driver has no attach step. Wait for a pod to go before you start the next, as a StatefulSet does.",
	}, {
		Name: "slow-volume", play: slowVolume, Needs: []Need{LabelledNode, Claims, OwnMount},
		Promise:  "A volume that cannot be unmounted holds up no other.",
		Disturbs: "Keeps its own volume busy.",
		Advice:   "The driver works on one volume at a time, so one bad volume stops the node. " + tellThem,
	}, {
		Name: "pod-storm", play: podStorm, Needs: []Need{Claims},
		Promise:  "Many pods that share a Secret and a volume all start, and all go.",
		Disturbs: "Starts a quarter of --count pods on one node.",
		Advice:   "Look for `device or resource busy` in kubelet's log. " + tellThem,
	}, {
		Name: "node-upgrade", play: nodeUpgrade, downs: true, Needs: []Need{LabelledNode, SecondNode, Claims},
		Promise:  "A volume leaves a drained node, and can return after its restart.",
		Disturbs: "Cordons the node, and restarts it with --power, or else only its kubelet.",
		Advice:   "The volume was stranded. Keep the driver's pods on a node until it is drained, and wait for its VolumeAttachments to go before a restart.",
	}, {
		Name: "orphan-attachment", play: orphanAttachment, Needs: []Need{Attach, Claims},
		Promise:  "A volume is detached although its claim and its PersistentVolume were deleted first.",
		Disturbs: "Deletes its own claim and PersistentVolume.",
		Advice:   "Delete pods before their claims and volumes. `belay check --cluster` finds attachments that go nowhere. " + tellThem,
	}}
}
