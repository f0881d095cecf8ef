package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

var unfencedDriver = &Rule{
	Name: "unfenced-driver", Severity: Warning,
	Summary: "A driver of shared block devices with `attachRequired: false`",
	Harm: "Kubernetes enforces `ReadWriteOnce` only when it attaches. Without that step, a pod that is replaced after a forced delete or a partition " +
		"mounts the device while the old node still has it mounted. Two kernels then write to one ext4 or XFS, and files are lost without an error.",
	Fix:   "Set `attachRequired: true` and run the driver's attacher, if it has one. Otherwise never force-delete its pods before their node is off.",
	Quiet: "It is silent for a driver that is not known to give block devices, and for one whose storage refuses a second node.",
}

var blockMultiWriter = &Rule{
	Name: "block-multi-writer", Severity: Error,
	Summary: "`ReadWriteMany` on a block device with an ordinary filesystem",
	Harm: "An ordinary filesystem takes the device for its own. With `ReadWriteMany`, Kubernetes lets several nodes mount it, and each overwrites " +
		"the others' blocks from its own cache. A careful driver refuses, and then the claim stays Pending or its pods do not start.",
	Fix:   "Use `ReadWriteOnce`, or a shared filesystem such as NFS or CephFS, or `volumeMode: Block` with an application that coordinates its writers.",
	Quiet: "It is silent for raw block volumes, cluster filesystems, drivers or classes that put a file server in front, a disk that each node has for itself, and a class that is not in the input.",
}

var fuseMountFragile = &Rule{
	Name: "fuse-mount-fragile", Severity: Warning,
	Summary: "A workload on a FUSE mount that a restart severs",
	Harm: "A FUSE mount dies with the process that serves it, which many drivers run in their node plugin. After an upgrade, a crash or an OOM kill, every call " +
		"fails with \"transport endpoint is not connected\", and writes that were not uploaded are lost. The pod stays Running. " +
		"A `subPath` is a bind mount of the dead mount, so it stays dead even if the driver mounts the volume again.",
	Fix: "If the daemon runs in the node plugin's container, run `belay wrap` on the plugin's DaemonSet: the finding has the command. " +
		"Or serve the volume with `csi.belay.dev`, whose mounts outlive their daemon, or run Belay's sentinel. " +
		"Otherwise avoid `subPath`, and add a liveness probe that reads from the mount.",
	Quiet: "It is an error with `subPath`, and otherwise only info if the daemon runs apart from the node plugin. " +
		"It is silent if the driver mounts again by itself and the container has `mountPropagation: HostToContainer` and no `subPath`. " +
		"It is silent too if the plugin's DaemonSet is in the input, and is wrapped, or is labelled `belay.dev/wrap=true` and can be wrapped.",
}

var fsGroupChown = &Rule{
	Name: "fsgroup-chown", Severity: Warning,
	Summary: "A recursive change of owner on a large volume at each start",
	Harm: "With `fsGroup`, kubelet changes the group and mode of every file on the volume before the pod starts, each time. " +
		"With millions of files, each restart or failover takes many minutes.",
	Fix:   "Set `fsGroupChangePolicy: OnRootMismatch` in the pod's `securityContext`.",
	Quiet: "Large means 100G or more. It is silent where kubelet does not do this: read-only and raw volumes, host paths, most shared filesystems, and drivers that opt out.",
}

const largeVolumeBytes = 100e9

func (c *checker) driverObject(from *manifest.Object, name string) (manifest.Driver, bool) {
	return manifest.As[storagev1.CSIDriver](c.set.Find(from, manifest.Ref{Kind: manifest.KindDriver, Name: name}))
}

func (c *checker) checkDrivers() {
	// Some drivers give block devices only with certain parameters.
	exposed := map[string]bool{}
	note := func(driver string, parameters map[string]string) {
		if facts := c.facts(driver, parameters); facts.Medium == Block && !facts.Fenced {
			exposed[driver] = true
		}
	}
	for _, class := range c.set.Classes() {
		note(class.Value.Provisioner, class.Value.Parameters)
	}
	for _, volume := range c.set.Volumes() {
		if csi := volume.Value.Spec.CSI; csi != nil {
			note(csi.Driver, withHandle(csi))
		}
	}
	for _, driver := range c.set.Drivers() {
		note(driver.Name, nil)
		if required := driver.Value.Spec.AttachRequired; required != nil && !*required && exposed[driver.Name] && !driver.Patched("attachRequired") {
			c.report(unfencedDriver.On(driver.Object,
				"The driver gives block devices that several nodes can reach, and Kubernetes enforces ReadWriteOnce only when it attaches. "+
					"After a forced delete or a partition, a new pod mounts a volume that the old node still writes to, and the filesystem is corrupted.",
				"Set attachRequired: true and run the driver's attacher, if it has one. Otherwise never force-delete its pods before their node is off.",
			).At(driver.At("spec", "attachRequired")))
		}
	}
}

func (c *checker) checkSharedBlockVolume(volume manifest.Volume) {
	spec := &volume.Value.Spec
	readOnly := spec.CSI != nil && spec.CSI.ReadOnly || spec.ISCSI != nil && spec.ISCSI.ReadOnly || spec.RBD != nil && spec.RBD.ReadOnly ||
		spec.FC != nil && spec.FC.ReadOnly || spec.GCEPersistentDisk != nil && spec.GCEPersistentDisk.ReadOnly
	if !readOnly {
		claim, _ := c.set.ClaimOf(volume)
		c.checkSharedBlock(volume.Object, volume.At("spec", "accessModes"), "The volume", spec.AccessModes, spec.VolumeMode, c.volumeBacking(volume), claim.Object)
	}
}

func (c *checker) checkSharedBlockClaim(claim manifest.Claim) {
	// A volume in the input is judged itself.
	if b, spec := c.claimBacking(claim), &claim.Value.Spec; b.persistent == nil {
		c.checkSharedBlock(claim.Object, claim.At("spec", "accessModes"), "The claim", spec.AccessModes, spec.VolumeMode, b, nil)
	}
}

func (c *checker) checkSharedBlock(o *manifest.Object, at manifest.Position, subject string,
	modes []corev1.PersistentVolumeAccessMode, mode *corev1.PersistentVolumeMode, b backing, related *manifest.Object,
) {
	ordinary := slices.Contains([]string{"", "ext2", "ext3", "ext4", "xfs", "btrfs", "ntfs", "f2fs", "zfs", "vfat"}, strings.ToLower(b.fsType))
	if b.facts.Medium != Block || b.facts.ServesFiles || !ordinary || isRaw(mode) || !slices.Contains(modes, corev1.ReadWriteMany) || o.Patched("accessModes", "volumeMode") {
		return
	}
	c.report(blockMultiWriter.On(o,
		fmt.Sprintf("%s is ReadWriteMany, but %s gives a block device with %s. If two nodes mount it, each overwrites the other's blocks and the filesystem "+
			"is corrupted. If the driver refuses, the pods do not start.", subject, b.driver, cmp.Or(b.fsType, "an ordinary filesystem")),
		"Use ReadWriteOnce, or a shared filesystem such as NFS or CephFS, or volumeMode: Block with an application that coordinates its writers.").At(at), related)
}

func (c *checker) checkFUSE(p *pod) {
	for _, s := range p.sources {
		if s.facts.Medium != FUSE || s.facts.Daemon == Kept || c.plugins.Keep(s.driver, s.attributes) {
			continue
		}
		exposed := slices.DeleteFunc(p.mountsOf(s), func(m mount) bool {
			return s.facts.Remounts && m.subPath == "" && m.propagation != "" && m.propagation != corev1.MountPropagationNone
		})
		if len(exposed) == 0 {
			continue
		}
		event := map[Daemon]string{
			InPlugin:  "the driver's node plugin. When that is upgraded or restarts",
			InPod:     "a pod of the driver's. When that crashes or is evicted",
			InSidecar: "a sidecar. When that crashes or runs out of memory",
			OnHost:    "a process on the node. When that crashes or is restarted",
		}[s.facts.Daemon]
		message := fmt.Sprintf("The %s is a FUSE mount of %s, served by %s, every call fails with \"transport endpoint is not connected\" while the pod stays Running.",
			s, s.driver, event)
		fix := "Serve the volume with csi.belay.dev, or run Belay's sentinel, or add a liveness probe that reads from the mount."
		if s.facts.Remounts {
			fix = "Set mountPropagation: HostToContainer on the mount, so that the driver's new mount reaches the container."
		}
		var wrapFirst string
		if advice := c.plugins.WrapAdvice(s.driver, s.attributes); s.facts.Severed && advice != "" {
			wrapFirst = advice + " Failing that: "
		}
		finding := fuseMountFragile.On(p.Object, message, wrapFirst+fix).At(exposed[0].position)
		if !s.facts.Severed {
			finding = finding.As(Info)
		}
		if i := slices.IndexFunc(exposed, func(m mount) bool { return m.subPath != "" }); i >= 0 {
			finding = fuseMountFragile.On(p.Object,
				message+fmt.Sprintf(" The subPath %s is a bind mount of the old mount, so it stays dead even if the driver mounts the volume again.", exposed[i].subPath),
				wrapFirst+"Mount the whole volume, without subPath. "+fix).At(exposed[i].position).As(Error)
		}
		c.report(finding, s.claim)
	}
}

func (c *checker) checkFSGroup(p *pod) {
	security := p.Pod.SecurityContext
	if security == nil || security.FSGroup == nil || p.Patched("fsGroup", "fsGroupChangePolicy") ||
		security.FSGroupChangePolicy != nil && *security.FSGroupChangePolicy == corev1.FSGroupChangeOnRootMismatch {
		return
	}
	var large []string
	var claims []*manifest.Object
	for _, s := range p.sources {
		if s.spec == nil || s.readOnly || isRaw(s.spec.Spec.VolumeMode) || len(p.mountsOf(s)) == 0 || !c.chowns(p.Object, s) {
			continue
		}
		size := s.spec.Spec.Resources.Requests.Storage()
		if actual := s.spec.Status.Capacity.Storage(); actual.Cmp(*size) > 0 {
			size = actual
		}
		if size.AsApproximateFloat64() >= largeVolumeBytes {
			large, claims = append(large, fmt.Sprintf("%s (%s)", s, size)), append(claims, s.claim)
		}
	}
	if large != nil {
		c.report(fsGroupChown.On(p.Object,
			fmt.Sprintf("With fsGroup %d, kubelet changes the owner of every file on %s before each start. As the files grow in number, "+
				"a restart or a failover comes to take many minutes.", *security.FSGroup, enumerate(large)),
			"Set fsGroupChangePolicy: OnRootMismatch beside fsGroup.").At(p.PodAt("securityContext", "fsGroup")), claims...)
	}
}

// chowns reports whether kubelet walks a claim's files for an fsGroup.
func (c *checker) chowns(from *manifest.Object, s *source) bool {
	if s.facts.KeepsOwners {
		return false
	}
	if driver, ok := c.driverObject(from, s.driver); ok && driver.Value.Spec.FSGroupPolicy != nil {
		if policy := *driver.Value.Spec.FSGroupPolicy; policy != storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy {
			return policy == storagev1.FileFSGroupPolicy
		}
	}
	modes := s.spec.Spec.AccessModes
	return s.facts.Medium != Shared && s.facts.Medium != FUSE && (slices.Contains(modes, corev1.ReadWriteOnce) || slices.Contains(modes, corev1.ReadWriteOncePod))
}
