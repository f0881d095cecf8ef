{{- /* GKE admits these priority classes only in a namespace that has a quota for them. This one limits nothing. */}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: belay-critical-pods
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "quota" }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
