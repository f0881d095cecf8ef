# shellcheck shell=bash
# Packs the Debian package. Installing, upgrading or removing it starts and stops no mount.

# write_deb ARCH
write_deb() {
	local root=$WORK/deb-$1 version
	local doc=$root/usr/share/doc/belay
	# A tilde sorts a pre-release before its release, and a hyphen would start Debian's revision.
	version=${VERSION/-/\~}
	version=${version//-/.}

	install -D "$(binary "linux/$1")" "$root/usr/bin/belay"
	ln -s belay "$root/usr/bin/kubectl-belay"
	mkdir "$root/usr/sbin"
	ln -s ../bin/belay "$root/usr/sbin/mount.belay"
	ln -s ../bin/belay "$root/usr/sbin/umount.belay"
	sed -e 's,/usr/local/bin/,/usr/bin/,' -e '/^#  *cp /d' examples/belay-mount@.service | put "$root/usr/lib/systemd/system/belay-mount@.service"
	mkdir -p "$root/etc/belay"
	"$(binary "$NATIVE")" completion bash | put "$root/usr/share/bash-completion/completions/belay"
	"$(binary "$NATIVE")" completion zsh | put "$root/usr/share/zsh/vendor-completions/_belay"
	"$(binary "$NATIVE")" completion fish | put "$root/usr/share/fish/vendor_completions.d/belay.fish"
	cat LICENSE "$WORK/THIRD-PARTY-LICENSES" | put "$doc/copyright"
	git ls-files -z README.md docs examples | xargs -0 cp --parents --no-preserve=mode -t "$doc"

	(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) | put "$root/DEBIAN/md5sums"
	put "$root/DEBIAN/control" <<-END
		Package: belay
		Version: $version
		Architecture: $1
		Maintainer: The Belay project
		Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
		Depends: fuse3
		Recommends: ca-certificates
		Suggests: rclone, sshfs, s3fs, kubectl | kubernetes-client
		Section: admin
		Priority: optional
		Description: keep volumes mounted through crashes and mistakes
		 Belay keeps a FUSE mount alive when its daemon dies: applications see a
		 pause, and their files stay open. For Kubernetes it is a CSI driver, a guard
		 for the volumes of any driver, and the kubectl plugin "kubectl belay".
	END
	put "$root/DEBIAN/postinst" <<-'END'
		#!/bin/sh
		set -e
		[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
		if [ "$1" = configure ] && [ -n "$2" ]; then
		    echo "Kept mounts go on with the old belay. Move each to this one with: belay upgrade MOUNTPOINT"
		fi
	END
	put "$root/DEBIAN/postrm" <<-'END'
		#!/bin/sh
		set -e
		[ "$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl daemon-reload || true
	END
	chmod 755 "$root"/DEBIAN/post{inst,rm}
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$OUT/belay_${VERSION}_$1.deb" >/dev/null
	rm -r "$root"
}

# put FILE writes standard input there.
put() { mkdir -p "${1%/*}" && cat >"$1"; }
