#!/bin/sh
# Puts promtool in the folder $1, from Debian's package, without installing that.
set -eu

target=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
apt-get -qq download promtool 2> /dev/null || apt-get -qq download prometheus
dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool
mv usr/bin/promtool "$target"
