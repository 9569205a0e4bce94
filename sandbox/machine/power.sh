#!/bin/bash
# Stands in for poweroff, shutdown, halt, reboot and systemctl in a sandbox VM. It only ever tells the sandbox.
set -u
boot=$(dirname "$0")/..
words=" ${0##*/} $* "
case $words in
  " systemctl list-jobs "*)
    if [[ -e $boot/shutdown-target ]]; then
      printf '%s\n' "1 $(<"$boot/shutdown-target") start waiting" '2 shutdown.target start waiting'
    elif [[ $words != *' --no-legend '* ]]; then
      echo 'No jobs running.'
    fi
    exit 0
    ;;
  *" reboot "* | *" -r "*) action=reboot ;;
  *" poweroff "* | *" halt "* | " shutdown "*) action=off ;;
  *)
    echo "The sandbox has no systemd, so it cannot run:$words" >&2
    exit 1
    ;;
esac
read -r port path <"$boot/power-address"
exec 3<>"/dev/tcp/127.0.0.1/$port"
printf 'POST %s/power/%s HTTP/1.0\r\n\r\n' "$path" "$action" >&3
read -r -t 10 _ <&3
