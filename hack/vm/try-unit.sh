#!/usr/bin/env bash
# Runs in a guest with systemd: keeps a mount with examples/belay-mount@.service.
set -euo pipefail
[[ -x /vm/init ]] || { echo "This installs a service, so it is only for a guest: run hack/vm-systemd.sh" >&2; exit 2; }
unit=belay-mount@mnt-kept

ok() { echo "ok: $*"; }
fail() { echo "FAIL: $*"; exit 1; }
trap '[[ $? == 0 ]] || journalctl --no-pager -n 40 -u $unit' EXIT
await() {
	for _ in {1..60}; do
		! "${@:2}" 2>/dev/null || return 0
		sleep 1
	done
	fail "timed out waiting for $1"
}
status() { belay status /mnt/kept -o json; }
serves() { [[ $(status) == *'"serving"'* ]]; }
pid_of() { status | sed -n "s/.*\"$1_\?pid\": *\([0-9]*\).*/\1/Ip"; }
property() { systemctl show --value -p "$1" $unit; }

install bin/vm/belay /usr/local/bin/
cp examples/belay-mount@.service /etc/systemd/system/
mkdir -p /mnt/kept /etc/belay /srv/store
echo 'DAEMON=belay dummyfs --backing /srv/store {}' >/etc/belay/mnt-kept.env
systemctl enable --now $unit
serves || fail "the service has started, and the mount does not serve"
ok "the service has started once the mount serves"

exec 3>/mnt/kept/file
echo one >&3
kill -KILL "$(pid_of daemon)"
echo two >&3
await "the next daemon" serves
relay=$(pid_of relay)
systemctl reload $unit
[[ $(pid_of relay) != "$relay" ]] || fail "reload kept the old relay"
echo three >&3
exec 3>&-
[[ $(</srv/store/file) == $'one\ntwo\nthree' && $(property NRestarts) == 0 ]] || fail "the store has $(</srv/store/file)"
ok "an open file outlives a kill of the daemon, and a reload"

kill -KILL "$(property MainPID)"
restarted() { [[ $(property NRestarts) == 1 ]] && serves; }
await "systemd to restart the service" restarted
cmp /mnt/kept/file /srv/store/file
[[ $(grep -c ' /mnt/kept ' /proc/self/mounts) == 1 ]] || fail "the dead mount is still there"
ok "after a kill of the main process, the dead mount is cleared and a new one serves"

systemctl stop $unit
[[ $(property Result) == success ]] || fail "the service ended with $(property Result)"
! grep ' /mnt/kept ' /proc/self/mounts || fail "stop left the mount"
ok "stop unmounts"
