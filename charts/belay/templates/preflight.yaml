{{- /*
The trash's policy holds every deleted claim's volume until the guard has seen to it. So nothing is installed
before a pod like the guard has run, with the rights of the nodes' pods. An upgrade needs that only while it is
to bind the policy, as after a failed install. `belay install` runs copies of this pod on the nodes instead.
*/}}
{{- $hooks := "pre-install" }}
{{- $trash := and .Values.guard.enabled .Values.trash.enabled }}
{{- if and $trash (not (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" "" "belay-trash")) }}
{{- $hooks = "pre-install,pre-upgrade" }}
{{- end }}
{{- $kubelet := or .Values.driver.enabled .Values.sentinel.enabled }}
{{- $privileged := or $kubelet .Values.holder.enabled }}
{{- $like := .Values.guard.enabled | ternary .Values.guard (.Values.driver.enabled | ternary .Values.node .Values.sentinel) }}
apiVersion: v1
kind: Pod
metadata:
  name: belay-preflight
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "preflight" }}
  annotations:
    helm.sh/hook: {{ $hooks }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  restartPolicy: Never
  # This counts the image's pull too, and ends before Helm's own five minutes.
  activeDeadlineSeconds: 240
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- /* The critical classes always exist, and may need the chart's quota, which is not there yet. */}}
  {{- if and $like.priorityClassName (not (hasPrefix "system-" ($like.priorityClassName | default ""))) }}
  priorityClassName: {{ $like.priorityClassName }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" }}
  {{- with index $like $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if $privileged }}
  hostPID: true
  {{- end }}
  containers:
    - name: preflight
      image: {{ include "belay.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- with $like.resources }}
      resources: {{ toJson . }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- if $kubelet }}
      args: [serve, preflight, {{ print "--kubelet-dir=" .Values.kubeletDir | quote }}]
      {{- else }}
      args: [version]
      {{- end }}
      {{- if $privileged }}
      securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
      {{- else }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- end }}
