driver: {{.Namespace}}.example.com
daemonSet: plain
container: plugin
daemon: rclone
images: [plain:1, plain:2]
