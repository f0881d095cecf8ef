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
