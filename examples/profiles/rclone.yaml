# rclone over S3, with its write cache. Each volume is the folder BUCKET/PREFIX+VOLUME, which
# need not exist, so one class serves many claims. `make lab-images` builds the image.
#
#   kubectl -n belay-system create secret generic s3-keys \
#     --from-file=accessKeyID=./key-id --from-file=secretAccessKey=./secret-key
#
#   apiVersion: storage.k8s.io/v1
#   kind: StorageClass
#   metadata: {name: rclone}
#   provisioner: csi.belay.dev
#   parameters:
#     profile: rclone
#     endpoint: https://s3.example.com
#     bucket: volumes
#     csi.storage.k8s.io/node-stage-secret-name: s3-keys
#     csi.storage.k8s.io/node-stage-secret-namespace: belay-system
apiVersion: belay.dev/v1alpha1
kind: FuseProfile
metadata:
  name: rclone
spec:
  image: belay-rclone:lab
  command:
    - rclone
    - mount
    - ":s3:{bucket}/{prefix}{volume}"
    - "{}"
    - --config=/dev/null
    # rclone names its cache after a hash of the --s3 flags. So a change to them reaches a mounted
    # volume only when no file is open for writing or waits for its upload.
    - --s3-provider={provider}
    - --s3-endpoint={endpoint}
    - --s3-region={region}
    # This keeps the keys out of that hash, so that they can change.
    - --s3-env-auth
    - --s3-no-check-bucket
    - --vfs-cache-mode=writes
    - --cache-dir={cache}
    # S3 has no owners, so any pod that may mount the volume may write.
    - --allow-other
    - --umask=0
  env:
    # With an empty key rclone would otherwise take the node's own credentials.
    - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
  parameters:
    - name: endpoint
      pattern: 'https?://[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?'
      description: the server, such as https://s3.example.com
    - name: bucket
      pattern: '[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]'
      description: a bucket that exists
    - name: prefix
      pattern: '([A-Za-z0-9_][A-Za-z0-9._-]*/)*'
      default: ""
      description: the folder in the bucket that holds the volumes, with a slash at its end
    - name: region
      pattern: '[a-z0-9][a-z0-9-]*'
      default: us-east-1
      description: the bucket's region
    - name: provider
      pattern: '[A-Za-z][A-Za-z0-9]*'
      default: Other
      description: rclone's name for the kind of server, such as AWS, Ceph or Minio
  secret:
    - {key: accessKeyID, env: AWS_ACCESS_KEY_ID}
    - {key: secretAccessKey, env: AWS_SECRET_ACCESS_KEY}
  # It has the only copy of a closed file until the upload.
  cache: {mountPath: /cache}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
