package check

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// server is a container that runs a known database or application, and one of the folders that it writes.
type server struct {
	container *corev1.Container
	position  manifest.Position
	image     *imageFacts
	match     imageMatch
	folder    *dataFolder
	// dir is empty if the input does not show it. from says what set it, if not the image.
	dir, from string
	// sure is false if something unseen may move the data.
	sure bool
	// scripted is true if a script runs first that can move the data in any way.
	scripted bool
	// mount holds dir, and may be nil. shadow is the image's VOLUME that hides it.
	mount  *mount
	shadow string
	// wanted is false for a product that is often run without keeping its data, and for contents that may be external.
	wanted bool
	// external is true if the contents are kept elsewhere, so that the folder is needless.
	external bool
	// assumed is true if the image's version is taken for the newest.
	assumed bool
	// despiteSecret is true if a Secret's variables are taken not to matter, because the volume is where an earlier version had it.
	despiteSecret bool
}

func (s *server) kept() bool { return s.mount != nil && s.shadow == "" && s.mount.durable() }

func (s *server) product() string {
	return strings.ReplaceAll(s.image.Product, "{name}", path.Base(s.match.repository))
}

func (s *server) version() version { return s.image.versionIn(s.match.imageName) }

// serverOn returns the server whose data is on a source, or nil.
func serverOn(servers []server, on *source) *server {
	for i := range servers {
		if s := &servers[i]; s.sure && s.kept() && s.mount.source == on {
			return s
		}
	}
	return nil
}

// servers lists the folders that a pod's containers need, each container's main one first.
func (c *checker) servers(p *pod) []server {
	var servers []server
	for i := range p.Pod.Containers {
		container := &p.Pod.Containers[i]
		match := c.image(container.Image)
		var readings []server
		for _, image := range match.entries {
			s := server{container: container, image: image, match: match, folder: &image.Main}
			if c.read(p, &s) {
				s.position = p.PodAt("containers", strconv.Itoa(i), "image")
				readings = append(readings, s)
			}
		}
		if len(readings) == 0 {
			continue
		}
		s := slices.MaxFunc(readings, func(a, b server) int { return slices.Compare(a.image.Since, b.image.Since) })
		// Without a version, the data must be astray in every one. But a floating tag is the newest, where that is certain.
		disputed := slices.ContainsFunc(readings, func(other server) bool { return other.kept() != s.kept() })
		if disputed {
			s.assumed = match.floating && s.image.Before == nil
			s.sure = s.sure && s.assumed
		}
		servers = append(servers, s)
		for j := range s.image.Also {
			other := server{container: container, position: s.position, image: s.image, match: match, folder: &s.image.Also[j], assumed: s.assumed}
			if c.read(p, &other) && other.dir != "" {
				other.sure = other.sure && (!disputed || s.assumed)
				servers = append(servers, other)
			}
		}
	}
	return slices.DeleteFunc(servers, func(s server) bool { return s.external })
}

// read fills in where a server has its folder. It returns false if the container does not run the server.
func (c *checker) read(p *pod, s *server) bool {
	container, image := s.container, s.image
	env := c.environment(p.Workload, container)
	said := setup(container, env)
	start, runs := launchOf(container, image)
	if matchesAny(image.Stateless, said) {
		return false
	}
	s.scripted = start.scripted
	if env.open && !env.openConfig && slices.ContainsFunc(p.mounts, func(m mount) bool { return m.container == container && m.durable() && m.path == s.folder.Formerly }) {
		s.despiteSecret, env.open = true, false
	}
	s.findDefault(p, env, said)
	if byArgument := s.locate(start, env); s.dir == "" || !byArgument {
		s.sure = s.sure && !start.scripted && !c.mayConfigure(p, container, image, start)
	}
	major := "VERSION"
	if v := s.version(); v != nil {
		major = strconv.Itoa(v[0])
	}
	s.dir = strings.ReplaceAll(s.dir, "{major}", major)
	var mayBeExternal bool
	s.external, mayBeExternal = env.sets(s.folder.External)
	// An application's configuration file can name a database server.
	mayBeExternal = mayBeExternal || image.application && len(s.folder.External) > 0 && c.mayConfigure(p, container, image, start)
	s.wanted = (!image.Optional || matchesAny(image.Durable, said)) && !mayBeExternal
	s.sure = s.sure && runs && !s.match.derived && !mayBeExternal
	s.findMount(p)
	// Behind a script of the chart's own, a StatefulSet's volume on the data directory still shows that the server runs.
	return runs || p.Kind == manifest.KindStatefulSet && s.mount != nil && !s.match.derived
}

// setup is a container's command line, and then its variables as NAME=VALUE, each on a line.
func setup(container *corev1.Container, env environment) string {
	lines := []string{strings.Join(slices.Concat(container.Command, container.Args), " ")}
	for name, value := range env.values {
		lines = append(lines, name+"="+value)
	}
	return strings.Join(lines, "\n")
}

func matchesAny(patterns []*regexp.Regexp, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
}

// findDefault finds the folder that the server takes if it is not told one.
func (s *server) findDefault(p *pod, env environment, said string) {
	s.dir, s.sure = s.folder.Data, !env.open || len(s.folder.Env) == 0
	for _, v := range s.folder.Variants {
		if v.When.MatchString(said) {
			s.dir = v.Data
		}
	}
	if rest, inHome := strings.CutPrefix(s.dir, "~"); inHome {
		// The runtime sets HOME for the user that the container runs as.
		home := s.image.Home
		if user := userOf(p.Pod, s.container); user != nil && *user == 0 {
			home = "/root"
		}
		s.dir = cmp.Or(env.values["HOME"], home) + rest
	}
	for _, dir := range s.folder.Accepts {
		if slices.ContainsFunc(p.mounts, func(m mount) bool { return m.container == s.container && within(m.path, dir) }) {
			s.dir = dir
		}
	}
}

// userOf returns nil if a container runs as its image's user.
func userOf(pod *corev1.PodSpec, container *corev1.Container) *int64 {
	if own := container.SecurityContext; own != nil && own.RunAsUser != nil {
		return own.RunAsUser
	}
	if pod.SecurityContext != nil {
		return pod.SecurityContext.RunAsUser
	}
	return nil
}

// locate applies what the container says of the folder. It reports whether an argument names it, which no file overrides.
func (s *server) locate(start launch, env environment) (byArgument bool) {
	for _, variable := range slices.Backward(s.folder.Env) {
		name, below, _ := strings.Cut(variable, "/")
		if value := env.values[name]; value != "" {
			s.dir, s.from, s.sure = value, name, true
			if below != "" {
				s.dir += "/" + below
			}
		}
	}
	if operand, ok := start.operand(); ok && s.folder.Operand {
		s.dir, s.from, s.sure, byArgument = env.expand(operand), "its argument", true, true
	} else if name, value, ok := start.flag(s.folder.Flags); ok {
		s.dir, s.from, s.sure, byArgument = env.expand(strings.TrimPrefix(value, "path=")), name, true, true
	} else if slices.ContainsFunc(start.args, func(arg string) bool { return strings.HasPrefix(env.expand(arg), "$") }) {
		s.sure = false
	}
	// Of a list, the first stands for all. A URL or a range is a set of drives.
	s.dir, _, _ = strings.Cut(strings.Trim(s.dir, `"'`), ",")
	switch {
	case s.dir == "" || strings.HasPrefix(s.dir, "$") || strings.ContainsAny(s.dir, ":= ") || strings.Contains(s.dir, "..."):
		s.dir, s.sure = "", false
	case !path.IsAbs(s.dir):
		s.dir = path.Join("/", cmp.Or(s.container.WorkingDir, s.image.Workdir), s.dir)
	default:
		s.dir = path.Clean(s.dir)
	}
	return byArgument
}

var configArgument = regexp.MustCompile(`(?i)\.(conf|cnf|cfg|ya?ml|json|toml|ini|xml|hcl|properties)$|^--?(config|defaults)|^-f$|^config_file`)

// mayConfigure reports whether a configuration file could move the data.
func (c *checker) mayConfigure(p *pod, container *corev1.Container, image *imageFacts, start launch) bool {
	named := len(image.Settings) > 0 && slices.ContainsFunc(start.args, configArgument.MatchString)
	shown := false
	for _, m := range p.mounts {
		near := func(dir string) bool { return within(m.path, dir) || within(dir, m.path) && !m.durable() }
		holds := func(arg string) bool {
			return named && configArgument.MatchString(arg) && within(arg[strings.IndexByte(arg, '=')+1:], m.path)
		}
		if m.container != container || !slices.ContainsFunc(image.Config, near) && !slices.ContainsFunc(start.args, holds) {
			continue
		}
		var files map[string]string
		if m.volume != nil && m.volume.ConfigMap != nil {
			files = c.configMap(p.Workload, m.volume.ConfigMap.Name)
		}
		if files == nil {
			return true
		}
		for _, text := range files {
			if slices.ContainsFunc(image.Settings, func(setting string) bool { return strings.Contains(text, setting) }) {
				return true
			}
		}
		shown = true
	}
	return named && !shown
}

// findMount finds the deepest mount above the data directory. Containerd gives each VOLUME
// of the image a folder of its own, unless the container has a mount at exactly that path.
func (s *server) findMount(p *pod) {
	for i := range p.mounts {
		m := &p.mounts[i]
		if m.container == s.container && s.dir != "" && within(s.dir, m.path) && (s.mount == nil || len(m.path) > len(s.mount.path)) {
			s.mount = m
		}
	}
	for _, volume := range s.image.Volumes {
		if s.mount != nil && within(s.dir, volume) && len(volume) > len(s.mount.path) {
			s.shadow = volume
		}
	}
}

// within reports whether a clean path is dir, or is below it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
