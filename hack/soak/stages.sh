# shellcheck shell=bash
# What hack/soak.sh runs. The sizes of the Go tests are in test/harness/sizes.go, and the others are here.

size=${BELAY_SOAK:-1} kills=${BELAY_KILLS:-}
[[ $size == 1 || $size == full ]] || die "BELAY_SOAK is '$size': leave it out, or set it to full"
# Only the stages below that pass these on are meant by them.
unset BELAY_SOAK BELAY_KILLS
# CI=true makes a test fail that lacks a program. Without cgo, all share the compiled packages of make test.
export CI=true CGO_ENABLED=0

# The guest is ten times slower when it is emulated. An empty list means all that its script knows.
if [[ $size == full ]]; then
	guest_packages=() nfs_versions=() platforms=()
else
	guest_packages=(./internal/{linux,keep}/... ./internal/demo) nfs_versions=(4.2)
	platforms=("linux/$(go env GOHOSTARCH)" darwin/arm64)
fi
patience=3h
[[ $size == 1 && -z $kills${BELAY_RANDOM:-} ]] || patience=24h

# prepare STAGE... installs and builds, one thing at a time, what stages would otherwise do at once.
prepare() {
	[[ $EUID == 0 ]] || die 'the soak needs root: sudo env "PATH=$PATH" make soak'
	[[ -z ${LAB_DIR:-} ]] || die "each stage starts a lab of its own: unset LAB_DIR"
	local guest=
	[[ ! " $* " =~ \ (kernel|nfs)\  ]] || guest=1
	BELAY_VM=$guest hack/packages.sh fio stress-ng debootstrap skopeo umoci
	hack/current-daemons.sh
	hack/promtool.sh >/dev/null
	make --no-print-directory image lab-images
}

# suites FOLDER... runs those of their tests that do more than in make test.
suites() {
	local folder tests status=0
	for folder; do
		tests=$(hack/soak/select.sh "$folder")
		[[ -z $tests ]] || BELAY_SOAK=$size go test -count=1 -vet=off -timeout "$patience" -v -run "$tests" "./$folder" || status=1
	done
	return $status
}

# suite NAME KIND declares the stage of test/NAME.
own_stage=()
suite() {
	own_stage+=("test/$1")
	stage "$1" "$2" suites "test/$1"
}

# other_suites takes every folder that has no stage, so that a new test cannot be left out.
other_suites() {
	local folders
	folders=$(find api cmd internal test -name testdata -prune -o -name '*_test.go' -printf '%h\n' | sort -u |
		grep -vxF -f <(printf '%s\n' test/storm test/soak "${own_stage[@]}"))
	# shellcheck disable=SC2086 # one word per folder
	suites $folders
}

storms() { BELAY_KILLS=$kills suites test/storm; }

# each SCRIPT... goes on after a failure.
each() {
	local script status=0
	for script; do "$script" || status=1; done
	return $status
}

release() {
	nice hack/dist.sh "${platforms[@]}"
	each test/install/{files,cluster,bare}.sh
}

tests_in_guest() { hack/vm-test.sh "${guest_packages[@]}"; }
nfs_in_guest() { hack/vm-nfs.sh "${nfs_versions[@]}"; }

# The storms come first, to show a broken tree early. Of each kind, the longest leads, so that it does not run alone at the end.
stage storm hurries storms
stage nfs computes each nfs_in_guest hack/vm-cluster.sh
suite drills waits
suite operate waits
suite volumes waits
suite manual waits
suite predict waits
suite cluster waits
suite wrapped waits
suite guard waits
suite setup waits
suite security waits
stage kernel computes each tests_in_guest hack/vm-systemd.sh hack/vm-lab.sh
stage install computes release
stage others computes other_suites
if [[ $size == full ]]; then
	stage race hurries hack/test.sh --race
	stage fuzz computes nice hack/fuzz.sh 100000x
fi
