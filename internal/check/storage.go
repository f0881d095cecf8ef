package check

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// sourceKind is what a pod's volume is made of.
type sourceKind int

const (
	undeclared sourceKind = iota
	// settings are ConfigMaps, Secrets and the like.
	settings
	// scratch goes with the pod.
	scratch
	hostPath
	namedClaim
	claimTemplate
	// inline is a disk, a share or a CSI volume that the pod names without a claim.
	inline
)

// source is one of a pod's volumes, with what the input tells of the storage behind it.
type source struct {
	name     string
	kind     sourceKind
	position manifest.Position
	// volume is nil for a claim template, and for a name that is not declared.
	volume *corev1.Volume
	// claim is set for a named claim that is in the input. spec is that claim, or a template.
	claim    *manifest.Object
	spec     *corev1.PersistentVolumeClaim
	readOnly bool
	backing
}

// durable reports whether what is written there outlives the pod.
func (s *source) durable() bool { return s.kind >= hostPath }

// String names the source in a sentence.
func (s *source) String() string {
	switch s.kind {
	case namedClaim:
		return "claim " + s.volume.PersistentVolumeClaim.ClaimName
	case claimTemplate:
		return "claim template " + s.name
	default:
		return "volume " + s.name
	}
}

// backing is the storage behind a claim or a volume, as far as it is known.
type backing struct {
	driver string
	// attributes are a volume's, or its class's parameters.
	attributes map[string]string
	// facts is never nil.
	facts  *DriverFacts
	fsType string
	// persistent is the PersistentVolume, or nil.
	persistent *corev1.PersistentVolume
	policy     corev1.PersistentVolumeReclaimPolicy
}

func (b backing) retains() bool { return b.policy == corev1.PersistentVolumeReclaimRetain }

// oneNode reports whether the scheduler puts every pod that uses the storage on the same node.
func (b backing) oneNode() bool {
	if pv := b.persistent; pv != nil {
		return b.facts.Medium == Local && hasAffinity(pv) || pv.Spec.NodeAffinity != nil && onlyNode(pv.Spec.NodeAffinity.Required) != ""
	}
	return b.facts.Medium == Local
}

// mount is one use of a source by a container.
type mount struct {
	*source
	container   *corev1.Container
	init        bool
	position    manifest.Position
	path        string
	subPath     string
	writable    bool
	propagation corev1.MountPropagationMode
}

// pod is a workload with its storage looked up.
type pod struct {
	*manifest.Workload
	sources []*source
	mounts  []mount
}

func (p *pod) mountsOf(s *source) []mount {
	return slices.DeleteFunc(slices.Clone(p.mounts), func(m mount) bool { return m.source != s })
}

func (p *pod) writes(s *source) bool {
	return slices.ContainsFunc(p.mounts, func(m mount) bool { return m.source == s && m.writable })
}

func (c *checker) pod(w *manifest.Workload) *pod {
	p := &pod{Workload: w}
	byName := map[string]*source{}
	add := func(s *source) {
		if byName[s.name] == nil {
			byName[s.name], p.sources = s, append(p.sources, s)
		}
	}
	for i := range w.ClaimTemplates {
		template := &w.ClaimTemplates[i]
		add(&source{
			name: template.Name, kind: claimTemplate, position: w.At("spec", "volumeClaimTemplates", strconv.Itoa(i)),
			spec: template, backing: c.classBacking(w.Object, template),
		})
	}
	for i := range w.Pod.Volumes {
		s := c.source(w, &w.Pod.Volumes[i])
		s.position = w.PodAt("volumes", strconv.Itoa(i))
		add(s)
	}
	use := func(name string, m mount) {
		add(&source{name: name, backing: backing{facts: &DriverFacts{}}})
		m.source = byName[name]
		m.writable = m.writable && !m.readOnly
		p.mounts = append(p.mounts, m)
	}
	containers := func(list string, containers []corev1.Container) {
		for i := range containers {
			container, init := &containers[i], list == "initContainers"
			for j, m := range container.VolumeMounts {
				at := mount{
					container: container, init: init, position: w.PodAt(list, strconv.Itoa(i), "volumeMounts", strconv.Itoa(j)),
					path: path.Join("/", m.MountPath), subPath: cmp.Or(m.SubPath, m.SubPathExpr), writable: !m.ReadOnly,
				}
				if m.MountPropagation != nil {
					at.propagation = *m.MountPropagation
				}
				use(m.Name, at)
			}
			for j, d := range container.VolumeDevices {
				use(d.Name, mount{
					container: container, init: init, position: w.PodAt(list, strconv.Itoa(i), "volumeDevices", strconv.Itoa(j)),
					path: path.Join("/", d.DevicePath), writable: true,
				})
			}
		}
	}
	containers("containers", w.Pod.Containers)
	containers("initContainers", w.Pod.InitContainers)
	return p
}

func (c *checker) source(w *manifest.Workload, v *corev1.Volume) *source {
	s := &source{name: v.Name, kind: inline, volume: v, backing: backing{facts: &DriverFacts{}}}
	switch {
	case v.PersistentVolumeClaim != nil:
		s.kind, s.readOnly = namedClaim, v.PersistentVolumeClaim.ReadOnly
		if claim, ok := c.set.Claim(w.Object, v.PersistentVolumeClaim.ClaimName); ok {
			s.claim, s.spec, s.backing = claim.Object, claim.Value, c.claimBacking(claim)
		}
	case v.Ephemeral != nil:
		s.kind = scratch
		if template := v.Ephemeral.VolumeClaimTemplate; template != nil {
			s.backing = c.classBacking(w.Object, &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
		}
	case v.EmptyDir != nil || v.VolumeSource == corev1.VolumeSource{}:
		s.kind = scratch
	case v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil || v.Image != nil || v.GitRepo != nil:
		s.kind = settings
	case v.HostPath != nil:
		s.kind = hostPath
	case v.CSI != nil:
		s.driver, s.facts, s.readOnly = v.CSI.Driver, c.facts(v.CSI.Driver, v.CSI.VolumeAttributes), v.CSI.ReadOnly != nil && *v.CSI.ReadOnly
		s.attributes = v.CSI.VolumeAttributes
		if s.facts.Medium == Config {
			s.kind = settings
		}
	}
	return s
}

func (c *checker) claimBacking(claim manifest.Claim) backing {
	if volume, ok := c.set.VolumeOf(claim); ok {
		return c.volumeBacking(volume)
	}
	b := c.classBacking(claim.Object, claim.Value)
	if name, named := manifest.ClassName(claim.Value); named && b.facts.Medium == "" && claim.Value.Spec.VolumeName == "" {
		// Without a provisioner, the claim gets one of its class's volumes.
		if free := c.freeVolumes[placed{folder(claim.Object), name}]; len(free) == 1 {
			return c.volumeBacking(free[0])
		}
	}
	return b
}

func (c *checker) classBacking(from *manifest.Object, claim *corev1.PersistentVolumeClaim) backing {
	class, ok := c.set.ClassOf(from, claim)
	if !ok || from.Patched("storageClassName", "volumeClaimTemplates") {
		driver := cmp.Or(claim.Annotations["volume.kubernetes.io/storage-provisioner"], claim.Annotations["volume.beta.kubernetes.io/storage-provisioner"])
		return backing{driver: driver, facts: c.facts(driver, nil)}
	}
	parameters := class.Value.Parameters
	b := backing{
		driver: class.Value.Provisioner, facts: c.facts(class.Value.Provisioner, parameters), policy: corev1.PersistentVolumeReclaimDelete,
		fsType: cmp.Or(parameters["csi.storage.k8s.io/fstype"], parameters["fsType"], parameters["fstype"]), attributes: parameters,
	}
	if class.Value.ReclaimPolicy != nil {
		b.policy = *class.Value.ReclaimPolicy
	}
	return b
}

func (c *checker) volumeBacking(volume manifest.Volume) backing {
	pv := volume.Value
	b := backing{persistent: pv, policy: cmp.Or(pv.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)}
	if csi := pv.Spec.CSI; csi != nil {
		b.driver, b.fsType, b.attributes = csi.Driver, csi.FSType, csi.VolumeAttributes
		b.facts = c.facts(b.driver, withHandle(csi))
	} else {
		b.driver, b.fsType = inTreePlugin(&pv.Spec.PersistentVolumeSource)
		b.facts = c.facts(b.driver, nil)
	}
	return b
}

func inTreePlugin(s *corev1.PersistentVolumeSource) (name, fsType string) {
	const prefix = "kubernetes.io/"
	switch {
	case s.AWSElasticBlockStore != nil:
		return prefix + "aws-ebs", s.AWSElasticBlockStore.FSType
	case s.AzureDisk != nil:
		return prefix + "azure-disk", ""
	case s.AzureFile != nil:
		return prefix + "azure-file", ""
	case s.CephFS != nil:
		return prefix + "cephfs", ""
	case s.Cinder != nil:
		return prefix + "cinder", s.Cinder.FSType
	case s.FC != nil:
		return prefix + "fc", s.FC.FSType
	case s.FlexVolume != nil:
		return s.FlexVolume.Driver, s.FlexVolume.FSType
	case s.GCEPersistentDisk != nil:
		return prefix + "gce-pd", s.GCEPersistentDisk.FSType
	case s.Glusterfs != nil:
		return prefix + "glusterfs", ""
	case s.HostPath != nil:
		return prefix + "host-path", ""
	case s.ISCSI != nil:
		return prefix + "iscsi", s.ISCSI.FSType
	case s.Local != nil:
		return prefix + "local-volume", ""
	case s.NFS != nil:
		return prefix + "nfs", ""
	case s.PhotonPersistentDisk != nil:
		return prefix + "photon-pd", s.PhotonPersistentDisk.FSType
	case s.PortworxVolume != nil:
		return prefix + "portworx-volume", s.PortworxVolume.FSType
	case s.Quobyte != nil:
		return prefix + "quobyte", ""
	case s.RBD != nil:
		return prefix + "rbd", s.RBD.FSType
	case s.ScaleIO != nil:
		return prefix + "scaleio", s.ScaleIO.FSType
	case s.StorageOS != nil:
		return prefix + "storageos", s.StorageOS.FSType
	case s.VsphereVolume != nil:
		return prefix + "vsphere-volume", s.VsphereVolume.FSType
	}
	return "", ""
}

// placed is a name within a folder. Files in different folders may be meant for different clusters.
type placed struct{ folder, name string }

func folder(o *manifest.Object) string { return filepath.Dir(o.Home()) }

func isRaw(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}
