package wrap

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
)

// RecordAnnotation is on a wrapped template, and has the wrap's settings and the values that it replaced.
const RecordAnnotation = "belay.dev/wrapped"

const recordVersion = 1

// record is the annotation's value. The original command is not in it: that is what follows "--".
type record struct {
	Version   int    `json:"version"`
	Container string `json:"container"`
	Settings
	// Flags are the wrapper's, for when another tool has replaced the command.
	Flags []string `json:"flags"`
	// Entrypoint and PullSecrets were added by the wrap.
	Entrypoint  []string     `json:"entrypoint,omitempty"`
	PullSecrets []string     `json:"pullSecrets,omitempty"`
	Grace       *gracePeriod `json:"grace,omitempty"`
	Memory      memory       `json:"memory,omitzero"`
	PodMemory   memory       `json:"podMemory,omitzero"`
}

// gracePeriod is terminationGracePeriodSeconds before and after the wrap.
type gracePeriod struct {
	Was *int64 `json:"was,omitempty"`
	Is  int64  `json:"is"`
}

func parseRecord(text []byte) (record, error) {
	var head struct{ Version int }
	if err := json.Unmarshal(text, &head); err == nil && head.Version != recordVersion {
		return record{}, refuse("its annotation %s is of version %d, and this Belay knows only %d: use the release that wrapped it", RecordAnnotation, head.Version, recordVersion)
	}
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return record{}, refuse("its annotation %s is damaged (%v): mend it, or remove it", RecordAnnotation, err)
	}
	return r, nil
}

func (r *record) writeTo(template *corev1.PodTemplateSpec) error {
	text, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("write the annotation %s: %w", RecordAnnotation, err)
	}
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, RecordAnnotation, string(text))
	return nil
}

// earlierWrap gathers what is known of a template's wrap, which is nothing if it never had one. The
// template's own fields count first, then its record, then those of the template that it replaces.
func earlierWrap(template, replaced *corev1.PodTemplateSpec) (r record, err error) {
	text, recorded := template.Annotations[RecordAnnotation]
	switch {
	case recorded:
		r, err = parseRecord([]byte(text))
	case replaced != nil && Touched(replaced):
		if r, err = earlierWrap(replaced, nil); !Touched(template) {
			// This is an original, even where a figure happens to equal one that the wrap gave.
			r.Grace, r.Memory, r.PodMemory = nil, memory{}, memory{}
		}
	default:
		r.inferMemory(&template.Spec)
	}
	if err != nil {
		return record{}, err
	}
	var pluginImage string
	for _, c := range template.Spec.Containers {
		if volume.IsWrapped(c.Command) {
			r.Container = c.Name
			r.Flags, _ = splitCommand(c.Command)
		}
		if c.Name == r.Container {
			pluginImage = c.Image
		}
	}
	var present Settings
	// `kubectl set image` with a * gives the init container the plugin's image, which has no Belay in it.
	if installer := containerNamed(template.Spec.InitContainers, InstallContainer); installer != nil && installer.Image != pluginImage {
		present.Image, present.PullPolicy = installer.Image, installer.ImagePullPolicy
	}
	present.StateDir, present.RuntimeDir = hostPathOf(&template.Spec, stateVolume), hostPathOf(&template.Spec, runVolume)
	r.Settings = present.or(r.Settings)
	return r, nil
}

// splitCommand takes a wrapped command apart.
func splitCommand(command []string) (flags, original []string) {
	flags = command[len(volume.WrapperCommand()):]
	if i := slices.Index(flags, "--"); i >= 0 {
		return flags[:i], flags[i+1:]
	}
	return flags, nil
}

// Runs says whether a pod runs its plugin under the wrapper.
func Runs(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return volume.IsWrapped(c.Command) })
}

// Touched says whether a template is wrapped, wholly or in part.
func Touched(template *corev1.PodTemplateSpec) bool {
	return metav1.HasAnnotation(template.ObjectMeta, RecordAnnotation) || Runs(&template.Spec) ||
		containerNamed(template.Spec.InitContainers, InstallContainer) != nil ||
		slices.ContainsFunc(template.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == binVolume })
}
