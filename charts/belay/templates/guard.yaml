{{- if .Values.guard.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
spec:
  replicas: {{ .Values.guard.replicas }}
  selector:
    matchLabels: {{ include "belay.labels" "guard" }}
  template:
    {{- include "belay.pod" (list . "guard") | nindent 4 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "belay.labels" "guard" }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          {{- include "belay.container" (list . "guard") | nindent 10 }}
          args:
            - serve
            - guard
            - --namespace={{ .Release.Namespace }}
            - --http=:9808
            - --webhook=:9443
            - --trash={{ .Values.trash.enabled }}
            - --retention={{ include "belay.trash.retention" . }}
            - --keep-protected={{ eq (include "belay.mode" (list . "protected")) "deny" }}
            {{- if .Values.holder.enabled }}
            - --wrap-image={{ include "belay.image" . }}
            - --wrap-pull-policy={{ .Values.image.pullPolicy }}
            - {{ print "--wrap-state-dir=" (.Values.holder.stateDir) | quote }}
            {{- range .Values.imagePullSecrets }}
            - --wrap-pull-secret={{ .name }}
            {{- end }}
            {{- end }}
            {{- include "belay.nodes.args" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with include "belay.nodes.volumeMounts" . }}
          volumeMounts: {{- . | nindent 12 }}
          {{- end }}
      {{- with include "belay.nodes.volumes" . }}
      volumes: {{- . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
spec:
  selector: {{ include "belay.labels" "guard" }}
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
---
# The guard keeps the webhook's certificate here.
apiVersion: v1
kind: Secret
metadata:
  name: belay-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "guard" }}
{{- end }}
