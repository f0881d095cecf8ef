{{- if .Values.holder.enabled }}
{{- $dir := .Values.holder.stateDir }}
{{- $own := printf "%s/" $dir }}
{{- $kubelet := printf "%s/" .Values.kubeletDir }}
{{- /* Every wrapped plugin gets this folder, and its copies of the mounts in it would keep those alive. */}}
{{- if or (hasPrefix $kubelet $own) (hasPrefix $own $kubelet) (hasPrefix $own (printf "%s/" .Values.stateDir)) }}
{{- fail "holder.stateDir overlaps kubeletDir or contains stateDir: choose a folder of its own, such as /var/lib/belay/wrap" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: belay-holder
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "holder" }}
spec:
  selector:
    matchLabels: {{ include "belay.labels" "holder" }}
  updateStrategy:
    type: RollingUpdate
    # Two holders on a node would compete for its socket.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.holder.maxUnavailable }}}
  template:
    {{- include "belay.pod" (list . "holder") | nindent 4 }}
      # The callers that it answers while a plugin is away are processes of other pods.
      hostPID: true
      # It does not exit while it has the only copy of a mount. This outlasts a wrapper's default --give-up.
      terminationGracePeriodSeconds: 420
      containers:
        - name: holder
          {{- include "belay.container" (list . "holder") | nindent 10 }}
          args:
            - serve
            - holder
            - --node-name=$(NODE_NAME)
            - --state-dir={{ $dir }}
            - --http=:9808
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          # Its Events name files in this folder as the node does, so the path is the same.
          volumeMounts:
            - {name: state, mountPath: {{ quote $dir }}}
      volumes:
        - name: state
          hostPath: {path: {{ quote $dir }}, type: DirectoryOrCreate}
{{- end }}
