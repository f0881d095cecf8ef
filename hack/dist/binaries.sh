# shellcheck shell=bash
# Compiles Belay for a platform, such as linux/arm64, and packs the archive.

binary() { echo "$WORK/$1/belay"; }

compile() {
	[[ -f $(binary "$1") ]] || CGO_ENABLED=0 GOOS=${1%/*} GOARCH=${1#*/} go build \
		-ldflags="-s -w -X github.com/belay-storage/belay/internal/cli.releaseRepository=$REPOSITORY" -o "$(binary "$1")" ./cmd/belay
}

# version_of PLATFORM prints the binary's version without the v.
version_of() { go version -m "$(binary "$1")" | awk '$1 == "mod" { sub("^v", "", $3); print $3 }'; }

# The licences of the modules in the binary ask that their text go with it.
write_licences() {
	local module dir file
	{
		echo "go $(go env GOROOT)"
		CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/belay | LC_ALL=C sort -u
	} | while read -r module dir; do
		for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
			[[ -f $file ]] || continue
			printf '==== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(<"$file")"
		done
	done
}

# On macOS Belay is only the kubectl plugin, so that is the program's name there.
write_archive() {
	local name=belay_${VERSION}_${1/\//_}
	local dir=$WORK/$name
	install -D -m 644 -t "$dir" LICENSE "$WORK/THIRD-PARTY-LICENSES"
	if [[ $1 == linux/* ]]; then
		install "$(binary "$1")" "$dir/belay"
		ln -s belay "$dir/kubectl-belay"
		install -m 644 examples/belay-mount@.service "$dir"
	else
		install "$(binary "$1")" "$dir/kubectl-belay"
	fi
	pack "$WORK" "$name" | gzip -n >"$OUT/$name.tar.gz"
	rm -r "$dir"
}
