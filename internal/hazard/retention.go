package hazard

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Retention is how long a deleted claim's volume stays in the trash.
type Retention time.Duration

const (
	// RetentionOff skips the trash.
	RetentionOff Retention = 0
	// RetentionForever never expires.
	RetentionForever Retention = -1
	// DefaultRetention applies unless the chart sets another.
	DefaultRetention = Retention(7 * oneDay)

	oneDay           = 24 * time.Hour
	longestRetention = 36500 * oneDay
)

// ParseRetention reads "off", "forever", or a time such as 30d, 1d12h or 90m.
// With an error it returns RetentionForever, because a slip of the keyboard must not cost data.
func ParseRetention(text string) (Retention, error) {
	switch text {
	case "off":
		return RetentionOff, nil
	case "forever":
		return RetentionForever, nil
	}
	bad := fmt.Errorf("%q is not a time in the trash: write off, forever, or a time such as 30d, 12h or 90s", text)
	var total time.Duration
	rest := text
	if count, after, found := strings.Cut(text, "d"); found {
		days, err := strconv.ParseUint(count, 10, 16)
		if err != nil {
			return RetentionForever, bad
		}
		total, rest = time.Duration(days)*oneDay, cmp.Or(after, "0s")
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || part > longestRetention || total+part < time.Second || total+part > longestRetention {
		return RetentionForever, bad
	}
	return Retention(total + part), nil
}

// String returns what ParseRetention reads.
func (r Retention) String() string {
	switch d := time.Duration(r); {
	case r == RetentionOff:
		return "off"
	case r < 0:
		return "forever"
	case d%oneDay == 0:
		return strconv.FormatInt(int64(d/oneDay), 10) + "d"
	default:
		return d.String()
	}
}

// RetentionSetting returns the text that an object has under RetentionKey, if any.
func RetentionSetting(object metav1.Object) string {
	return cmp.Or(object.GetAnnotations()[RetentionKey], object.GetLabels()[RetentionKey])
}

// ClaimRetentionSetting is RetentionSetting for a claim: that of a generic ephemeral volume, or of a tool's Temporary one, is off unless it says otherwise,
// or its volume may have had data before it.
func ClaimRetentionSetting(claim *corev1.PersistentVolumeClaim) string {
	setting := RetentionSetting(claim)
	// A provisioner names a volume after the claim that it makes it for.
	own := claim.Spec.VolumeName == "" || strings.HasSuffix(claim.Spec.VolumeName, "-"+string(claim.UID))
	// Pods that take any free local disk would soon have them all in the trash.
	anyFree := claim.Spec.Selector == nil && metav1.HasAnnotation(claim.ObjectMeta, BoundByController)
	if setting == "" && (Ephemeral(claim) && (own || anyFree) || Temporary(claim) && own) {
		return RetentionOff.String()
	}
	return setting
}

// Ephemeral reports whether a claim is that of a generic ephemeral volume, which goes with its pod.
func Ephemeral(claim metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	// A pod also owns the claim of a StatefulSet that is being scaled down, which has another name.
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod" && strings.HasPrefix(claim.GetName(), owner.Name+"-")
}

// RetentionOf returns the first of the settings that is made. Their order is volume, claim, namespace, class.
func RetentionOf(fallback Retention, settings ...string) (Retention, error) {
	if setting := cmp.Or(settings...); setting != "" {
		return ParseRetention(setting)
	}
	return fallback, nil
}
