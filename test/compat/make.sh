#!/bin/bash
# Makes a release's fixtures. Usage: make.sh BUILT_RELEASE NEW_FOLDER
# The release runs under a made-up host name and made-up paths, so that what it writes needs no editing afterwards.
set -euo pipefail
if [[ ${1:-} != --inside ]]; then
  as_root=()
  ((EUID == 0)) || as_root=(--user --map-root-user)
  exec unshare "${as_root[@]}" --mount --uts "$0" --inside "$@"
fi
release=$(realpath "$2") target=$(realpath -m "$3")
cd "$(dirname "$0")/../.."
hostname workstation
mount -t tmpfs tmpfs /srv
mkdir /srv/lanes
mount --rbind "$release" /srv/lanes
exec scripts/loopback-only.sh node_modules/.bin/tsx test/compat/make.ts "$target"
