#!/bin/sh
# Installs the daemons that only the soak runs, because Debian lacks them or has an old release:
# rclone and SeaweedFS, from conda-forge. To use copies of your own, name their folder in BELAY_CURRENT.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/.tools/current-daemons
folder=${BELAY_CURRENT:-$prefix/bin}
if [ -x "$folder/rclone" ] && [ -x "$folder/weed" ]; then
	exit 0
elif [ -n "${BELAY_CURRENT:-}" ]; then
	echo "BELAY_CURRENT is $folder, which lacks rclone or weed." >&2
	exit 1
elif ! command -v micromamba >/dev/null; then
	echo "Install micromamba, or set BELAY_CURRENT to a folder with a recent rclone and SeaweedFS's weed." >&2
	exit 1
fi
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge rclone=1.73.3 seaweedfs=4.18
