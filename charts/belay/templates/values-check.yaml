{{- /* Helm renders its templates from the last name to the first, so this one speaks before any other fails. */}}
{{- range $part := list "driver" "guard" "holder" "trash" "admission" "deadNodes" "stuckAttachments" "sentinel" "monitoring" }}
{{- if or (not (index $.Values $part)) (and (eq $part "holder") (not $.Values.holder.stateDir)) }}
{{- fail (printf "the values lack this chart's defaults for %s, as they do after --reuse-values: upgrade with --reset-then-reuse-values" $part) }}
{{- end }}
{{- end }}
