#!/usr/bin/env bash
# Opens each file of dist/ with the program that a user would, and runs what this machine can:
# its own architecture directly, and the other under qemu. It installs nothing.
# It needs root, skopeo, umoci and the lab's Helm.
set -euo pipefail
# shellcheck source=test/install/common.sh
source "$(dirname "$0")/common.sh"
need_root
find_release
helm=${LAB_BIN:-/opt/k8s/bin}/helm
work=$(mktemp -d -p /var/tmp belay-files.XXXXXX)
trap 'rm -rf "$work"' EXIT

# Installed, this package would register itself with the kernel for the whole machine.
(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download qemu-user-static && dpkg-deb -x qemu-user-static_*.deb qemu)

step "Checksums"
(cd dist && sha256sum --check --strict SHA256SUMS)
[[ $(cut -c67- dist/SHA256SUMS | sort) == $(find dist -type f ! -name SHA256SUMS -printf '%P\n' | sort) ]] || die "SHA256SUMS leaves out a file"

mkdir "$work/layout"
skopeo copy --quiet --all "oci-archive:$ARCHIVE" "oci:$work/layout:all"

# built OS prints the architectures that the release has for it.
built() { find dist -name "*_$1_*.tar.gz" | sed 's/.*_//; s/\..*//' | sort; }

for arch in $(built linux); do
	emulator=qemu-$(sed 's/amd64/x86_64/; s/arm64/aarch64/' <<<"$arch")-static
	run=() inside=()
	[[ $arch == "$(dpkg --print-architecture)" ]] || run=("$work/qemu/usr/bin/$emulator") inside=("/$emulator")
	identity="belay v$VERSION ($(go env GOVERSION), linux/$arch)"

	step "The archive for linux/$arch"
	tar -C "$work" -xf "dist/belay_${VERSION}_linux_$arch.tar.gz"
	dir=$work/belay_${VERSION}_linux_$arch
	expect "$identity" "${run[@]}" "$dir/belay" version
	expect "kubectl belay trash" "${run[@]}" "$dir/kubectl-belay" trash --help
	expect "verified records=3" "${run[@]}" "$dir/belay" workload --file "$work/records-$arch" --write --write-interval 1ms --count 3
	expect '"findings"' "${run[@]}" "$dir/belay" check --output json --fail-on never examples/volumes
	expect "==== k8s.io/client-go: LICENSE" cat "$dir/THIRD-PARTY-LICENSES"

	step "The package for $arch"
	deb=dist/belay_${VERSION}_$arch.deb
	expect "$arch" dpkg-deb --field "$deb" Architecture
	[[ $(dpkg-deb --field "$deb" Version | tr '~.' -) == "${VERSION//./-}" ]] || die "$deb has another version than $VERSION"
	[[ $(dpkg-deb --contents "$deb" | awk '{ print $4, $5 }' | sort -u | wc -l) == 1 ]] || die "$deb has times other than the commit's, so it cannot be reproduced"
	dpkg-deb --raw-extract "$deb" "$work/deb-$arch"
	(cd "$work/deb-$arch" && md5sum --check --quiet DEBIAN/md5sums)
	cmp "$dir/belay" "$work/deb-$arch/usr/bin/kubectl-belay"
	cmp "$dir/belay" "$work/deb-$arch/usr/sbin/mount.belay"
	cmp "$dir/belay" "$work/deb-$arch/usr/sbin/umount.belay"
	expect "ExecStart=/usr/bin/belay mount" cat "$work/deb-$arch/usr/lib/systemd/system/belay-mount@.service"

	step "The image for linux/$arch"
	skopeo --override-arch "$arch" copy --quiet "oci-archive:$ARCHIVE:$TAG" "oci:$work/layout:$arch"
	expect "\"Architecture\": \"$arch\"" skopeo inspect "oci:$work/layout:$arch"
	umoci unpack --image "$work/layout:$arch" "$work/image-$arch"
	root=$work/image-$arch/rootfs
	cmp "$dir/belay" "$root/usr/local/bin/belay"
	cp "$work/qemu/usr/bin/$emulator" "$root"
	expect "$identity" chroot "$root" "${inside[@]}" /usr/local/bin/belay version
	expect works chroot "$root" "${inside[@]}" /bin/sh -c 'echo works'
	truncate -s 300M "$root/tmp/"{ext4,xfs}
	expect "Writing superblocks" chroot "$root" "${inside[@]}" /usr/sbin/mkfs.ext4 /tmp/ext4
	expect meta-data=/tmp/xfs chroot "$root" "${inside[@]}" /usr/sbin/mkfs.xfs /tmp/xfs
done

for arch in $(built darwin); do
	step "The plugin for darwin/$arch, which cannot be run here"
	tar -C "$work" -xf "dist/belay_${VERSION}_darwin_$arch.tar.gz"
	plugin=$work/belay_${VERSION}_darwin_$arch/kubectl-belay
	expect "cf fa ed fe" od -An -tx1 -N4 "$plugin"
	for fact in GOOS=darwin GOARCH="$arch" $'\t'"v$VERSION"$'\t'; do expect "$fact" go version -m "$plugin"; done
done

step "The chart"
expect "0 chart(s) failed" "$helm" lint --strict "$CHART"
expect "appVersion: $VERSION" "$helm" show chart "$CHART"
expect "kind: CustomResourceDefinition" "$helm" show crds "$CHART"
# The ready profile for S3 has the image of rclone's makers.
images=$("$helm" template belay "$CHART" --namespace belay-system --set profiles.s3.image= | sed -En 's/^ *(- )?image: "?([^"]+)"?$/\2/p' | sort -u)
[[ $images == "${REPOSITORY:-belay}:$TAG" ]] || die "the chart's images are not the release's alone: $images"

step "Bad requests leave the release alone"
refused "cannot build for 'windows/amd64'" hack/dist.sh windows/amd64
refused "without a tag" env REPOSITORY=belay:1.0 hack/dist.sh
[[ -f $CHART ]] || die "$CHART is gone"
echo PASS
