#!/usr/bin/env bash
# Runs the agent beside the real vfio-pci driver, in QEMU. Needs root on Debian 12. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
guest=$PWD/.tools/vfio

if ! command -v qemu-system-x86_64 >/dev/null || ! command -v modprobe >/dev/null || [[ ! -d $guest ]]; then
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends qemu-system-x86 kmod >/dev/null
fi

# Unpacked, since installing a kernel would change how this machine boots.
if [[ ! -d $guest ]]; then
  mkdir -p .tools
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch" "$guest.part"' EXIT
  chmod 777 "$scratch" # apt downloads as a user of its own
  kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
  (cd "$scratch" && apt-get -qq download "$kernel" busybox-static)
  for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$guest.part"; done
  depmod --basedir "$guest.part" "${kernel#linux-image-}"
  mv "$guest.part" "$guest"
fi

.venv/bin/pytest -s tests/vfio "$@"
