package check

import (
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/wrap"
)

// Plugin is a DaemonSet that runs a CSI driver's node plugin. What a wrap can do for it is
// package wrap's judgement, so that no advice names a command that would refuse.
type Plugin struct {
	wrap.Plugin
	DaemonSet *appsv1.DaemonSet
	// Wrapped says that its template runs the wrapper, or that a label has admission see to that.
	Wrapped bool
	// Refusal says why it cannot be wrapped, if it cannot.
	Refusal error
}

// Plugins are the node plugins of some input.
type Plugins []Plugin

// FindPlugins picks the node plugins among DaemonSets.
func FindPlugins(sets []*appsv1.DaemonSet) (plugins Plugins) {
	for _, set := range sets {
		template := &set.Spec.Template
		p := Plugin{DaemonSet: set, Wrapped: wrap.Runs(&template.Spec)}
		if !p.Wrapped {
			_, p.Refusal = wrap.Find(template, set.Name, "")
			if refusal, ok := errors.AsType[*wrap.RefusalError](p.Refusal); ok && refusal.NotAPlugin {
				continue
			}
			p.Wrapped = p.Refusal == nil && p.Labelled()
		}
		p.Plugin = wrap.Describe(template, set.Name)
		plugins = append(plugins, p)
	}
	return plugins
}

// PluginsIn returns those of a set, and those of further DaemonSets that the set does not have.
func PluginsIn(set *manifest.Set, elsewhere []*appsv1.DaemonSet) Plugins {
	sets := slices.DeleteFunc(slices.Clone(elsewhere), func(d *appsv1.DaemonSet) bool {
		return set.Get(manifest.Ref{Kind: manifest.KindDaemonSet, Namespace: d.Namespace, Name: d.Name}) != nil
	})
	for _, d := range manifest.List[appsv1.DaemonSet](set) {
		sets = append(sets, d.Value)
	}
	return FindPlugins(sets)
}

// Labelled says whether it asks admission for a wrap.
func (p Plugin) Labelled() bool {
	return wrap.Labelled(p.DaemonSet.ObjectMeta) || wrap.Labelled(p.DaemonSet.Spec.Template.ObjectMeta)
}

// anyWrapCommand is for a plugin whose DaemonSet is not known.
const anyWrapCommand = "belay wrap -n NAMESPACE daemonset/NAME"

// WrapCommand is the command that wraps it. A file can hold any name, and only a valid one is safe to paste into a shell.
func (p Plugin) WrapCommand() string {
	switch namespace, name := p.DaemonSet.Namespace, p.DaemonSet.Name; {
	case len(validation.IsDNS1123Subdomain(name)) > 0:
	case namespace == "":
		return "belay wrap daemonset/" + name
	case len(validation.IsDNS1123Label(namespace)) == 0:
		return "belay wrap -n " + namespace + " daemonset/" + name
	}
	return anyWrapCommand
}

func (all Plugins) of(driver string) Plugins {
	return slices.DeleteFunc(slices.Clone(all), func(p Plugin) bool { return !slices.Contains(p.Names, driver) })
}

// Keep says whether the mounts of a volume with these attributes outlive its driver's plugin, thanks to a wrap.
// A DaemonSet that cannot be wrapped, such as the driver's one for Windows, does not count against that.
func (all Plugins) Keep(driver string, attributes map[string]string) bool {
	able := slices.DeleteFunc(all.of(driver), func(p Plugin) bool { return p.Refusal != nil })
	return len(able) > 0 && !slices.ContainsFunc(able, func(p Plugin) bool { return !p.Wrapped || p.OutOfReach(attributes) })
}

// WrapAdvice is a sentence on how to wrap a driver whose daemons run in its plugin. It is empty if the manifest shows that no wrap helps.
func (all Plugins) WrapAdvice(driver string, attributes map[string]string) string {
	own := all.of(driver)
	if len(own) == 0 {
		return "If the driver's node plugin is not wrapped yet, run `" + anyWrapCommand + "` on it, so that its mounts outlive it."
	}
	var commands []string
	for _, p := range own {
		if command := "`" + p.WrapCommand() + "`"; p.Refusal == nil && !p.Wrapped && !p.OutOfReach(attributes) && !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	if len(commands) == 0 {
		return ""
	}
	return "Run " + enumerate(commands) + ", so that the driver's mounts outlive its plugin."
}
