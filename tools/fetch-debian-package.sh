#!/usr/bin/env bash
# Unpacks one of Debian's packages into a folder. It installs nothing, and so starts no service.
set -euo pipefail

name=${1:?usage: fetch-debian-package.sh PACKAGE FOLDER}
folder=${2:?usage: fetch-debian-package.sh PACKAGE FOLDER}

# The kernel's package only names the current one.
find_package() {
  [[ $name == linux-image-* ]] || { echo "$name" && return; }
  apt-cache depends "$name" | sed -n 's/^ *Depends: //p' | head -n 1
}
download() { package=$(find_package) && [[ -n $package ]] && apt-get download -qq "$package"; }

rm -rf "$folder" "$folder.partial"
mkdir -p "$folder.partial"
(
  cd "$folder.partial"
  # The package lists may be missing, or name a version that has since been replaced.
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  if ! download && ! { "${as_root[@]}" apt-get update -qq && download; }; then
    echo "Could not download $name. These tests need Debian on x86-64." >&2
    exit 1
  fi
  dpkg-deb --extract ./*.deb .
  rm ./*.deb
  if [[ $name == linux-image-* ]]; then
    [[ -d lib ]] || ln -s usr/lib lib
    busybox depmod -b . "$(ls lib/modules)"
  fi
)
mv "$folder.partial" "$folder"
