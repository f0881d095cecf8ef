{{- if .Values.holder.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-holder
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "holder" }}
---
# Whoever takes over one node has these rights. The Secrets of wrapped volumes come from kubelet's calls, and need none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-holder
  labels: {{ include "belay.labels" "holder" }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To find the claim that must hear of lost writes.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-holder
  labels: {{ include "belay.labels" "holder" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay-holder}
subjects:
  - kind: ServiceAccount
    name: belay-holder
    namespace: {{ .Release.Namespace }}
{{- end }}
