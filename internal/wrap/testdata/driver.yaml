# A node plugin as such manifests usually are.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bucket-node
  namespace: storage
spec:
  selector:
    matchLabels: {app: bucket}
  template:
    metadata:
      labels: {app: bucket}
    spec:
      containers:
        - name: registrar
          image: registrar:2
          args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=$(KUBELET_SOCKET)]
          env:
            - {name: KUBELET_SOCKET, value: /var/lib/kubelet/plugins/bucket.example.com/csi.sock}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
        # It runs the daemons too.
        - name: plugin
          image: bucket:1
          args: [--endpoint=$(CSI_ENDPOINT)]
          env:
            - name: CSI_ENDPOINT
              value: unix:///csi/csi.sock
          securityContext: {privileged: true}
          resources:
            limits:
              memory: 256Mi # for the cache
          lifecycle:
            postStart:
              exec:
                command: [sh, -c, "umount -a -t fuse.bucket"]
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/bucket.example.com/}
        - name: pods
          hostPath: {path: /var/lib/kubelet/pods}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry}
