#!/usr/bin/env bash
# Tries the lab on cgroup v2, and a scratch volume's I/O limit in it, in the guest of hack/vm.sh with systemd.
set -euo pipefail
cd "$(dirname "$0")/.."

IMAGE=belay:lab
# shellcheck source=/dev/null
source hack/lab/build.sh
hack/lab.sh deps
LAB_CRASHPOINTS='' build
bin=${LAB_BIN:-/opt/k8s/bin}
# conda's programs have their libraries beside their folder.
exec hack/vm.sh --systemd --share "${bin%/bin}" env LAB_BIN="$bin" bash hack/vm/try-lab.sh
