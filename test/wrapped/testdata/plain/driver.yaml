apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: {{.Driver}}}
spec: {attachRequired: false}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plain, namespace: {{.Namespace}}}
spec:
  selector: {matchLabels: {app: plain}}
  template:
    metadata: {labels: {app: plain}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: registrar
          image: {{.Registrar}}
          args:
            - registrar
            - --endpoint=unix:///csi/csi.sock
            - --register=/registration/{{.Driver}}-reg.sock
            - --kubelet-endpoint=/var/lib/kubelet/plugins/{{.Driver}}/csi.sock
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: plugin
          image: {{index .Images 0}}
          args: [--endpoint=$(CSI_ENDPOINT), --node-id=$(NODE_ID), --name={{.Driver}}]
          env:
            - {name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}
            - {name: NODE_ID, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/{{.Driver}}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
