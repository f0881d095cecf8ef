#!/usr/bin/env bash
# Runs what `make test` leaves out, in stages, and ends with a table of them. It needs root.
#
#   hack/soak.sh [STAGE...]   (default: all of hack/soak/stages.sh)
#
#   BELAY_SOAK=full  the largest sizes, the race detector and the fuzz tests, for most of a day;
#   BELAY_KILLS      the kills in each storm
#   BELAY_RANDOM     how long the random faults last, such as 1h
#
# Every stage runs, even after one has failed, and writes to bin/soak/STAGE.log. A skipped test fails its stage.
set -euo pipefail
cd "$(dirname "$0")/.."

LOGS=bin/soak
# Labs and virtual machines often wait, so it takes four stages to keep two cores busy.
declare -A MOST_AT_ONCE=([waits]=2 [computes]=2 [hurries]=1)

die() { echo "soak.sh: $*" >&2; exit 2; }

# stage NAME KIND COMMAND... declares a stage. They start in this order, as room for their kind comes free.
# A stage that `waits` is a lab. One that `hurries` has deadlines, and never runs beside a lab:
# Linux shares the processor out by session, and a lab has dozens.
declare -a names=()
declare -A kind commands
stage() {
	names+=("$1")
	kind[$1]=$2
	commands[$1]=$(printf '%q ' "${@:3}")
}
# shellcheck source=hack/soak/stages.sh
source hack/soak/stages.sh

for name; do [[ $name && -n ${kind[$name]:-} ]] || die "there is no stage '$name', only: ${names[*]}"; done
chosen=()
for name in "${names[@]}"; do [[ $# != 0 && " $* " != *" $name "* ]] || chosen+=("$name"); done

# running maps a process to its stage.
declare -A running=() began=() took=() result=()

has_room() {
	local name
	local -A count=([waits]=0 [computes]=0 [hurries]=0)
	for name in "$1" "${running[@]}"; do ((++count[${kind[$name]}])); done
	((count[${kind[$1]}] <= MOST_AT_ONCE[${kind[$1]}] && (count[hurries] == 0 || count[waits] == 0)))
}

clock() { printf '%d:%02d:%02d' $(($1 / 3600)) $(($1 / 60 % 60)) $(($1 % 60)); }

start() {
	echo "$(clock $SECONDS) $1 starts"
	began[$1]=$SECONDS
	# Job control gives the stage a process group of its own, which stop can signal.
	set -m
	(trap 'exit 130' INT && eval "${commands[$1]}") </dev/null >"$LOGS/$1.log" 2>&1 &
	set +m
	running[$!]=$1
}

# judge PID notes how a stage has ended.
judge() {
	local name=${running[$1]} status=0
	wait "$1" || status=$?
	unset "running[$1]"
	took[$name]=$((SECONDS - ${began[$name]}))
	if ((status != 0)); then
		result[$name]=FAILED
	elif grep -qE '^ *--- SKIP|no tests to run' "$LOGS/$name.log"; then
		result[$name]='FAILED: a test was skipped'
	else
		result[$name]=passed
	fi
	echo "$(clock $SECONDS) $name ${result[$name]}"
	[[ ${result[$name]} == passed ]] || grep -E -m 20 '^ *--- (FAIL|SKIP)|^FAIL|no tests to run' "$LOGS/$name.log" || tail -n 20 "$LOGS/$name.log"
}

# conclude prints the table, and ends with 0 only if every chosen stage has passed.
conclude() {
	local name status=0
	printf '\n%-10s %-8s %s\n' STAGE TIME RESULT
	for name in "${chosen[@]}"; do
		printf '%-10s %-8s %s\n' "$name" "$(clock "${took[$name]:-0}")" "${result[$name]:-not finished}"
		[[ ${result[$name]:-} == passed ]] || status=1
	done
	printf '\n%d of %d stages were chosen, and took %s. Their logs are in %s.\n' ${#chosen[@]} ${#names[@]} "$(clock $SECONDS)" $LOGS
	exit $status
}

# stop lets the stages take their labs down.
# shellcheck disable=SC2317,SC2329 # a trap calls it
stop() {
	local pid
	trap '' INT TERM HUP
	for pid in "${!running[@]}"; do kill -INT -- "-$pid" 2>/dev/null || true; done
	for pid in "${!running[@]}"; do
		wait "$pid" || true
		# A lab's test outlives `go test` for as long as that takes.
		for _ in {1..120}; do
			kill -0 -- "-$pid" 2>/dev/null || break
			sleep 1
		done
	done
	conclude
}

prepare "${chosen[@]}"
mkdir -p $LOGS
trap stop INT TERM HUP
while ((${#result[@]} < ${#chosen[@]})); do
	for name in "${chosen[@]}"; do
		if [[ -z ${began[$name]:-} ]] && has_room "$name"; then start "$name"; fi
	done
	sleep 0.2
	for pid in "${!running[@]}"; do kill -0 "$pid" 2>/dev/null || judge "$pid"; done
done
conclude
