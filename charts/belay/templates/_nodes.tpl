{{/* The guard's watch on nodes and attachments. Each takes the root. */}}

{{- define "belay.nodes.args" -}}
{{- $dead := .Values.deadNodes }}
{{- $stuck := .Values.stuckAttachments }}
{{- if and $dead.fenceCommand $dead.fenceURL }}
{{- fail "deadNodes.fenceCommand and deadNodes.fenceURL are both set: choose one fence agent" }}
{{- end }}
{{- range $dead.fenceCommand }}
- {{ printf "--fence-command=%v" . | quote }}
{{- end }}
{{- with $dead.fenceURL }}
- {{ printf "--fence-url=%s" . | quote }}
{{- end }}
{{- if $dead.fenceSecret }}
- --fence-secret-dir=/etc/belay/fence
{{- end }}
{{- range $key, $flag := dict "fenceAfter" "fence-after" "fenceTimeout" "fence-timeout" "maxFenced" "max-fenced" "maxDownPercent" "max-down-percent" }}
{{- if hasKey $dead $key }}
- --{{ $flag }}={{ get $dead $key }}
{{- end }}
{{- end }}
{{- range $key, $flag := dict "after" "stuck-after" "maxTainted" "max-stuck-tainted" }}
{{- if hasKey $stuck $key }}
- --{{ $flag }}={{ get $stuck $key }}
{{- end }}
{{- end }}
{{- end }}

{{- define "belay.nodes.volumeMounts" -}}
{{- if .Values.deadNodes.fenceSecret }}
- {name: fence, mountPath: /etc/belay/fence, readOnly: true}
{{- end }}
{{- end }}

{{- define "belay.nodes.volumes" -}}
{{- with .Values.deadNodes.fenceSecret }}
# Optional, so that a missing Secret does not stop the trash. The mode lets it hold the agent's script.
- name: fence
  secret: {secretName: {{ quote . }}, optional: true, defaultMode: 0555}
{{- end }}
{{- end }}
