{{- if .Values.guard.enabled }}
# RBAC cannot say which objects or fields. Without these, the guard's account could have the controller start any pod,
# send every request of the cluster to a webhook of its choice, relabel nodes, and delete running pods.
{{- $account := printf "system:serviceaccount:%s:belay-guard" .Release.Namespace }}
{{- range $name := list "records" "webhooks" "taints" "pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-guard-{{ $name }}
  labels: {{ include "belay.labels" "guard" }}
spec:
  {{- /*
  The API server looks a request's namespace up before any condition, and fails everybody's request if that is gone.
  Only a selector's look-up heeds Ignore. So the policies on namespaced objects have both, and expressions that cannot fail.
  */}}
  failurePolicy: {{ has $name (list "records" "pods") | ternary "Ignore" "Fail" }}
  matchConditions:
    - name: by-the-guard
      expression: request.userInfo.username == '{{ $account }}'
  {{- if eq $name "records" }}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps]}
  validations:
    # It reads the API server's clock from a dry run.
    - expression: >-
        (request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('trash-') ||
        (request.operation == 'CREATE' && request.?dryRun.orValue(false) && object.metadata.name.startsWith('clock-'))
      reason: Forbidden
      message: The guard may write no ConfigMap but the trash's records. Use another account for this one.
  {{- else if eq $name "webhooks" }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  validations:
    {{- range $field := list "name" "rules" "matchPolicy" "matchConditions" "namespaceSelector" "objectSelector" "failurePolicy" "timeoutSeconds" "sideEffects" "admissionReviewVersions" "clientConfig.?service" "clientConfig.?url" }}
    - expression: object.?webhooks.orValue([]).map(w, w.?{{ $field }}) == oldObject.?webhooks.orValue([]).map(w, w.?{{ $field }})
      reason: Forbidden
      message: The guard may change only the certificate of its webhooks. Use another account for this.
    {{- end }}
  {{- else if eq $name "taints" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  variables:
    - name: own
      expression: "['node.kubernetes.io/out-of-service', 'belay.dev/stuck-attachment']"
  validations:
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels && object.spec.?unschedulable == oldObject.spec.?unschedulable &&
        object.spec.?taints.orValue([]).filter(t, !(t.key in variables.own)) ==
        oldObject.spec.?taints.orValue([]).filter(t, !(t.key in variables.own))
      reason: Forbidden
      message: The guard may not label or cordon a node, nor change a taint but its own two. Use another account for this.
  {{- else }}
  matchConstraints:
    namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: Exists}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  validations:
    - expression: has(oldObject.metadata.deletionTimestamp)
      reason: Forbidden
      message: The guard may only finish a pod's deletion, and never begin one. Use another account for this.
  {{- end }}
---
{{ include "belay.binding" (list (print "belay-guard-" $name) "deny") }}
{{- end }}
{{- end }}
