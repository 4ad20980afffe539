#!/usr/bin/env bash
# debian-program.sh PACKAGE PROGRAM: copy one program into .tools/bin.
# Installing these packages would also start their services.
set -euo pipefail
bin=$(dirname "$(readlink -f "$0")")/../.tools/bin
[[ ! -x $bin/$2 ]] || exit 0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 777 "$scratch" # apt downloads as a user of its own
(cd "$scratch" && apt-get -qq download "$1" && dpkg-deb --extract ./*.deb files)
install -D "$scratch/files/usr/bin/$2" "$bin/$2"
