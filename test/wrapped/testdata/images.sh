#!/usr/bin/env bash
# Writes bin/images/plain.tar, with the images plain:1 and plain:2. Both are the plain driver on top
# of the same layers with rclone, which a node unpacks once. Each has the driver only at an entry point of
# its own, so a wrapper that runs the other's fails.
set -euo pipefail
cd "$(dirname "$0")/../../.."

mkdir -p bin/images
dir=$(mktemp -d -p "$PWD/bin/images")
trap 'rm -rf "$dir"' EXIT
CGO_ENABLED=0 flock test/plaindriver go build -buildvcs=false -ldflags=-w -o bin/plaindriver ./test/plaindriver/plugin
hack/image.sh --output "$dir/image.tar" rclone
cd "$dir"
tar -xf image.tar config.json manifest.json
pack() { tar --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }

# variant TAG FILE ENTRY_POINT prints the image's entry for the archive's manifest.
variant() {
	install -D ../../plaindriver "root/$2"
	pack -C root -cf "layer-$1.tar" "$2"
	jq --arg id "sha256:$(sha256sum "layer-$1.tar" | cut -d' ' -f1)" --arg entry "$3" \
		'.rootfs.diff_ids += [$id] | .config.Entrypoint = [$entry] | del(.config.Cmd)' config.json >"config-$1.json"
	jq --arg tag "$1" '.[0] | {Config: "config-\($tag).json", RepoTags: ["plain:\($tag)"], Layers: (.Layers + ["layer-\($tag).tar"])}' manifest.json
}
variant 1 driver /driver >entries
variant 2 usr/bin/plain-driver plain-driver >>entries

jq --slurp . entries >manifest.json
tar --delete -f image.tar config.json manifest.json
pack -rf image.tar manifest.json config-?.json layer-?.tar
mv image.tar ../plain.tar
