#!/bin/bash
# Boots the real startup and shutdown scripts in QEMU, in a throwaway Debian guest. Arguments go to mocha.
# LANES_TEST_TIMELINE=1 prints each guest's console.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH:/usr/sbin:/sbin
readonly RECIPE=test/vm/build-image.sh

refuse() {
  echo "test:vm $*" >&2
  exit 1
}

[[ $(uname -sm) == 'Linux x86_64' && $EUID == 0 ]] || refuse 'needs root on x86-64 Linux, to install its guest.'
for tool in qemu-system-x86_64 debootstrap mkfs.ext4 debugfs socat ip; do
  command -v "$tool" >/dev/null ||
    refuse "needs $tool: apt-get install qemu-system-x86 debootstrap e2fsprogs socat iproute2"
done

cache=${XDG_CACHE_HOME:-$HOME/.cache}/lanes
image=$cache/vm-$(cksum <"$RECIPE" | cut -d ' ' -f 1)
if [[ ! -d $image ]]; then
  echo "Building the guest's image in $image. This happens once, and takes a few minutes." >&2
  mkdir -p "$cache"
  # Under another name until it is whole, so that an interrupted build is never booted.
  draft=$(mktemp -d "$image.XXXXXX")
  trap 'rm -rf --one-file-system "$draft"' EXIT
  # Its mounts end with the namespace, however the build ends.
  unshare --mount bash "$RECIPE" "$draft" >"$image.log" 2>&1 || refuse "could not build the image. See $image.log"
  mv -T "$draft/image" "$image"
fi

LANES_TEST_VM_IMAGE=$image scripts/loopback-only.sh \
  mocha --no-config --no-package --require tsx/cjs 'test/vm/*.vm.ts' "$@"
