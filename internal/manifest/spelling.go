package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// coreKinds holds the kinds of the API groups that have volumes and pods, by apiVersion.
var coreKinds = sync.OnceValue(func() map[string][]string {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, storagev1.AddToScheme, autoscalingv1.AddToScheme)
	_ = groups.AddToScheme(scheme) // These never fail.
	kinds := map[string][]string{}
	for t := range maps.Keys(scheme.AllKnownTypes()) {
		kinds[t.GroupVersion().String()] = append(kinds[t.GroupVersion().String()], t.Kind)
	}
	for _, names := range kinds {
		slices.Sort(names)
	}
	return kinds
})

// misspelling says what is wrong with a kind that its core group lacks, or returns "".
func misspelling(o *Object) string {
	kind := string(o.Kind)
	// An object without a name may be a kubeconfig, or some tool's settings.
	if known, _ := newValue(o.Kind); known != nil || o.Name == "" {
		return ""
	}
	kinds := coreKinds()[o.APIVersion]
	if kinds == nil || slices.Contains(kinds, kind) {
		return ""
	}
	meant, fewest := "", 1+min(3, max(1, len(kind)/4))
	for _, group := range slices.Sorted(maps.Keys(coreKinds())) {
		for _, other := range coreKinds()[group] {
			if edits := editsBetween(strings.ToLower(kind), strings.ToLower(other)); edits < fewest {
				meant, fewest = other, edits
			}
		}
	}
	if short, ok := map[string]Kind{"pv": KindVolume, "pvc": KindClaim, "volumeclaim": KindClaim}[strings.ToLower(kind)]; ok {
		meant = string(short)
	}
	switch {
	case meant != "" && meant != kind:
		return fmt.Sprintf("%s has no kind %q; is %s meant?", o.APIVersion, clip(kind), meant)
	case o.APIVersion == "v1":
		// OpenShift's older kinds, and other tools' files, use this version too.
		return ""
	}
	return fmt.Sprintf("%s has no kind %q", o.APIVersion, clip(kind))
}

// editsBetween counts the letters to add, drop, change or swap.
func editsBetween(a, b string) int {
	a = clip(a)
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			switch {
			case i == 0 || j == 0:
				rows[i][j] = i + j
			case a[i-1] == b[j-1]:
				rows[i][j] = rows[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				rows[i][j] = 1 + rows[i-2][j-2]
			default:
				rows[i][j] = 1 + min(rows[i-1][j], rows[i][j-1], rows[i-1][j-1])
			}
		}
	}
	return rows[len(a)][len(b)]
}
