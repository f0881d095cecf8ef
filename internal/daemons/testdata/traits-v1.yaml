version: 1
durable: fsync
quickExit: true
stableInodes: true
soleClient: false
storesWholeFiles: false
blockSize: 4096
disconnects: true
forgetsEmptyFolders: true
beforeRestart:
  emptyFolders: [/var/cache/myfs/tmp]
  command: [myfs-unlock, --force]
uploadFolders: [/var/cache/myfs/outbox]
