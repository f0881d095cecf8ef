package wrap

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/volume"
)

const ownDriver = "it is a part of Belay, whose own volumes are kept already"

func (p pod) refuseOwn() error {
	if p.Labels["app.kubernetes.io/name"] == "belay" {
		return refuse(ownDriver)
	}
	return nil
}

func (p pod) refuseWindows() error {
	onWindows := p.Spec.NodeSelector[corev1.LabelOSStable] == "windows" || (p.Spec.OS != nil && p.Spec.OS.Name == corev1.Windows) ||
		slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && strings.Contains(v.HostPath.Path, `\`) })
	if onWindows {
		return refuse("it runs on Windows, and Belay keeps mounts only on Linux")
	}
	return nil
}

// refuseWeak lets only a container pass that is root on its node already. The wrapper needs that, and it
// is why the node's folders that a wrap adds give nobody anything new.
func (p pod) refuseWeak(c container) error {
	if !c.privileged() {
		return refuse("its container %s is not privileged, so it cannot be what mounts the volumes", c.Name)
	}
	if !c.mountsForPods() {
		return refuse("its container %s has no Bidirectional mount of kubelet's folder, so it cannot be what mounts the volumes", c.Name)
	}
	if p.Spec.HostUsers != nil && !*p.Spec.HostUsers {
		return refuse("it has hostUsers: false, and the wrapper must be root on the node")
	}
	user := c.SecurityContext.RunAsUser
	if p.Spec.SecurityContext != nil {
		user = cmp.Or(user, p.Spec.SecurityContext.RunAsUser)
	}
	if user != nil && *user != 0 {
		return refuse("its container %s runs as the user %d, and the wrapper must be root on the node", c.Name, *user)
	}
	for _, v := range p.Spec.Volumes {
		if v.Name == stateVolume || v.Name == runVolume {
			return refuse("it has a volume %s of its own, and the wrap needs that name", v.Name)
		}
	}
	return nil
}

// refuseKnown names the drivers whose daemons are known to run outside the plugin's container.
func (p pod) refuseKnown(plugin Plugin) error {
	named := func(name string) bool { return slices.Contains(plugin.Names, name) }
	hasFlag := func(name string) bool {
		return slices.ContainsFunc(p.containers, func(c container) bool { return c.flags[name] != "" })
	}
	switchedOn := func(name string) bool {
		return slices.ContainsFunc(p.containers, func(c container) bool {
			on, err := strconv.ParseBool(c.flags[name])
			return err == nil && on
		})
	}
	hasVariable := func(name string) bool {
		return slices.ContainsFunc(p.containers, func(c container) bool {
			return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
		})
	}
	var where string
	switch {
	case named(volume.Driver):
		return refuse(ownDriver)
	case named("s3.csi.aws.com") || hasVariable("MOUNT_S3_PATH"):
		where = "Mountpoint for Amazon S3 mounts from pods of its own, or through the host's systemd"
	case (named("csi.juicefs.com") || hasVariable("JUICEFS_MOUNT_NAMESPACE")) && !switchedOn("byprocess"):
		where = "JuiceFS mounts from pods of its own, unless it has --by-process=true"
	case named("gcsfuse.csi.storage.gke.io") || hasFlag("gcsfuseproxyendpoint"):
		where = "gcsfuse runs beside each application, or behind a proxy on the host"
	case switchedOn("enableblobfuseproxy"):
		where = "blobfuse runs behind a proxy on the host, unless the driver has --enable-blobfuse-proxy=false"
	case hasFlag("mountendpoint"):
		where = "this driver has a separate mount service (--mountEndpoint), as SeaweedFS does"
	case hasFlag("singlemountrunnerendpoint") || hasFlag("automountstartuptimeout"):
		where = "cvmfs-csi mounts from its automount and singlemount containers"
	default:
		return nil
	}
	return refuse("%s, and a wrap keeps only daemons that run in the plugin's own container", where)
}

// refuseDoubtful stops at the signs that an unknown driver mounts elsewhere. Its owner may know better.
func (p pod) refuseDoubtful(candidates []container, plugin Plugin) error {
	c := candidates[0]
	if len(candidates) > 1 {
		return refuse("both %s and %s could be the plugin: name the one that runs the daemons with --container", c.Name, candidates[1].Name)
	}
	for _, other := range p.containers {
		if other.Name != c.Name && other.mountsForPods() && !isHelper(other) {
			return refuse("its container %s mounts too, and a wrap keeps only daemons in the plugin's own container: if they run in %s, give --container %[2]s", other.Name, c.Name)
		}
	}
	if reachesSystemd(c) && !plugin.SystemdForGeeseFS {
		return refuse("it can mount through the host's systemd, and a wrap keeps only daemons in the plugin's own container: if they run in %s, give --container %[1]s", c.Name)
	}
	return nil
}

func reachesSystemd(c container) bool {
	return c.hasFolder(func(f folder) bool {
		return slices.Contains([]string{"/run/systemd", "/run/systemd/private", "/run/dbus", "/run/dbus/system_bus_socket"}, strings.TrimPrefix(f.onNode, "/var"))
	})
}

const csiS3Driver = "ru.yandex.s3.csi"

// SystemdNote tells of the volumes that OutOfReach finds.
const SystemdNote = "k8s-csi-s3 starts GeeseFS through the host's systemd, where a wrap does not keep it, unless a volume's options have --no-systemd"

// OutOfReach says whether a volume with these attributes, or a class with these parameters, has its
// daemon outside the plugin's container.
func (p Plugin) OutOfReach(attributes map[string]string) bool {
	// The driver takes any other mounter for GeeseFS.
	return p.SystemdForGeeseFS && attributes["mounter"] != "rclone" && attributes["mounter"] != "s3fs" &&
		!slices.Contains(strings.Fields(strings.ReplaceAll(attributes["options"], `"`, "")), "--no-systemd")
}
