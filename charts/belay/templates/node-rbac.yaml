{{- if .Values.driver.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-node
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "node" }}
---
# Whoever takes over one node has these rights, so they include no Secret and no way to start a pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-node
  labels: {{ include "belay.labels" "node" }}
rules:
  # The live read before a first publish.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To find the claim that must hear of lost writes.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  # To let go of a volume that kubelet has forgotten, and that waits to be detached.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get]
  # Its UID is the cluster's identity on a pool.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-node
  labels: {{ include "belay.labels" "node" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay-node}
subjects:
  - kind: ServiceAccount
    name: belay-node
    namespace: {{ .Release.Namespace }}
---
# A node reads its fence before it mounts a volume of a pool, and cannot write one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-node
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "node" }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # The record of a FUSE volume: a shared one has no VolumeAttachment, and any may have a mount pod on its way.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: belay-node
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "node" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay-node}
subjects:
  - kind: ServiceAccount
    name: belay-node
    namespace: {{ .Release.Namespace }}
{{- end }}
