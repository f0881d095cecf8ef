package wrap

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/volume"
)

const defaultSocket = "csi.sock"

// Plugin is a CSI node plugin, as far as its manifest tells.
type Plugin struct {
	Container string
	// Driver joins the mounts of one pod to those of the next on its node.
	Driver string
	// Names are what the driver may be called in a PersistentVolume.
	Names []string
	// Socket is the base name of the CSI socket, or empty if the manifest does not tell.
	Socket string
	// SystemdForGeeseFS marks k8s-csi-s3 with a way to the host's systemd. See OutOfReach.
	SystemdForGeeseFS bool
}

// Find returns the plugin of a template that is not wrapped, or a *RefusalError. A chosen container is taken
// for the plugin, and for the place of its daemons, where the manifest leaves a doubt.
func Find(template *corev1.PodTemplateSpec, owner, chosen string) (Plugin, error) {
	p := readPod(template)
	if chosen != "" && containerNamed(template.Spec.Containers, chosen) == nil {
		return Plugin{}, &RefusalError{Why: "it has no container " + chosen, NotAPlugin: true}
	}
	if err := p.refuseOwn(); err != nil {
		return Plugin{}, err
	}
	if len(p.containers) == 0 || (chosen == "" && !p.servesCSI()) {
		return Plugin{}, &RefusalError{NotAPlugin: true, Why: "it is not a CSI node plugin: it has no CSI socket in kubelet's folder, and does not register with kubelet"}
	}
	candidates := p.candidates(chosen)
	plugin := p.describe(candidates[0], owner)
	if err := cmp.Or(p.refuseWindows(), p.refuseKnown(plugin), p.refuseWeak(candidates[0])); err != nil {
		return Plugin{}, err
	}
	if chosen == "" {
		if err := p.refuseDoubtful(candidates, plugin); err != nil {
			return Plugin{}, err
		}
	}
	return plugin, nil
}

// Describe is Find for a plugin that is wrapped already, and so refuses nothing.
func Describe(template *corev1.PodTemplateSpec, owner string) Plugin {
	earlier, _ := earlierWrap(template, nil) // Without the record, the manifest tells as much.
	p := readPod(earlier.undo(template))
	if len(p.containers) == 0 {
		return Plugin{}
	}
	return p.describe(p.candidates(earlier.Container)[0], owner)
}

// pod is a template with its containers read.
type pod struct {
	*corev1.PodTemplateSpec
	containers []container
}

func readPod(template *corev1.PodTemplateSpec) pod {
	p := pod{PodTemplateSpec: template}
	for i := range template.Spec.Containers {
		p.containers = append(p.containers, readContainer(&template.Spec, &template.Spec.Containers[i]))
	}
	return p
}

func (p pod) servesCSI() bool {
	return slices.ContainsFunc(p.containers, func(c container) bool {
		return c.registers() || pluginFolder(c.onNode(c.endpoint())) != "" ||
			(c.mountsForPods() && (c.variables["CSI_ENDPOINT"] != "" || c.hasFolder(func(f folder) bool { return pluginFolder(f.onNode+"/") != "" })))
	})
}

// candidates returns the containers that look most like the plugin, which are at least one.
func (p pod) candidates(chosen string) []container {
	best := p.containers
	for _, sign := range []func(container) bool{
		func(c container) bool { return c.Name == chosen },
		container.mountsForPods,
		func(c container) bool { return !isHelper(c) },
		func(c container) bool { return c.onNode(c.endpoint()) != "" },
		container.privileged,
	} {
		if narrowed := slices.DeleteFunc(slices.Clone(best), func(c container) bool { return !sign(c) }); len(narrowed) > 0 {
			best = narrowed
		}
	}
	return best
}

// isHelper recognises the sidecars that only call the plugin.
func isHelper(c container) bool {
	return strings.Contains(c.Name, "regist") || strings.Contains(c.Name, "liveness")
}

var (
	belowPlugins = regexp.MustCompile(`^.*/(?:csi-)?plugins/([^/]+)/`)
	notInAName   = regexp.MustCompile(`^[^A-Za-z0-9]+|[^A-Za-z0-9._-]`)
)

// pluginFolder returns NAME of a node's file below KUBELET/plugins/NAME, or "".
func pluginFolder(file string) string {
	// Kubelet keeps its staging paths in kubernetes.io.
	if match := belowPlugins.FindStringSubmatch(file); match != nil && match[1] != "kubernetes.io" && volume.IsDriverName(match[1]) {
		return match[1]
	}
	return ""
}

func (p pod) describe(c container, owner string) Plugin {
	// The places that tell of the socket, the surest first.
	sockets := []string{c.onNode(c.endpoint()), c.endpoint()}
	for _, other := range p.containers {
		if other.registers() {
			sockets = append(sockets, other.onNode(other.endpoint()), other.flags["kubeletregistrationpath"], other.endpoint())
		}
	}
	plugin := Plugin{Container: c.Name}
	for _, socket := range sockets {
		plugin.Driver = cmp.Or(plugin.Driver, pluginFolder(socket))
		if name := path.Base(socket); plugin.Socket == "" && name != "." && name != "/" && !strings.Contains(name, "$") {
			plugin.Socket = name
		}
	}
	for _, f := range c.folders {
		plugin.Driver = cmp.Or(plugin.Driver, pluginFolder(f.onNode+"/"))
	}
	for _, name := range []string{c.flags["drivername"], c.variables["DRIVER_NAME"], plugin.Driver} {
		if volume.IsDriverName(name) && !slices.Contains(plugin.Names, name) {
			plugin.Names = append(plugin.Names, name)
		}
	}
	owner = notInAName.ReplaceAllString(owner, "")
	plugin.Driver = cmp.Or(plugin.Driver, owner[:min(len(owner), 128)], "plugin")
	plugin.SystemdForGeeseFS = reachesSystemd(c) && (slices.Contains(plugin.Names, csiS3Driver) || strings.Contains(path.Base(c.Image), "csi-s3"))
	return plugin
}
