package wrap

import (
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
)

// The values of volume.WrapLabel. A label that goes missing may be an accident, so only Off ends a wrap.
const (
	On  = "true"
	Off = "false"
)

// StrategyAnnotation is on a DaemonSet, and has its update strategy while its pods are replaced node by node.
const StrategyAnnotation = "belay.dev/update-strategy"

// FieldManager is the name under which the command writes to a DaemonSet.
const FieldManager = "belay-wrap"

// Labelled says whether an object asks admission for a wrap.
func Labelled(object metav1.ObjectMeta) bool { return object.Labels[volume.WrapLabel] == On }

// UnwrapDaemonSet returns it without its wrap, and without the labels that would have admission wrap it again.
func UnwrapDaemonSet(set *appsv1.DaemonSet) (*appsv1.DaemonSet, error) {
	template, err := Unwrap(&set.Spec.Template)
	if err != nil {
		return nil, err
	}
	original := set.DeepCopy()
	original.Spec.Template = *template
	for _, object := range []metav1.ObjectMeta{original.ObjectMeta, original.Spec.Template.ObjectMeta} {
		if Labelled(object) {
			delete(object.Labels, volume.WrapLabel)
		}
	}
	return original, nil
}
