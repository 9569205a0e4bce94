#!/bin/bash
# The shutdown script. The network stays up only while it runs, so it tells the supervisor to save, and waits for that.
# The generator puts LANES_ATTEMPT in front of this file. The entry also gives it a unit of our own.
set -u
trap '' PIPE
export PATH="${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}"
readonly RUN_DIR="${LANES_GUEST_ROOT:-}/run/lanes"
# Compute Engine waits this long at most.
readonly LIMIT=120

# The entry writes this file only after the metadata server has confirmed the attempt.
read -r attempt entry_pid 2>/dev/null <"$RUN_DIR/entry" || exit 0
[[ $attempt == "${LANES_ATTEMPT:?}" && ! -e $RUN_DIR/finished ]] || exit 0

# This script also runs when its unit is merely restarted, as by a package upgrade. It then exits, but only if systemd
# answers that no shutdown is under way. With no answer it assumes a shutdown, since missing one would lose the evidence.
if jobs=$(timeout 5 systemctl list-jobs --no-legend --full 2>/dev/null); then
  [[ $jobs =~ (shutdown|poweroff|halt|reboot|kexec)\.target\ +start ]] || exit 0
  [[ $jobs =~ (reboot|kexec)\.target\ +start ]] && : >"$RUN_DIR/rebooting"
fi
: >"$RUN_DIR/shutdown"
while [[ ! -e $RUN_DIR/finished ]] && ((SECONDS < LIMIT)) && kill -0 "$entry_pid" 2>/dev/null; do
  sleep 0.1
done
