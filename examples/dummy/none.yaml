# The daemon is the node plugin's child. Delete the plugin's pod, and the reader gets ENOTCONN for good.
# docs/testbed.md walks through it.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: dummy-none
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteMany]
  storageClassName: ""
  csi:
    driver: csi.belay.dev
    volumeHandle: dummy-none
    volumeAttributes:
      profile: dummy
      recovery: none
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dummy-none
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: dummy-none
  resources:
    requests: {storage: 1Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: dummy-none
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
      persistentVolumeClaim: {claimName: dummy-none}
