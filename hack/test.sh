#!/bin/sh
# Runs the tests with the race detector, and then says which were skipped and why.
# Arguments go to `go test` in place of ./...
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- ./...

BELAY_SKIP_LOG=$(mktemp)
export BELAY_SKIP_LOG
trap 'rm -f "$BELAY_SKIP_LOG"' EXIT
trap 'exit 130' INT TERM

if echo '#include <stdlib.h>' | "$(go env CC)" -E - >/dev/null 2>&1; then
	# BELAY_RACE puts the detector in the belay binary that the tests start, too.
	export CGO_ENABLED=1 BELAY_RACE="${BELAY_RACE:-1}"
	set -- -race "$@"
elif [ "${CI:-}" = true ]; then
	echo "The race detector needs a C compiler, and CI=true allows no skip." >&2
	exit 1
else
	echo "the race detector: needs a C compiler" >>"$BELAY_SKIP_LOG"
fi

# Go's test cache does not know of the binary that the tests build, nor of the daemons.
status=0
go test -count=1 -timeout 30m "$@" || status=$?

if [ -s "$BELAY_SKIP_LOG" ]; then
	# Each line is "TEST: REASON". Group them by reason, and subtests under their test.
	awk '
		{
			at = index($0, ": ")
			reason = substr($0, at + 2)
			name = substr($0, 1, at - 1)
			sub("/.*", "", name)
			if (!seen[reason, name]++) names[reason] = names[reason] " " name
		}
		END { for (reason in names) printf "\nSKIPPED (%s):\n%s\n", reason, substr(names[reason], 2) }
	' "$BELAY_SKIP_LOG" | fold -s -w 100
	if [ "$(id -u)" != 0 ]; then
		printf '\nThe tests that mount need root: sudo env "PATH=$PATH" make test\n'
	fi
fi
exit "$status"
