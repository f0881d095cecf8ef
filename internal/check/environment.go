package check

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// unknownValue stands for the value of a variable that the input does not show.
const unknownValue = "$?"

// environment is a container's variables.
type environment struct {
	values map[string]string
	// open is true if more come from a Secret, or a ConfigMap that is not in the input.
	open bool
	// openConfig is true for such a ConfigMap, which is likelier than a Secret to name a folder.
	openConfig bool
}

func (c *checker) environment(w *manifest.Workload, container *corev1.Container) environment {
	env := environment{values: map[string]string{}}
	for _, from := range container.EnvFrom {
		var data map[string]string
		if from.ConfigMapRef != nil {
			data = c.configMap(w, from.ConfigMapRef.Name)
			env.openConfig = env.openConfig || data == nil
		}
		env.open = env.open || data == nil
		for key, value := range data {
			env.values[from.Prefix+key] = value
		}
	}
	for _, v := range container.Env {
		value := env.expand(v.Value)
		if v.ValueFrom != nil {
			value = unknownValue
			if ref := v.ValueFrom.ConfigMapKeyRef; ref != nil {
				if known, ok := c.configMap(w, ref.Name)[ref.Key]; ok {
					value = known
				}
			}
		}
		env.values[v.Name] = value
	}
	return env
}

// sets reports whether one of some variables has a value that its pattern matches, and whether one may have that is not shown.
func (e environment) sets(patterns map[string]*regexp.Regexp) (shown, hidden bool) {
	for name, pattern := range patterns {
		switch value, given := e.values[name]; {
		case strings.HasPrefix(value, "$") || !given && e.open:
			hidden = true
		case value != "" && pattern.MatchString(value):
			return true, false
		}
	}
	return false, hidden
}

var reference = regexp.MustCompile(`\$\(\w+\)|\$\{\w+\}|\$\w+`)

// expand replaces Kubernetes' and the shell's references to the variables that are known.
func (e environment) expand(text string) string {
	// No path is longer, and references to references could grow without end.
	const longest = 4096
	if !strings.Contains(text, "$") || len(text) > longest {
		return text
	}
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if value, ok := e.values[strings.Trim(ref, "$(){}")]; ok && value != unknownValue && len(value) <= longest {
			return value
		}
		return ref
	})
	if len(text) > longest {
		return unknownValue
	}
	return text
}

// configMap returns nil if the input does not show the data.
func (c *checker) configMap(w *manifest.Workload, name string) map[string]string {
	found, ok := manifest.As[corev1.ConfigMap](c.set.Find(w.Object, manifest.Ref{Kind: manifest.KindConfigMap, Namespace: w.Namespace, Name: name}))
	if !ok || found.Patched("data") {
		return nil
	}
	return found.Value.Data
}
