{{- if .Values.guard.enabled }}
{{- if .Values.trash.enabled }}
# Nothing reclaims a volume before it is Released, so refusing that step holds the data with no process running.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-trash
  labels: {{ include "belay.labels" "guard" }}
  annotations:
    belay.dev/namespace: {{ .Release.Namespace | quote }}
    belay.dev/default-retention: {{ include "belay.trash.retention" . | quote }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes, persistentvolumes/status]}
  matchConditions:
    - name: released
      expression: object.?status.?phase.orValue('') in ['Released', 'Failed']
    - name: reclaims
      expression: object.spec.persistentVolumeReclaimPolicy != 'Retain'
    - name: not-let-go
      expression: >-
        !({{ include "belay.cel.released" . }})
  validations:
    - expression: >-
        oldObject.status.phase in ['Released', 'Failed'] ||
        (oldObject.status.phase == 'Bound' && {{ include "belay.cel.annotation" (list "oldObject" "trash") }} == 'off')
      reason: Forbidden
      messageExpression: >-
        'releasing the volume ' + request.name + ' would destroy its data, so it waits for belay-guard to move it to the trash. ' +
        'To let a bound one go without the guard: kubectl annotate pv ' + request.name + ' belay.dev/trash=off'
    - expression: >-
        oldObject.spec.persistentVolumeReclaimPolicy != 'Retain' ||
        {{ include "belay.cel.annotation" (list "oldObject" "trashed") }} == '' ||
        {{ include "belay.cel.waives" (list "object" "trash") }}
      reason: Forbidden
      messageExpression: >-
        'the volume ' + request.name + ' is in the trash, and this reclaim policy would destroy its data at once. ' +
        'If you mean that, run `belay trash purge ' + request.name + '`, or first: kubectl annotate pv ' + request.name + ' belay.dev/allow=trash'
---
{{ include "belay.binding" (list "belay-trash" "deny") }}
---
# Two requests whose sender may not know that the volume expires.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-expiry
  labels: {{ include "belay.labels" "guard" }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchLabels: {belay.dev/in-trash: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [persistentvolumes]}
  matchConditions:
    - name: expires
      expression: >-
        oldObject.spec.persistentVolumeReclaimPolicy == 'Retain' && {{ include "belay.cel.annotation" (list "oldObject" "expires") }} != ''
  validations:
    - expression: request.operation != 'DELETE'
      messageExpression: >-
        'the data of ' + oldObject.metadata.name + ' stays in the trash without its PersistentVolume, and is destroyed at ' +
        oldObject.metadata.annotations['belay.dev/expires'] + '. To prevent that: belay trash keep ' + oldObject.metadata.name
    # While the guard runs, it turns such a request into one that cancels the expiry.
    - expression: >-
        request.operation != 'UPDATE' || request.userInfo.username.startsWith('system:') || object.spec != oldObject.spec ||
        object.metadata.?annotations != oldObject.metadata.?annotations || object.metadata.?labels != oldObject.metadata.?labels ||
        object.metadata.?finalizers != oldObject.metadata.?finalizers
      messageExpression: >-
        'the Retain on ' + request.name + ' is that of the trash, and its data is still destroyed at ' +
        oldObject.metadata.annotations['belay.dev/expires'] + '. To prevent that: belay trash keep ' + request.name
---
{{ include "belay.binding" (list "belay-expiry" "warn") }}
{{- end }}

{{- $mode := include "belay.mode" (list . "import") }}
{{- if ne $mode "off" }}
---
# The part of the rule that needs no look-up: a volume that arrived as Retain, and is patched later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-import
  labels: {{ include "belay.labels" "guard" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes]}
  matchConditions:
    - name: reclaimed-at-once
      expression: >-
        oldObject.?status.?phase.orValue('') in ['Released', 'Failed'] &&
        oldObject.spec.persistentVolumeReclaimPolicy == 'Retain' && object.spec.persistentVolumeReclaimPolicy != 'Retain'
  validations:
    # The guard's note of a bound volume's claim starts with both UIDs.
    - expression: >-
        {{ include "belay.cel.annotation" (list "oldObject" "claim") }}.contains(
          '"volumeUID":"' + oldObject.metadata.uid + '","claimUID":"' + object.spec.?claimRef.?uid.orValue('') + '"') ||
        {{ include "belay.cel.released" . }} ||
        {{ include "belay.cel.waives" (list "object" "import") }}
      reason: Forbidden
      messageExpression: >-
        'this reclaim policy would destroy the data of ' + request.name + ' at once, and the guard never saw that volume bound to its claim: ' +
        'another cluster may be using it. To go ahead: kubectl annotate pv ' + request.name + ' belay.dev/allow=import'
---
{{ include "belay.binding" (list "belay-import" $mode) }}
{{- end }}

{{- $mode = include "belay.mode" (list . "protected") }}
{{- if ne $mode "off" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-protected
  labels: {{ include "belay.labels" "guard" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {belay.dev/protected: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumeclaims]}
  validations:
    # The webhook refuses to delete its namespace. One that got past that must not hang, so the trash takes over.
    - expression: >-
        {{- if .Values.trash.enabled }}
        has(namespaceObject.metadata.deletionTimestamp) ||
        {{- end }}
        {{ include "belay.cel.waives" (list "oldObject" "protected") }}
      reason: Forbidden
      messageExpression: >-
        'the claim ' + request.namespace + '/' + oldObject.metadata.name + ' is labelled as protected. To delete it, first: kubectl -n ' +
        request.namespace + ' label pvc ' + oldObject.metadata.name + ' belay.dev/protected-'
---
{{ include "belay.binding" (list "belay-protected" $mode) }}
{{- end }}

{{- $mode = include "belay.mode" (list . "emptyDir") }}
{{- if ne $mode "off" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-empty-dir
  labels: {{ include "belay.labels" "guard" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {belay.dev/scratch-only: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: onDisk
      expression: object.spec.?volumes.orValue([]).filter(v, has(v.emptyDir) && v.emptyDir.?medium.orValue('') == '').map(v, v.name)
  validations:
    - expression: >-
        size(variables.onDisk) == 0 || {{ include "belay.cel.waives" (list "object" "emptyDir") }}
      reason: Forbidden
      messageExpression: >-
        'the emptyDir ' + string(variables.onDisk[0]) + ' can take all of its node\'s disk and I/O. Use a scratch volume ' +
        '(an ephemeral volume of a class with kind: scratch) or medium: Memory. To go ahead, annotate the pod with belay.dev/allow=emptyDir'
---
{{ include "belay.binding" (list "belay-empty-dir" $mode) }}
{{- end }}
{{- end }}
