package wrap

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// container is what a manifest tells of one container: its flags, variables and the node's folders.
type container struct {
	*corev1.Container
	// variables has the values that the manifest spells out, expanded.
	variables map[string]string
	// flags has each flag of the command line by its name in lower case, without dashes or underscores.
	// One with no value has "true".
	flags map[string]string
	// folders are the mounts of hostPath volumes.
	folders []folder
}

type folder struct {
	onNode, inside string
	bidirectional  bool
}

func readContainer(pod *corev1.PodSpec, spec *corev1.Container) container {
	c := container{Container: spec, variables: map[string]string{}, flags: map[string]string{}}
	for _, v := range spec.Env {
		if v.ValueFrom == nil {
			c.variables[v.Name] = c.expand(v.Value)
		} else {
			delete(c.variables, v.Name)
		}
	}
	// Splitting at spaces also finds the flags in a script for `sh -c`.
	words := strings.Fields(c.expand(strings.Join(slices.Concat(spec.Command, spec.Args), " ")))
	for i, word := range words {
		if word = strings.Trim(word, `"';`); !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, joined := strings.Cut(word, "=")
		if !joined {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		c.flags[strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(name))] = strings.Trim(value, `"';`)
	}
	for _, m := range spec.VolumeMounts {
		if dir := hostPathOf(pod, m.Name); dir != "" {
			c.folders = append(c.folders, folder{
				onNode: path.Join(dir, m.SubPath), inside: path.Clean(m.MountPath),
				bidirectional: m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional,
			})
		}
	}
	return c
}

// reference matches Kubernetes' $(NAME), its escape $$, and a shell's ${NAME} and $NAME.
var reference = regexp.MustCompile(`\$(?:\$|\(([^()]+)\)|\{(\w+)\}|(\w+))`)

// longestValue bounds variables that are defined by each other, which can double at each step.
const longestValue = 4096

func (c container) expand(text string) string {
	room := longestValue
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		value, known := c.variables[strings.Trim(match, "$(){}")]
		if !known || len(value) > room {
			return match
		}
		room -= len(value)
		return value
	})
}

func hostPathOf(pod *corev1.PodSpec, name string) string {
	for _, v := range pod.Volumes {
		if v.Name == name && v.HostPath != nil {
			return v.HostPath.Path
		}
	}
	return ""
}

// endpoint is the path, inside the container, of the CSI socket that it serves or calls.
func (c container) endpoint() string {
	for _, address := range []string{
		c.flags["csiendpoint"], c.flags["endpoint"], c.flags["csiaddress"], c.flags["csisocket"], c.variables["CSI_ENDPOINT"], c.flags["socket"],
	} {
		// Drivers take unix://csi/csi.sock for /csi/csi.sock.
		if file, isUnix := strings.CutPrefix(address, "unix:"); isUnix || strings.HasPrefix(address, "/") {
			return path.Join("/", file)
		}
	}
	return ""
}

// onNode gives a path of the container as the node sees it, or "".
func (c container) onNode(file string) (found string) {
	longest := -1
	for _, f := range c.folders {
		if rest, below := strings.CutPrefix(file, strings.TrimSuffix(f.inside, "/")+"/"); below && len(f.inside) > longest {
			found, longest = path.Join(f.onNode, rest), len(f.inside)
		}
	}
	return found
}

func (c container) hasFolder(matches func(folder) bool) bool {
	return slices.ContainsFunc(c.folders, matches)
}

// mountsForPods says whether its mounts can reach pods. Those of a folder for plugins alone cannot.
func (c container) mountsForPods() bool {
	return c.hasFolder(func(f folder) bool {
		name := path.Base(f.onNode)
		return f.bidirectional && (name == "pods" || (name != registryFolder && !strings.Contains(f.onNode+"/", "/plugins/")))
	})
}

// registryFolder is where kubelet looks for plugins.
const registryFolder = "plugins_registry"

func (c container) registers() bool {
	return c.flags["kubeletregistrationpath"] != "" || c.hasFolder(func(f folder) bool { return path.Base(f.onNode) == registryFolder })
}

func (c container) privileged() bool {
	return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
}
