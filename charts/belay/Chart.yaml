apiVersion: v2
name: belay
description: A CSI driver for FUSE volumes that survive crashes and upgrades
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [csi, fuse, storage]
