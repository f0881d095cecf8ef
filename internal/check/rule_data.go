package check

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
)

var dataOnEphemeral = &Rule{
	Name: "data-on-ephemeral", Severity: Error,
	Summary: "A database or application with no persistent volume",
	Harm: "The server writes to an `emptyDir`, an ephemeral volume or the container's own filesystem. " +
		"The next rollout, drain or eviction replaces the pod, and it starts empty without an error.",
	Fix: "Mount a claim at the data directory.",
	Quiet: "It is silent for jobs, for a container that runs a client or a script in place of the server, and for products that are often caches, " +
		"such as Redis and Prometheus, unless their arguments ask for durability. " +
		"It is silent for an application that keeps its data in a database server or an object store, or may do so by settings that are not in the input.",
}

var dataOutsideMount = &Rule{
	Name: "data-outside-mount", Severity: Error,
	Summary: "A database or application that has a volume, and writes beside it",
	Harm: "The volume is mounted beside the data directory, or above a `VOLUME` of the image, which containerd covers with a folder that goes with the container. " +
		"Everything works until the pod is replaced. Then the data is gone, and the volume and its backups turn out to be empty. " +
		"A new version can bring this about: PostgreSQL 18, InfluxDB 2 and n8n 1 moved their directories. Some products need several, as ZooKeeper does for its log.",
	Fix: "Copy the data out of the running pod first. Then mount the volume at the data directory, or point the image's variable at the volume.",
	Quiet: "It is silent if something that is not in the input could move the data: a configuration file, variables from a Secret, or a start script. " +
		"For a product that is often a cache, the volume must be the container's alone. It is a warning if it rests on `latest` being the newest version, " +
		"and if a Secret could move the data but the volume is where an earlier version had it.",
}

var hostPathUnpinned = &Rule{
	Name: "hostpath-unpinned", Severity: Warning,
	Summary: "Data on one node's disk, with nothing that keeps its pod there",
	Harm: "A host path is a different folder on each node. When the pod is scheduled elsewhere, it finds an empty folder or an old copy, " +
		"and goes on without an error. The data is then split between the nodes.",
	Fix: "Use a `local` PersistentVolume with `nodeAffinity`, or network storage. If every node mounts the same filesystem at that path, silence the rule.",
	Quiet: "It is silent for DaemonSets, jobs, privileged node agents, read-only mounts, the node's own paths, caches, logs, " +
		"pods that choose their nodes, and a cluster of one node.",
}

func (c *checker) checkData(p *pod, servers []server) {
	if p.Kind == manifest.KindJob || p.Kind == manifest.KindCronJob || isHook(p.Object) || p.Replicas == 0 ||
		p.Patched("volumes", "volumeMounts", "volumeClaimTemplates", "command", "args") {
		return
	}
	for i := range p.Pod.Containers {
		container := &p.Pod.Containers[i]
		volumes := dataVolumes(p, container)
		var lost []server
		for _, s := range servers {
			if s.container == container && isLost(p, s, volumes) {
				lost = append(lost, s)
			}
		}
		switch {
		case len(lost) == 0:
		case len(volumes) == 0:
			c.reportEphemeral(p, lost[0], otherFolders(lost))
		default:
			// A volume that holds another of the server's folders is in its right place.
			stray := slices.IndexFunc(volumes, func(m mount) bool {
				return !slices.ContainsFunc(servers, func(s server) bool { return s.container == container && s.kept() && s.mount.path == m.path })
			})
			if stray < 0 && lost[0].shadow == "" {
				c.reportLeftOut(p, lost[0], otherFolders(lost))
			} else {
				c.reportOutside(p, lost[0], volumes[max(stray, 0)], otherFolders(lost))
			}
		}
	}
}

// isLost reports whether the input shows that a folder that should last goes with the pod. volumes are the container's dataVolumes.
func isLost(p *pod, s server, volumes []mount) bool {
	below := func(m mount) bool { return m.path != "" && within(m.path, s.dir) }
	switch {
	case s.kept() || s.mount != nil && (s.mount.kind == undeclared || s.image.application && isRefilled(p, s.mount.source)):
		return false
	case len(volumes) == 0:
		return s.wanted && (len(s.folder.External) == 0 || !p.Patched("env", "envFrom"))
	case !s.sure || p.Patched("env", "envFrom", "image") || slices.ContainsFunc(volumes, below):
		return false
	}
	// For a product that is often a cache, an emptyDir in the right place is meant, and a shared volume is for something else.
	return s.wanted || (s.mount == nil || s.shadow != "") && isPrivate(p, volumes[0])
}

// isRefilled reports whether a volume gets its contents back at each start: from the manifests, or from Litestream's copy of a SQLite database.
func isRefilled(p *pod, s *source) bool {
	return s.kind == settings || slices.ContainsFunc(p.mountsOf(s), func(m mount) bool { return strings.Contains(m.container.Image, "litestream") })
}

// otherFolders is a sentence on the lost folders that the fix for the first one leaves out. It may be empty.
func otherFolders(lost []server) string {
	var dirs []string
	for _, s := range lost[1:] {
		if dir := s.mountPoint(); s.sure && dir != lost[0].mountPoint() && !within(s.dir, lost[0].dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	if dirs == nil {
		return ""
	}
	return fmt.Sprintf(" It needs persistent storage at %s too.", enumerate(dirs))
}

// isPrivate reports whether the input shows that a mount's container has its storage to itself.
func isPrivate(p *pod, m mount) bool {
	shared := slices.ContainsFunc(p.mountsOf(m.source), func(other mount) bool { return !other.init && other.container != m.container })
	return !shared && m.kind != hostPath && (m.spec == nil || !slices.Contains(m.spec.Spec.AccessModes, corev1.ReadWriteMany))
}

// dataVolumes lists the lasting storage that a container could be meant to keep its data on.
// A claim that nothing mounts is among it, with no path.
func dataVolumes(p *pod, container *corev1.Container) []mount {
	var volumes []mount
	for _, m := range p.mounts {
		aside := m.kind == hostPath && isNodePath(m.volume.HostPath) && isNodePath(&corev1.HostPathVolumeSource{Path: m.path})
		if m.container == container && (m.durable() || m.kind == undeclared) && m.writable && !aside && !within(m.path, "/docker-entrypoint-initdb.d") {
			volumes = append(volumes, m)
		}
	}
	for _, s := range p.sources {
		if (s.kind == namedClaim || s.kind == claimTemplate) && len(p.mountsOf(s)) == 0 {
			volumes = append(volumes, mount{source: s, position: s.position})
		}
	}
	return volumes
}

func (s *server) place() string {
	switch {
	case s.dir == "" || !s.sure && s.mount == nil:
		return s.contents()
	case s.from != "":
		return fmt.Sprintf("%s in %s (set by %s)", s.contents(), s.dir, s.from)
	}
	return s.contents() + " in " + s.dir
}

func (s *server) contents() string { return "its " + cmp.Or(s.folder.Holds, "data") }

// mountPoint is where to mount a volume so that it holds the data.
func (s *server) mountPoint() string {
	for _, volume := range s.image.Volumes {
		if within(s.dir, volume) {
			return volume
		}
	}
	return s.dir
}

func (c *checker) reportEphemeral(p *pod, s server, others string) {
	medium, at := "on the container's own filesystem", s.position
	fix := "Mount a PersistentVolumeClaim at the data directory."
	if s.sure {
		fix = fmt.Sprintf("Mount a PersistentVolumeClaim at %s.", s.mountPoint())
	}
	if s.mount != nil && s.shadow == "" {
		medium, at = "on the volume "+s.mount.name+", which goes with the pod", s.mount.source.position
		fix = fmt.Sprintf("Make the volume %s a PersistentVolumeClaim, or a StatefulSet's claim template.", s.mount.name)
	} else if !s.sure {
		medium = "with no persistent volume"
	}
	c.report(dataOnEphemeral.On(p.Object, fmt.Sprintf("%s in container %s keeps %s, %s. The next rollout, drain or eviction replaces the pod, and it starts empty.",
		s.product(), s.container.Name, s.place(), medium), fix+others+" If it holds data now, copy that out first.").At(at))
}

// reportLeftOut is for a server that has volumes for only some of its folders.
func (c *checker) reportLeftOut(p *pod, s server, others string) {
	c.report(dataOutsideMount.On(p.Object,
		fmt.Sprintf("%s in container %s keeps %s, which none of its persistent volumes holds. That part of its data is gone when the pod is replaced.",
			s.product(), s.container.Name, s.place()),
		fmt.Sprintf("Copy the folder out of the running pod first. Then mount a claim, or a subPath of one, at %s.%s", s.mountPoint(), others)).At(s.position))
}

func (c *checker) reportOutside(p *pod, s server, volume mount, others string) {
	if volume.kind == undeclared {
		return
	}
	cause := fmt.Sprintf("but the %s is mounted at %s", volume.source, volume.path)
	switch {
	case s.shadow != "" && s.mount.durable():
		volume = *s.mount
		cause = fmt.Sprintf("where the image's own VOLUME %s covers the %s that is mounted above it, at %s", s.shadow, volume.source, volume.path)
	case volume.path == "":
		cause = fmt.Sprintf("but no container mounts the %s", volume.source)
	}
	message := fmt.Sprintf("%s in container %s keeps %s, %s. The data does not reach the volume, and is gone when the pod is replaced.",
		s.product(), s.container.Name, s.place(), cause)
	fix := fmt.Sprintf("Copy the data out of the running pod first. Then mount the volume at %s.", s.mountPoint())
	if s.image.application {
		fix += " If that volume is for other files, add a claim."
	}
	if s.from == "" && s.image.Note != "" {
		fix = s.image.Note + " " + fix
	}
	finding := dataOutsideMount.On(p.Object, message, fix+others)
	if s.despiteSecret {
		finding = finding.As(Warning)
		finding.Message += " Earlier versions used that path. This holds unless a Secret's variables put the data elsewhere."
	}
	if s.assumed {
		finding = dataOutsideMount.On(p.Object,
			fmt.Sprintf("The image %s names no version, so the next pull gets the newest. There, %s", s.container.Image, message),
			fmt.Sprintf("Name the version that wrote the data in the image's tag. For a new database, mount the volume at %s. %s", s.mountPoint(), s.image.Note)).As(Warning)
		finding.Fix = strings.TrimSpace(finding.Fix)
	}
	c.report(finding.At(volume.position))
}

// isNodePath reports whether a host path is a part of the node's own system.
func isNodePath(source *corev1.HostPathVolumeSource) bool {
	if t := source.Type; t != nil && *t != corev1.HostPathUnset && *t != corev1.HostPathDirectory && *t != corev1.HostPathDirectoryOrCreate {
		return true
	}
	name := path.Join("/", source.Path)
	return slices.Contains([]string{"/", "/tmp", "/var", "/var/lib", "/home", "/opt", "/mnt", "/root"}, name) || strings.HasSuffix(name, ".sock") ||
		slices.ContainsFunc([]string{
			"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/run", "/var/log", "/opt/cni", "/home/kubernetes",
			"/var/lib/cni", "/var/lib/containerd", "/var/lib/containers", "/var/lib/docker", "/var/lib/kubelet", "/srv/kubernetes",
		}, func(dir string) bool { return within(name, dir) })
}

var expendable = regexp.MustCompile(`(?i)cache|scratch|socket|kubelet|plugin|(^|[^a-z])(logs?|te?mp|certs?|ssl|conf|config|src|bin|lib)$`)

func isNodeAgent(spec *corev1.PodSpec) bool {
	return spec.HostPID || spec.HostNetwork || slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
	})
}

const wanders = "When the pod is scheduled on another node, it finds an empty folder there and goes on without its data."

func (c *checker) checkHostPaths(p *pod, servers []server) {
	// A pod with an owner is placed by it, and one in kube-system on the host's network may be a static pod.
	static := p.Kind == manifest.KindPod && (p.Pod.HostNetwork || len(p.Meta.OwnerReferences) > 0)
	if c.singleNode || static || p.Kind == manifest.KindDaemonSet || isBatch(p.Workload) || choosesNodes(p.Workload) || p.Patched("volumes") ||
		slices.ContainsFunc(p.sources, func(s *source) bool { return s.oneNode() }) {
		return
	}
	for _, s := range p.sources {
		if s.kind != hostPath || !p.writes(s) {
			continue
		}
		host := s.volume.HostPath
		if serverOn(servers, s) == nil && (isNodePath(host) || isNodeAgent(p.Pod) || expendable.MatchString(s.name) || expendable.MatchString(path.Clean(host.Path))) {
			continue
		}
		c.report(hostPathUnpinned.On(p.Object, fmt.Sprintf("The volume %s is the folder %s of whichever node runs the pod, and nothing keeps the pod on one. %s", s.name, host.Path, wanders),
			"Use a claim on a local PersistentVolume with nodeAffinity, or on network storage, or set a nodeSelector for kubernetes.io/hostname.").At(s.position))
	}
}

func (c *checker) checkLocalVolume(volume manifest.Volume) {
	spec := &volume.Value.Spec
	var field, dir string
	switch {
	case spec.HostPath != nil:
		field, dir = "hostPath", spec.HostPath.Path
	case spec.Local != nil:
		field, dir = "local", spec.Local.Path
	default:
		return
	}
	readOnly := slices.Equal(spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	if c.singleNode || readOnly || hasAffinity(volume.Value) || volume.Patched("nodeAffinity") || strings.Contains(volume.Meta.Annotations[hazard.ProvisionedBy], "minikube") {
		return
	}
	users := c.volumeUsers[volume.Value]
	if len(users) > 0 && !slices.ContainsFunc(users, func(w *manifest.Workload) bool { return w.Kind != manifest.KindDaemonSet && !choosesNodes(w) }) {
		return
	}
	c.report(hostPathUnpinned.On(volume.Object, fmt.Sprintf("The volume is the folder %s of whichever node runs its pod, and it has no node affinity. %s", dir, wanders),
		"Set spec.nodeAffinity to the node that holds the data, or use network storage.").At(volume.At("spec", field)))
}
