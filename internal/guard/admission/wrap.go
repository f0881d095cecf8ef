package admission

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

// Wrapping is how node plugins with the label volume.WrapLabel are wrapped.
type Wrapping struct {
	// Settings are for a plugin that is not wrapped yet. One that is keeps its own, so that an upgrade
	// of Belay, followed by any write to the driver, does not replace the driver's pods.
	Settings wrap.Settings
	// PullSecrets are those that the image needs.
	PullSecrets []string
}

// wrapLabelled never denies: a plugin that cannot be wrapped runs as it would without Belay.
func (w *Webhook) wrapLabelled(ctx context.Context, r *request) admissionv1.AdmissionResponse {
	change := w.Wrapping.daemonSet
	if r.Kind.Kind == "Pod" {
		change = w.Wrapping.pod
	}
	edits, warnings, err := change(r)
	response := admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}
	if err == nil && len(edits) > 0 {
		if response.Patch, err = json.Marshal(edits); err == nil {
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
	}
	if err != nil {
		response.Warnings = append(response.Warnings, notWrapped(err))
	}
	// A DaemonSet's controller drops the warnings about its pods.
	if len(response.Warnings) > 0 {
		w.log.WarnContext(ctx, "wrap", "kind", r.Kind.Kind, "namespace", r.Namespace, "name", r.Name, "detail", strings.Join(response.Warnings, "; "))
	}
	return response
}

func notWrapped(why error) string {
	return "Belay has not wrapped this, so its mounts end with its pods: " + why.Error()
}

func (w Wrapping) pod(r *request) ([]wrap.Edit, []string, error) {
	pod, err := decode[corev1.Pod](r.Object)
	if err != nil || !wrap.Labelled(pod.ObjectMeta) {
		return nil, nil, err
	}
	owner := cmp.Or(pod.Name, pod.GenerateName)
	if controller := metav1.GetControllerOf(pod); controller != nil {
		owner = controller.Name
	}
	template := &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	wrapped, err := w.template(template, nil, owner)
	if err != nil {
		return nil, nil, err
	}
	// A template and a pod have their metadata and their spec at the same paths.
	edits, err := wrap.Diff(template, wrapped)
	return edits, nil, err
}

func (w Wrapping) daemonSet(r *request) (edits []wrap.Edit, warnings []string, err error) {
	sent, err := decode[appsv1.DaemonSet](r.Object)
	if err != nil || sent.Labels[volume.WrapLabel] == wrap.Off {
		return nil, nil, err
	}
	set, old := sent.DeepCopy(), new(appsv1.DaemonSet)
	if r.Operation == admissionv1.Update {
		if old, err = decode[appsv1.DaemonSet](r.OldObject); err != nil {
			return nil, nil, err
		}
	}
	// `kubectl replace` drops a label that the file lacks. The next pods would not be wrapped, and every mount would be severed.
	onSet := wrap.Touched(&old.Spec.Template) && restoreLabel(&set.ObjectMeta, old.ObjectMeta)
	onPods := !wrap.Labelled(set.ObjectMeta) && wrappable(old) && restoreLabel(&set.Spec.Template.ObjectMeta, old.Spec.Template.ObjectMeta)
	if onSet || onPods {
		warnings = append(warnings, fmt.Sprintf("Belay has put the label %s back, because the driver's mounts would be severed without it. To end the wrap, run: belay unwrap -n %s daemonset/%s",
			volume.WrapLabel, r.Namespace, set.Name))
	}
	// While pods are replaced node by node, an upgrade of the driver must not replace them all.
	if metav1.HasAnnotation(set.ObjectMeta, wrap.StrategyAnnotation) && old.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType &&
		set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType {
		set.Spec.UpdateStrategy = old.Spec.UpdateStrategy
		warnings = append(warnings, "Belay has kept the update strategy at OnDelete, until `belay wrap` has finished: run it again if it was interrupted")
	}
	if wrap.Labelled(set.ObjectMeta) || wrap.Labelled(set.Spec.Template.ObjectMeta) {
		// For a label on the template, this only warns, where a person can see it.
		wrapped, err := w.template(&set.Spec.Template, &old.Spec.Template, cmp.Or(set.Name, set.GenerateName))
		if err != nil {
			warnings = append(warnings, notWrapped(err))
		} else if wrap.Labelled(set.ObjectMeta) {
			set.Spec.Template = *wrapped
		}
		if err == nil && runsUnwrapped(old) && !byTheCommand(r) {
			warnings = append(warnings, "the driver's present pods are not wrapped, so replacing them severs the mounts that they have now")
		}
	}
	edits, err = wrap.Diff(sent, set)
	return edits, warnings, err
}

func runsUnwrapped(set *appsv1.DaemonSet) bool {
	return set.Status.CurrentNumberScheduled > 0 && !wrap.Runs(&set.Spec.Template.Spec) && !wrap.Labelled(set.Spec.Template.ObjectMeta)
}

// byTheCommand recognises `belay wrap`, which has said already whom it severs.
func byTheCommand(r *request) bool {
	options, err := decode[metav1.UpdateOptions](r.Options)
	return err == nil && options.FieldManager == wrap.FieldManager
}

func wrappable(set *appsv1.DaemonSet) bool {
	_, _, err := wrap.Wrap(&set.Spec.Template, set.Name, wrap.Options{})
	return err == nil
}

// restoreLabel puts back a label that has gone, and says whether it had. Only wrap.Off is a decision.
func restoreLabel(object *metav1.ObjectMeta, old metav1.ObjectMeta) bool {
	if !wrap.Labelled(old) || wrap.Labelled(*object) || object.Labels[volume.WrapLabel] == wrap.Off {
		return false
	}
	metav1.SetMetaDataLabel(object, volume.WrapLabel, wrap.On)
	return true
}

func (w Wrapping) template(template, replaced *corev1.PodTemplateSpec, owner string) (*corev1.PodTemplateSpec, error) {
	wrapped, _, err := wrap.Wrap(template, owner, wrap.Options{Defaults: w.Settings, Replaces: replaced})
	if err != nil || wrap.Touched(template) || (replaced != nil && wrap.Touched(replaced)) {
		return wrapped, err
	}
	if w.Settings.Image == "" {
		return nil, errors.New("the guard was given no --wrap-image")
	}
	// The guard may read no Secrets, so it cannot know that one exists. A pod that cannot pull the image never starts.
	if len(w.PullSecrets) > 0 && !slices.ContainsFunc(template.Spec.ImagePullSecrets, func(s corev1.LocalObjectReference) bool { return slices.Contains(w.PullSecrets, s.Name) }) {
		return nil, fmt.Errorf("its imagePullSecrets lack %s, with which Belay's image is pulled: copy that Secret to this namespace, and name it there", w.PullSecrets[0])
	}
	return wrapped, nil
}
