# The daemon runs in a mount pod. Delete the node plugin's pod, and the reader sees no error.
# docs/testbed.md walks through it.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: dummy-survive
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteMany]
  storageClassName: ""
  csi:
    driver: csi.belay.dev
    volumeHandle: dummy-survive
    volumeAttributes:
      profile: dummy
      recovery: survive
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dummy-survive
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: dummy-survive
  resources:
    requests: {storage: 1Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: dummy-survive
  labels: {app: dummy}
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: workload
      image: belay:lab
      args: [workload, --file=/data/dummy-file.txt, --read-interval=1s, --keep-open]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: dummy-survive}
