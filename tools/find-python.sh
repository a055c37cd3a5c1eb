#!/usr/bin/env bash
# Prints the path of one version of Python that has its headers: the one on PATH, or else one that
# micromamba installs under build/.
set -euo pipefail

version=${1:?usage: find-python.sh VERSION}
prefix=$(cd "$(dirname "$0")/.." && pwd)/build/pythons/$version

print_if_usable() {
  "$1" - 2>/dev/null <<'PYTHON'
import os, sys, sysconfig
has_headers = os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
if sys.abiflags or not has_headers:  # Debug and free-threaded builds have other layouts.
    sys.exit(1)
print(os.path.realpath(sys.executable))
PYTHON
}

print_if_usable "python$version" && exit
print_if_usable "$prefix/bin/python" && exit
if ! command -v micromamba >/dev/null; then
  echo "This needs Python $version with its headers. Put python$version on PATH, or install" \
       "micromamba, which then fetches it." >&2
  exit 1
fi
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "python=$version" "python_abi=$version=*_cp${version/./}" >&2
print_if_usable "$prefix/bin/python"
