#!/usr/bin/env bash
# The check step of action.yml, which describes the variables. BELAY is the program.
set -euo pipefail

args=("--fail-on=${FAIL_ON:-warning}")

# add PREFIX LINES makes an argument of each line.
add() {
	local line
	while read -r line; do
		[[ -z $line ]] || args+=("$1$line")
	done <<<"$2"
}

if [[ -n ${BASE:-} ]]; then
	# actions/checkout fetches one commit, unless it is told otherwise.
	if ! git rev-parse --verify --quiet --end-of-options "$BASE^{commit}" >/dev/null; then
		git fetch --quiet --no-tags --depth=1 --end-of-options origin "${BASE#origin/}"
		BASE=FETCH_HEAD
	fi
	args+=("--base=$BASE")
fi
add --exclude= "${EXCLUDE:-}"
add --values= "${VALUES:-}"
args+=(--)
add "" "${PATHS:-.}"

if [[ -n ${SARIF:-} ]]; then
	# The run below prints the same errors, and gives the exit status.
	"$BELAY" check --output=sarif "${args[@]}" >"$SARIF" 2>/dev/null || true
fi
exec "$BELAY" check "${args[@]}"
