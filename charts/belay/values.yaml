# The one image of the node plugin, the controller and the relays. `make image` builds belay:lab.
image:
  repository: belay
  tag: lab
  pullPolicy: IfNotPresent

# Secrets in the release's namespace with which to pull it, each as `- name: NAME`.
imagePullSecrets: []

# Kubelet's --root-dir, with no symbolic link in it.
kubeletDir: /var/lib/kubelet

# Belay's folder on each node, for its journal and the daemons' caches. It must be on a disk, allow
# programs to run, and be outside kubeletDir. Do not change it while a volume is mounted.
stateDir: /var/lib/belay/csi

# Whether a new image also moves mounted volumes to new mount pods, which pauses each briefly.
# Otherwise a relay keeps its release until its volume is next mounted or its profile changes.
rollRelays: false

# For the pods of the node plugin and the controller.
podAnnotations: {}

node:
  # A memory limit must leave room for the journals: the plugin stands in for a relay that is down.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  # A pod can use a volume only on a node where the plugin runs.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # How many nodes an upgrade takes at a time.
  maxUnavailable: 1

controller:
  # One is the leader, and the others wait.
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  priorityClassName: system-cluster-critical

mountPods:
  # A mount pod must get onto a full node, and outlast its consumers when the node shuts down.
  priorityClassName: system-node-critical

# The testbed's volume, which has one read-only file.
dummy:
  # The FuseProfile `dummy`.
  profile: true
  # The StorageClass `belay-dummy`.
  storageClass: false
