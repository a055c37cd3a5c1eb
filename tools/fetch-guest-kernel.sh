#!/usr/bin/env bash
# Unpacks Debian's x86-64 Linux into a folder, for the guest of tests/kernel. It installs nothing.
set -euo pipefail

folder=${1:?usage: fetch-guest-kernel.sh FOLDER}
find_package() { apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: //p' | head -n 1; }
download() { package=$(find_package) && [[ -n $package ]] && apt-get download -qq "$package"; }

rm -rf "$folder" "$folder.partial"
mkdir -p "$folder.partial"
(
  cd "$folder.partial"
  # The package lists may be missing, or name a kernel that has since been replaced.
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  if ! download && ! { "${as_root[@]}" apt-get update -qq && download; }; then
    echo "Could not download linux-image-amd64. These tests need Debian on x86-64." >&2
    exit 1
  fi
  dpkg-deb --extract ./*.deb .
  rm ./*.deb
  [[ -d lib ]] || ln -s usr/lib lib
  busybox depmod -b . "$(ls lib/modules)"
)
mv "$folder.partial" "$folder"
