#!/usr/bin/env bash
# Runs tests on Debian's kernel with cgroup v2, in the guest of hack/vm.sh. They are compiled here.
#
#   hack/vm-test.sh [PACKAGE... [-test.FLAG=VALUE...]]
#
# With no package, it runs the suites of kept mounts and the unit tests that use the kernel.
# Variables that start with BELAY_ reach the tests. BELAY_NFS is a version of NFS, for the pools of test/nodeplugin.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0
# The soak runs this with and without NFS at the same time.
OUT=$PWD/bin/vm${BELAY_NFS:+-nfs}

packages=()
while [[ $# != 0 && $1 != -* ]]; do
	packages+=("$1")
	shift
done
((${#packages[@]})) || packages=(./internal/{linux,keep,relay}/... ./internal/{dummyfs,demo,pool,sentinel,sweep}
	./test/{harness,guarantees,lifecycle,storm,nodeplugin})
folders=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}{{end}}' "${packages[@]}")
mapfile -t folders <<<"$folders"
folders=("${folders[@]#"$PWD"/}")

build() { go build -buildvcs=false -ldflags=-w -o "$OUT/$1" "${@:2}" ./cmd/belay; }
mkdir -p "$OUT"
build belay -tags crashpoints,nodriver
# Linking Kubernetes takes long, so it is left to the packages that ask for it.
if grep -qsr --include='*_test.go' 'Driver: true' "${folders[@]}"; then build belay-driver -tags crashpoints; fi
# Belay as it will be once the hand-over has changed.
sed 's/const handoverVersion = /&1000 + /' internal/keep/onhost/handover.go >"$OUT/handover.txt"
jq -n --arg from "$PWD/internal/keep/onhost/handover.go" --arg to "$OUT/handover.txt" '{Replace: {($from): $to}}' >"$OUT/overlay"
build belay-next -tags nodriver -overlay "$OUT/overlay"
for folder in "${folders[@]}"; do go test -c -vet=off ${BELAY_NFS:+-tags=nfs} -ldflags=-w -o "$OUT/$folder.test" "./$folder"; done

settings=(CI=true BELAY_TEST_PREBUILT="$OUT")
for name in "${!BELAY_@}"; do settings+=("$name=${!name}"); done
# shellcheck disable=SC2016 # the guest expands these
exec hack/vm.sh ${BELAY_NFS:+--nfs} env "${settings[@]}" bash -c '
	uname -sr
	status=0
	for folder in $0; do
		SECONDS=0 result=ok
		(cd "$folder" && "$BELAY_TEST_PREBUILT/$folder.test" -test.timeout=2h "$@") || result=FAIL status=1
		printf "%s\t%s\t%ss\n" $result "$folder" $SECONDS
	done
	exit $status' "${folders[*]}" "$@"
