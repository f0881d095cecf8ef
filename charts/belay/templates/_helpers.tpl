{{/* Names are fixed, because a cluster has room for one driver called csi.belay.dev. */}}

{{- define "belay.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "belay.labels" -}}
{app.kubernetes.io/name: belay, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* The start of a pod's template. Takes the root and the component's name. */}}
{{- define "belay.pod" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $values := index $root.Values $component -}}
metadata:
  labels: {{ include "belay.labels" $component }}
  {{- with $root.Values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  serviceAccountName: belay-{{ $component }}
  enableServiceLinks: false
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" }}
  {{- with index $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* What each component's container has. Takes the same. */}}
{{- define "belay.container" -}}
{{- $root := index . 0 -}}
image: {{ include "belay.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
{{- with (index $root.Values (index . 1)).resources }}
resources: {{ toJson . }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: http, containerPort: 9808}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
# Patient, because a busy node is the worst moment for a restart.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
