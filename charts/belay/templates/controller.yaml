apiVersion: apps/v1
kind: Deployment
metadata:
  name: belay-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ include "belay.labels" "controller" }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{ include "belay.labels" "controller" }}
  template:
    {{- include "belay.pod" (list . "controller") | nindent 4 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "belay.labels" "controller" }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "belay.container" (list . "controller") | nindent 10 }}
          args:
            - serve
            - controller
            - --namespace={{ .Release.Namespace }}
            - --image={{ include "belay.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secret={{ .name }}
            {{- end }}
            - --state-dir={{ .Values.stateDir }}
            # Writable without an emptyDir, which would make a plain `kubectl drain` refuse the node.
            - --socket=/dev/shm/csi.sock
            - --http=:9808
            {{- with .Values.mountPods.priorityClassName }}
            - --priority-class={{ . }}
            {{- end }}
            {{- if .Values.rollRelays }}
            - --roll-relays
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
