{{- if .Values.guard.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-guard-nodes
  labels: {{ include "belay.labels" "guard" }}
rules:
  # For the taints.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, update]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # It deletes only pods that are being deleted already, on a node that is attested to be off.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get]
  # The kubelets' heartbeats.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-guard-nodes
  labels: {{ include "belay.labels" "guard" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay-guard-nodes}
subjects:
  - {kind: ServiceAccount, name: belay-guard, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-guard-nodes
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
rules:
  # The attestations that a node is off.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: belay-guard-nodes
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay-guard-nodes}
subjects:
  - {kind: ServiceAccount, name: belay-guard, namespace: {{ quote .Release.Namespace }}}
{{- end }}
