#!/usr/bin/env bash
# Builds the manylinux wheels into dist/. `make wheel` runs it, with its tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

own_builds=(3.10 3.11)
stable=3.12
# The stable-ABI wheel loads on any later Python, and reads call sites on these.
later=(3.13 3.14 3.15)

if [[ $(uname) != Linux ]]; then
  echo "manylinux wheels are built on Linux. Elsewhere, use: pip wheel --no-deps ." >&2
  exit 1
fi

# Each Python would name a compiler of its own. With one, the builds share the library's objects.
export CC=${CC:-cc} CXX=${CXX:-c++}
plain=build/wheel/plain

build() {
  local python
  python=$(tools/find-python.sh "$1")
  echo "Building for Python $1"
  pip --python "$python" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $plain \
      -C build-dir=build/wheel/cmake -C cmake.define.LOWTIDE_VULKAN=on "${@:2}" .
}

rm -rf $plain dist/lowtide-*.whl
pythons=
for version in "${later[@]}"; do pythons+="$(tools/find-python.sh "$version");"; done
build $stable -C "wheel.py-api=cp${stable/./}" -C "cmake.define.LOWTIDE_LATER_PYTHONS=${pythons%;}"
for version in "${own_builds[@]}"; do build "$version"; done

# The libraries need only what every manylinux system has, so this changes nothing but the tags.
for wheel in "$plain"/*.whl; do auditwheel repair --wheel-dir dist "$wheel"; done
abi3audit --strict dist/lowtide-*-abi3-*.whl
ls dist/lowtide-*.whl
