{{- if .Values.sentinel.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: belay-sentinel
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "sentinel" }}
---
# Whoever takes over one node has these rights, so they include no Secret and no way to start a pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-sentinel
  labels: {{ include "belay.labels" "sentinel" }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, persistentvolumes, persistentvolumeclaims]
    verbs: [get]
  # How long a kept mount may pause.
  - apiGroups: [belay.dev]
    resources: [fuseprofiles]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if ne (toString .Values.sentinel.heal) "false" }}
  # Whether a pod opted in, and whether anything would make it again.
  - apiGroups: [""]
    resources: [namespaces, replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-sentinel
  labels: {{ include "belay.labels" "sentinel" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay-sentinel}
subjects:
  - {kind: ServiceAccount, name: belay-sentinel, namespace: {{ quote .Release.Namespace }}}
---
# A Lease for each single-writer volume on the node. The policy below narrows this.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-sentinel
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "sentinel" }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: belay-sentinel
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "sentinel" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay-sentinel}
subjects:
  - {kind: ServiceAccount, name: belay-sentinel, namespace: {{ quote .Release.Namespace }}}
---
# The fences and the leaders' locks are Leases in the same namespace, and no node may write those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-sentinel-leases
  labels: {{ include "belay.labels" "sentinel" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Kubelets renew theirs all the time, and need not pass through this.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, DELETE]}
  matchConditions:
    - name: by-a-sentinel
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:belay-sentinel'
  variables:
    - name: lease
      expression: "request.operation == 'DELETE' ? oldObject : object"
  validations:
    - expression: >-
        variables.lease.metadata.name.startsWith('belay-mounted-') &&
        has(variables.lease.metadata.labels) && variables.lease.metadata.labels.all(key, key.startsWith('belay.dev/mounted-')) &&
        has(variables.lease.spec.holderIdentity) && has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra &&
        variables.lease.spec.holderIdentity in request.userInfo.extra['authentication.kubernetes.io/node-name']
      message: A sentinel may write only the Leases that name its own node's volumes. Use another account for this one.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: belay-sentinel-leases
  labels: {{ include "belay.labels" "sentinel" }}
spec:
  policyName: belay-sentinel-leases
  validationActions: [Deny]
{{- end }}
