#!/usr/bin/env bash
# Puts this clone's Belay in the lab of LAB_DIR, and starts the lab first if it is not running.
# It returns when Belay is Ready. Arguments go to `helm upgrade --install`.
#
#   IMAGE  the name of Belay's image (default belay:lab)
set -euo pipefail
cd "$(dirname "$0")/.."

IMAGE=${IMAGE:-belay:lab}
[[ ${IMAGE##*/} == *:* ]] || IMAGE+=:latest
NAMESPACE=belay-system
lab=hack/lab.sh

[[ $EUID == 0 ]] || { echo 'The lab needs root: sudo env "PATH=$PATH" make lab' >&2; exit 1; }

# Nothing may still be starting when the caller, after a failure, brings the lab down.
trap wait EXIT

# The compiler wants the processor and the rest mostly waits, so they overlap well.
make --no-print-directory image IMAGE="$IMAGE" &
build=$!
$lab deps
make --no-print-directory lab-images DAEMONS="rclone sshfs" &
daemons=$!
$lab exec cp true 2>/dev/null || $lab up 2
wait $daemons
$lab import bin/images/{rclone,sshfs}.tar
wait $build
$lab import bin/images/belay.tar

# Helm installs a CRD once and never updates it.
$lab kubectl apply --server-side --force-conflicts -f charts/belay/crds
$lab kubectl wait --for=condition=Established -f charts/belay/crds >/dev/null

# The tag stays the same, so it takes an annotation to restart the pods on a new binary.
checksum=$(tar -xOf bin/images/belay.tar config.json | sha256sum | cut -c-16)
$lab helm upgrade --install belay charts/belay --namespace $NAMESPACE --create-namespace \
	--force-conflicts --hide-notes \
	--set-string "image.repository=${IMAGE%:*},image.tag=${IMAGE##*:},podAnnotations.image-checksum=$checksum" \
	--set dummy.storageClass=true "$@"

if ! $lab kubectl --namespace $NAMESPACE rollout status --timeout=3m daemonset/belay-node deployment/belay-controller; then
	$lab kubectl --namespace $NAMESPACE get pods -o wide >&2
	$lab kubectl --namespace $NAMESPACE logs --prefix --tail=20 -l 'app.kubernetes.io/component in (node, controller)' >&2
	exit 1
fi
echo "Belay is Ready. Try: ${LAB_DIR:+LAB_DIR=$LAB_DIR }$lab kubectl apply -f examples/dummy/survive.yaml"
