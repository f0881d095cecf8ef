{{/* YAML reads an unquoted off as false. */}}
{{- define "belay.trash.retention" -}}
{{ .Values.trash.retention | default "off" }}
{{- end }}

{{/* Takes the root and a rule's name, and gives deny, warn or off. */}}
{{- define "belay.mode" -}}
{{ get (index . 0).Values.admission (index . 1) | default "off" }}
{{- end }}

{{/* CEL for an annotation's text. Takes `object` or `oldObject`, and the annotation's name after belay.dev/. */}}
{{- define "belay.cel.annotation" -}}
{{ index . 0 }}.metadata.?annotations[?'belay.dev/{{ index . 1 }}'].orValue('')
{{- end }}

{{/* CEL for whether an object waives a rule. Takes the object and the rule's name. */}}
{{- define "belay.cel.waives" -}}
{{ include "belay.cel.annotation" (list (index . 0) "allow") }}.split(',').exists(word, word.trim() == '{{ index . 1 }}')
{{- end }}

{{/* CEL for whether the guard has let a volume be reclaimed. */}}
{{- define "belay.cel.released" -}}
{{ include "belay.cel.annotation" (list "object" "release") }} == oldObject.metadata.uid + '/' + object.spec.?claimRef.?uid.orValue('')
{{- end }}

{{/* CEL for whether a request is not that of one of Kubernetes' controllers. Takes its service account's name. */}}
{{- define "belay.cel.notController" -}}
!(request.userInfo.username in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:{{ . }}'])
{{- end }}

{{/* A policy's binding. Takes the policy's name, and deny or warn. */}}
{{- define "belay.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 0 }}
  labels: {{ include "belay.labels" "guard" }}
spec:
  policyName: {{ index . 0 }}
  validationActions: [{{ title (index . 1) }}]
{{- end }}

{{/* What each webhook has. Takes the root and the path. The guard fills in caBundle. */}}
{{- define "belay.webhook" -}}
admissionReviewVersions: [v1]
# An outage of the guard blocks nothing. The trash's policy holds the data meanwhile.
failurePolicy: Ignore
timeoutSeconds: 5
clientConfig:
  service: {namespace: {{ (index . 0).Release.Namespace | quote }}, name: belay-guard, path: {{ lower (index . 1) }}}
{{- end }}
