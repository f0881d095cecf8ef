{{- if .Values.guard.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-guard
  labels: {{ include "belay.labels" "guard" }}
rules:
  # The trash. A deleted PersistentVolume is made again when it expires, for its driver to reclaim.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # Admission's look-ups.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [belay-guard]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-guard
  labels: {{ include "belay.labels" "guard" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay-guard}
subjects:
  - kind: ServiceAccount
    name: belay-guard
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
rules:
  # The trash's records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [belay-guard]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [belay-guard]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay-guard}
subjects:
  - kind: ServiceAccount
    name: belay-guard
    namespace: {{ .Release.Namespace }}
{{- end }}
