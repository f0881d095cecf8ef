package hazard

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Tekton ends the name of a claim that it makes from a template with ten digits of a hash.
var tektonClaim = regexp.MustCompile(`-[0-9a-f]{10}$`)

// Temporary reports whether a tool made a claim for one run, as a copy of data that is elsewhere or as room to work in.
// The owner alone does not show that: these tools also own the claims that they restore or import data into.
func Temporary(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	// With a second owner, the claim is meant to outlive the run.
	if owner == nil || len(claim.OwnerReferences) > 1 {
		return false
	}
	isCopy := claim.Spec.DataSource != nil
	switch schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String() {
	case "DataUpload.velero.io":
		return isCopy && claim.Name == owner.Name
	case "DataDownload.velero.io", "PodVolumeRestore.velero.io":
		return claim.Name == owner.Name+"-cache"
	case "ReplicationSource.volsync.backube":
		return isCopy && owner.UID != "" && claim.Labels["volsync.backube/cleanup"] == string(owner.UID)
	case "Pod":
		return claim.Labels["app"] == "containerized-data-importer" && strings.HasSuffix(claim.Name, "-scratch")
	case "PipelineRun.tekton.dev", "TaskRun.tekton.dev":
		return tektonClaim.MatchString(claim.Name)
	case "Workflow.argoproj.io":
		return claim.Labels["workflows.argoproj.io/workflow"] == owner.Name && strings.HasPrefix(claim.Name, owner.Name+"-")
	}
	return false
}
