package sidecar

import (
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The parameters of a StorageClass that are for the provisioner, under their usual names.
const (
	parameterSecretName      = "csi.storage.k8s.io/node-stage-secret-name"      //nolint:gosec // The name of a field.
	parameterSecretNamespace = "csi.storage.k8s.io/node-stage-secret-namespace" //nolint:gosec // The name of a field.
)

// splitParameters returns a class's parameters for the driver, and the Secret that it names, if any.
// Only the name of the Secret can depend on the claim.
func splitParameters(class map[string]string, pv string, claim *corev1.PersistentVolumeClaim) (map[string]string, *corev1.SecretReference, error) {
	parameters := maps.Clone(class)
	delete(parameters, parameterSecretName)
	delete(parameters, parameterSecretNamespace)
	if len(parameters) == len(class) {
		return parameters, nil, nil
	}
	// A tenant chooses a claim's name, so that may not choose a namespace.
	given := []string{"${pv.name}", pv, "${pvc.namespace}", claim.Namespace}
	secret := &corev1.SecretReference{
		Namespace: strings.NewReplacer(given...).Replace(class[parameterSecretNamespace]),
		Name:      strings.NewReplacer(append(given, "${pvc.name}", claim.Name)...).Replace(class[parameterSecretName]),
	}
	switch {
	case len(validation.IsDNS1123Label(secret.Namespace)) > 0:
		return nil, nil, fmt.Errorf("the StorageClass's %s is %q: it must be a namespace, and may use ${pv.name} and ${pvc.namespace}",
			parameterSecretNamespace, secret.Namespace)
	case len(validation.IsDNS1123Subdomain(secret.Name)) > 0:
		return nil, nil, fmt.Errorf("the StorageClass's %s is %q: it must be a Secret's name, and may use ${pv.name}, ${pvc.namespace} and ${pvc.name}",
			parameterSecretName, secret.Name)
	}
	return parameters, secret, nil
}
