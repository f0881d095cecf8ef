#!/usr/bin/env bash
# Installs what the tests lack, runs them and the linters, and then says which were skipped and which failed, and why.
#
#   hack/test.sh [--race | ARGUMENTS...]
#
# The race detector is in the packages that link no Kubernetes, and in the belay of all but the three longest
# suites of kept mounts, whose work it would triple. Compiling Kubernetes for it takes minutes. So the rest have
# it only with --race, which runs them and nothing else. Other arguments go to `go test -race`.
set -euo pipefail
cd "$(dirname "$0")/.."

BELAY_SKIP_LOG=$(mktemp)
export BELAY_SKIP_LOG
output=$(mktemp)
trap 'rm -f "$BELAY_SKIP_LOG" "$output"' EXIT
trap 'exit 130' INT TERM

export CGO_ENABLED=0
# Left alone, the property tests draw a new seed each time.
export RAPID_SEED="${BELAY_SEED:-1}"
status=0
# Go's test cache does not know of the binary that the tests build, nor of the daemons.
# make lint runs go vet.
# env undoes what a shell does to a background job, which would ignore Ctrl-C.
run() { env --default-signal=INT go test -count=1 -vet=off -timeout "$patience" "$@" 2>&1 | tee -ia "$output"; }
patience=30m

# units with|without lists the packages outside test/ that link Kubernetes, or the others.
units() {
	go list -f '{{.ImportPath}} {{.Deps}}' ./api/... ./cmd/... ./internal/... |
		awk -v wanted="$1" '(/k8s.io/ ? "with" : "without") == wanted { print $1 }'
}

if [ $# = 0 ]; then
	# Installing mostly waits. Compiling here also keeps the runs below from each compiling Kubernetes.
	env --default-signal=INT go build ./... &
	compiler=$!
	make --no-print-directory setup || status=$?
	wait "$compiler" && [ "$status" = 0 ] || exit 1
elif [ "$1" = --race ]; then
	# In the soak, other stages run beside it.
	patience=90m
	# shellcheck disable=SC2046 # one word per package
	set -- $(units with) ./test/nodeplugin ./test/wrapper ./test/guarantees ./test/storm ./test/lifecycle
fi

if echo '#include <stdlib.h>' | "$(go env CC)" -E - >/dev/null 2>&1; then
	race() { (CGO_ENABLED=1 && run -race "$@"); }
	# BELAY_RACE puts the detector in the belay binary that the tests start: 1 in the one
	# without Kubernetes, and all in both. Without GORACE each helper would take a second to exit.
	[ $# = 0 ] || : "${BELAY_RACE:=all}"
	export BELAY_RACE="${BELAY_RACE:-1}" GORACE="atexit_sleep_ms=0 ${GORACE:-}"
elif [ "${CI:-}" = true ]; then
	echo "The race detector needs a C compiler, and CI=true allows no skip." >&2
	exit 1
else
	race() { run "$@"; }
	echo "the race detector: needs a C compiler" >>"$BELAY_SKIP_LOG"
fi

# shellcheck disable=SC2046 # one word per package
if [ $# -gt 0 ]; then
	race "$@" || status=$?
else
	# The linter has what the tests leave of the processor.
	nice -n 19 env --default-signal=INT make --no-print-directory lint &
	linter=$!
	# A lab takes most of the processor, so only one test at a time runs beside the labs.
	run -p 2 ./test/drills ./test/volumes ./test/guard ./test/cluster ./test/predict ./test/wrapped &
	labs=$!
	race $(units without) || status=$?
	run $(units with) || status=$?
	run -tags crashpoints -run ACrashAtEachStep ./internal/pool || status=$?
	go test -C hack/pack -count=1 -vet=off . || status=$?
	wait "$labs" || status=$?
	(BELAY_RACE=0 && run -p 3 ./test/guarantees ./test/storm ./test/lifecycle) &
	long=$!
	run -p 1 $(go list ./test/... | grep -Ev '/test/(drills|volumes|guard|cluster|predict|wrapped|guarantees|storm|lifecycle)$') || status=$?
	wait "$long" || status=$?
	wait "$linter" || status=$?
fi

if [ -s "$BELAY_SKIP_LOG" ]; then
	# Each line is "TEST: REASON". Group them by reason, and subtests under their test.
	awk '
		{
			at = index($0, ": ")
			reason = substr($0, at + 2)
			name = substr($0, 1, at - 1)
			sub("/.*", "(part)", name)
			if (!seen[reason, name]++) names[reason] = names[reason] " " name
		}
		END { for (reason in names) printf "\nNOT RUN (%s):\n%s\n", reason, substr(names[reason], 2) }
	' "$BELAY_SKIP_LOG" | fold -s -w 100
	if [ "$(id -u)" != 0 ]; then
		printf '\nThe tests that mount need root: sudo env "PATH=$PATH" make test\n'
	fi
fi
# A failure in a lab is followed by hundreds of lines of logs, which bury its cause.
if failures=$(grep -a -A 3 -e '--- FAIL: ' -e '^panic: ' -e '^FAIL.*failed]$' "$output" | cut -c -300); then
	printf '\nFAILED:\n%s\n' "$failures"
fi
exit "$status"
