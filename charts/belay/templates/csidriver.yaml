apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.belay.dev
  labels: {app.kubernetes.io/name: belay}
spec:
  # The controller makes a volume's mount pod at attach.
  attachRequired: true
  # The node confirms that the pod exists and belongs there.
  podInfoOnMount: true
  # An inline volume would let any pod's author choose a profile and its parameters.
  volumeLifecycleModes: [Persistent]
  # Kubelet would chown every file of a remote store.
  fsGroupPolicy: None
