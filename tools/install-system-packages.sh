#!/usr/bin/env bash
# Installs what is missing from one group of system-packages.txt.
set -euo pipefail

group=${1:?usage: install-system-packages.sh GROUP}
list=$(dirname "$0")/system-packages.txt
packages=$(sed -n "s/^$group  *//p" "$list")
if [[ -z $packages ]]; then
  echo "$list has no group named '$group'." >&2
  exit 2
fi

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. Assuming that it has its own versions of: $packages" >&2
  exit 0
fi

missing=()
for package in $packages; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")

# Waits up to ten minutes for another apt, such as a new machine's own updates. apt's option for
# that covers only dpkg's locks, and not those on the lists and the downloads.
apt_get() {
  local errors deadline=$((SECONDS + 600))
  until { errors=$("${as_root[@]}" LC_ALL=C apt-get -qq "$@" 2>&1 >&3); } 3>&1; do
    if [[ $errors != *"Could not get lock"* ]] || ((SECONDS > deadline)); then
      echo "$errors" >&2
      return 1
    fi
    echo "Waiting for another apt to finish."
    sleep 2
  done
}

echo "Installing system packages: ${missing[*]}"
# One unreachable source fails the update, though the packages may come from another.
apt_get update || true
if ! apt_get install --no-install-recommends "${missing[@]}"; then
  echo "Could not install them. Run this as root, then try again:" >&2
  echo "  apt-get update && apt-get install ${missing[*]}" >&2
  exit 1
fi
