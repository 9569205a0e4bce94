#!/bin/bash
# Stands in for Google's script runner. Usage: run-script.sh startup-script|shutdown-script
# This process reads the script's output itself, so the pipe closes when systemd stops the unit, as it does on a VM.
set -eu
folder=$(mktemp -d)
install -m 700 "/opt/test/$1" "$folder/$1"
while IFS= read -r line; do
  printf '%s: %s\n' "$1" "$line"
done < <(/bin/bash -c "$folder/$1" 2>&1)
rm -r "$folder"
