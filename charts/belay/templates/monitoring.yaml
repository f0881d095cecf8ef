{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "belay.labels" "monitoring" | fromYaml) ($monitoring.labels | default dict) }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: belay
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: belay}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [node, controller, holder, guard, sentinel]}
  podMetricsEndpoints:
    - port: http
      # The sentinel's namespace and pod, and the guard's node, are those that have the problem.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: belay}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}

{{- if $monitoring.alerts }}
{{- $driver := .Values.driver.enabled }}
{{- $holder := .Values.holder.enabled }}
{{- $installed := dict "belay" true "belay-driver" $driver "belay-holder" $holder "belay-mounts" (or $driver $holder) "belay-guard" .Values.guard.enabled "belay-sentinel" .Values.sentinel.enabled }}
{{- $disabled := $monitoring.disabledAlerts | default list }}
{{- $unknown := $disabled }}
{{- $groups := list }}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range .rules }}
{{- $unknown = without $unknown .alert }}
{{- if not (has .alert $disabled) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- if and $rules (get $installed .name) }}
{{- $groups = append $groups (dict "name" .name "rules" $rules) }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.disabledAlerts names %s, and there is no such alert: see files/alerts.yaml in the chart" (join ", " .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: belay
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: belay-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  belay.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
