#!/bin/bash
# Builds what the tests boot. Usage: build-image.sh FOLDER. It leaves these in FOLDER/image:
#   disk, kernel, initrd   Debian without Docker, and with Docker's packages in a local apt repository
#   disk-with-docker       the same, with Docker installed
#   container/             the files of a small container image
set -euo pipefail
root=$1/root image=$1/image
readonly PACKAGES=systemd,systemd-sysv,dbus,udev,kmod,procps,iproute2,apparmor,python3,unattended-upgrades,linux-image-cloud-amd64

debootstrap --variant=minbase --include="$PACKAGES" bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
mkdir -p "$image/container/bin"
in_guest() {
  chroot "$root" "$@"
}

in_guest apt-get update
in_guest sh -c 'cd /tmp && apt-get download bash-static busybox-static'
for package in "$root"/tmp/*.deb; do
  dpkg-deb --extract "$package" "$1/static"
  rm "$package"
done
cp "$1/static/bin/bash-static" "$image/container/bin/bash"
cp "$1/static/bin/busybox" "$image/container/bin"
for name in $("$image/container/bin/busybox" --list); do
  [[ -e $image/container/bin/$name ]] || ln -s busybox "$image/container/bin/$name"
done

in_guest apt-get clean
in_guest apt-get install --yes --download-only --no-install-recommends docker.io
mkdir "$root/srv/packages"
mv "$root"/var/cache/apt/archives/*.deb "$root/srv/packages"
for package in "$root"/srv/packages/*.deb; do
  # apt would decode the % in a name.
  name=$(dpkg-deb --field "$package" Package).deb
  dpkg-deb --field "$package"
  printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$package")" "$(sha256sum <"$package" | cut -d ' ' -f 1)"
  mv "$package" "$root/srv/packages/$name"
done >"$root/srv/packages/Packages"
# The second source is broken, as a vendor's often is on an image that is some months old.
printf 'deb [trusted=yes] file:/srv/%s ./\n' packages gone >"$root/etc/apt/sources.list"
rm -r "$root"/var/lib/apt/lists/*

echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
cp -L "$root/vmlinuz" "$image/kernel"
cp -L "$root/initrd.img" "$image/initrd"
mkfs.ext4 -q -d "$root" "$image/disk" 1200M

printf 'deb [trusted=yes] file:/srv/packages ./\n' >"$root/etc/apt/sources.list"
# It must not start on this machine.
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
in_guest apt-get update
in_guest apt-get install --yes --no-install-recommends docker.io
mkfs.ext4 -q -d "$root" "$image/disk-with-docker" 1500M
