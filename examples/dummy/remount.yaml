# The daemon is the node plugin's child, and a new plugin mounts again. Delete the plugin's pod:
# the reader exits, and its next container gets the new mount. Without --exit-on-error it stays broken.
# docs/testbed.md walks through it.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: dummy-remount
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteMany]
  storageClassName: ""
  csi:
    driver: csi.belay.dev
    volumeHandle: dummy-remount
    volumeAttributes:
      profile: dummy
      recovery: remount
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dummy-remount
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: dummy-remount
  resources:
    requests: {storage: 1Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: dummy-remount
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
      args: [workload, --file=/data/dummy-file.txt, --read-interval=1s, --keep-open, --exit-on-error]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: dummy-remount}
