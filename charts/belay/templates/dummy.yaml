{{- if .Values.driver.enabled }}
{{- if and .Values.dummy.storageClass (not .Values.dummy.profile) }}
{{- fail "the class belay-dummy needs the profile dummy: set dummy.profile=true, or dummy.storageClass=false" }}
{{- end }}
{{- if .Values.dummy.profile }}
apiVersion: belay.dev/v1alpha1
kind: FuseProfile
metadata:
  name: dummy
  labels: {app.kubernetes.io/name: belay}
spec:
  image: {{ include "belay.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  command: [belay, dummyfs, "{}"]
{{- end }}
{{- if .Values.dummy.storageClass }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: belay-dummy
  labels: {app.kubernetes.io/name: belay}
provisioner: csi.belay.dev
parameters:
  profile: dummy
{{- end }}
{{- end }}
