driver: {{.Driver}}
volumeHandle: {{.Volume}}
nodeStageSecretRef: {name: {{.Secret}}, namespace: {{.Namespace}}}
volumeAttributes:
  # The cache is in the container's own layer, and goes with it.
  cache: /var/cache/$VOLUME
  command: >-
    AWS_ACCESS_KEY_ID=$accessKeyID AWS_SECRET_ACCESS_KEY=$secretAccessKey
    rclone mount :s3:{{.Bucket}}/$VOLUME $MOUNTPOINT --daemon --vfs-cache-mode=writes --cache-dir=$CACHE
    --vfs-write-back=2s --config=/dev/null --allow-other --umask=0
    --s3-provider=Other --s3-endpoint={{.Endpoint}} --s3-region=us-east-1 --s3-env-auth --s3-no-check-bucket
