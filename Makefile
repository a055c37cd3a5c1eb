# Every command sets up what it needs: system packages (tools/system-packages.txt), then .venv.
#
#   make demo        train a small model with and without lowtide, then in too little memory
#   make test        the C++ and Python tests (or test-cpp, test-python, test-cuda)
#   make test-kernel containers on a real kernel, in a guest (test-kernel-long: all of it)
#   make sanitize    the C++ tests under ASan with UBSan, and under TSan (or test-asan, test-tsan)
#   make soak        100 million checked operations, then a job whose members are killed and stopped
#   make fuzz        fuzz the pool's operations (MINUTES=20)
#   make test-foreign  other projects' tests with and without lowtide, and more frameworks
#   make wheel       manylinux wheels in dist/: one for Python 3.12 and later, and 3.10's and 3.11's
#   make test-install  the wheels, a source distribution and git, each in a new environment
#   make lint        formatters, linters, types and the layer check; `make format` fixes the layout
#   make bench       every target, measured; docs/benchmarks.md lists the options
#   make gpu-check   with an NVIDIA GPU: check lowtide on it (gpu-rehearsal: on the stand-in)
#   make cross       compile for arm64 macOS and arm64 Linux
#   make metal-check on a Mac: check the Metal and host pools, and a training run on MPS
#   make clean       remove build/

PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := .venv/bin
STAMPS := .venv/stamps
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

find_files = $(shell find $(wildcard $1) -name __pycache__ -prune -o -type f -print)
PACKAGE_FILES := $(call find_files,CMakeLists.txt cmake include src python)
CPP_FILES = $(filter %.c %.h %.cpp %.hpp,$(call find_files,include src python tests bench examples))
# These need Apple's headers. `make cross` compiles them, with warnings as errors.
DARWIN_FILES = $(foreach file,$(CPP_FILES),$(if $(findstring /darwin_,$(file)),$(file)))
TIDY_FILES = $(filter-out $(DARWIN_FILES),$(filter %.c %.cpp,$(CPP_FILES)))

.PHONY: test-cuda test-kernel test-kernel-long gpu-check gpu-rehearsal
.PHONY: demo test test-cpp test-python sanitize test-asan test-tsan lint format bench clean \
        soak fuzz wheel test-install test-foreign cross metal-check is-mac install requirements
.NOTPARALLEL:  # Neither pip nor apt can run twice at once. Each step uses every core itself.

demo: install $(STAMPS)/requirements-test
	$(BIN)/python examples/demo.py

# Tests

test: test-cpp test-python test-cuda

sanitize: test-asan test-tsan

# Optimised a little and with assertions on, which builds and runs quickest in sum.
TEST_OPTIONS := -DLOWTIDE_BUILD_TESTS=ON -DLOWTIDE_WERROR=ON \
                -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1"
test-cpp: TEST_OPTIONS += -DLOWTIDE_BUILD_EXAMPLES=ON
test-asan: TEST_OPTIONS += -DLOWTIDE_SANITIZE=address,undefined
test-tsan: TEST_OPTIONS += -DLOWTIDE_SANITIZE=thread
test-asan: export UBSAN_OPTIONS ?= print_stacktrace=1

configure = cmake -S . -B build/$@ -G Ninja --log-level=WARNING

test-cpp test-asan test-tsan: system-build system-test
	$(configure) $(TEST_OPTIONS)
	cmake --build build/$@
	ctest --test-dir build/$@ --parallel $(JOBS) --output-on-failure --no-tests=error --progress

test-python: system-peers build/prometheus install $(STAMPS)/requirements-test
	$(BIN)/python -m pytest tests/python tests/tools

# Debian's Linux under QEMU. Nothing touches this machine's own cgroups.
test-kernel-long: KERNEL_OPTIONS := --long
test-kernel test-kernel-long: build/guest-kernel install $(STAMPS)/requirements-test
	$(BIN)/lowtide prepare --shared-batches $(if $(KERNEL_OPTIONS),--spill)
	$(BIN)/python -m pytest tests/kernel $(KERNEL_OPTIONS)

build/guest-kernel: | system-kernel
	tools/fetch-debian-package.sh linux-image-amd64 $@

build/prometheus:
	tools/fetch-debian-package.sh prometheus $@

# Long tests

OPERATIONS ?= 100000000
DISTURBANCES ?= 10000
MINUTES ?= 20

# It also shows that each source compiles by itself.
soak: system-build system-test
	$(configure) -DLOWTIDE_UNITY=OFF -DCMAKE_BUILD_TYPE=Release -DLOWTIDE_BUILD_STRESS=ON
	cmake --build build/$@
	build/$@/tests/stress/lowtide_soak $(OPERATIONS)
	build/$@/tests/stress/lowtide_job_soak $(DISTURBANCES)

fuzz: system-build system-test system-fuzz
	$(configure) -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DLOWTIDE_VULKAN=off \
	    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1" -DLOWTIDE_BUILD_STRESS=ON \
	    -DLOWTIDE_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build build/$@ --target lowtide_fuzz
	mkdir -p build/$@/corpus
	build/$@/tests/stress/lowtide_fuzz build/$@/corpus -max_total_time=$$((60 * $(MINUTES))) \
	    -max_len=1500 -len_control=0 -timeout=20 -close_fd_mask=2 -artifact_prefix=build/$@/

test-install: wheel $(STAMPS)/requirements-test $(STAMPS)/requirements-long \
              build/test-install/pytorch-3.14
	$(BIN)/python -m pytest tests/install

# For the stable-ABI wheel. The other installs borrow the PyTorch of .venv.
build/test-install/pytorch-%: | $(STAMPS)/requirements-wheel
	python=$$(tools/find-python.sh $*) && $(BIN)/python -m pip --python "$$python" install --quiet \
	    --disable-pip-version-check --no-compile --target $@ numpy torch

test-foreign: install $(STAMPS)/requirements-test $(STAMPS)/requirements-long
	PYTHONPATH=tests/python $(BIN)/python -m pytest tests/foreign
	$(BIN)/python tests/foreign/compare.py
	rm -rf build/$@
	$(BIN)/lowtide run --quiet --malloc -- sh -c '$(configure) && cmake --build build/$@'

# PyTorch's CUDA build, on a stand-in for the driver.
ON_STANDIN := $(BIN)/python tests/cuda/standin.py $(BIN)/python

test-cuda: system-build install $(STAMPS)/requirements-test
	$(ON_STANDIN) -m pytest tests/cuda

GPU_CHECK = tests/cuda/gpu_check.py $(strip $(call option,cases,CASES) $(call option,out,OUT) \
            $(call option,deadline,DEADLINE))

gpu-rehearsal: DEADLINE ?= 1800
gpu-rehearsal: system-build install $(STAMPS)/requirements-test
	$(ON_STANDIN) $(GPU_CHECK)

# It installs nothing: $(PYTHON) must have PyTorch and nanobind.
gpu-check:
	$(PYTHON) $(GPU_CHECK)

# The package

wheel: system-build system-wheel $(STAMPS)/requirements-wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/build-wheels.sh

# Other systems

ZIG = $$($(BIN)/python -c 'import ziglang; print(ziglang.__path__[0])')/zig
cross_configure = cmake -S tools/cross -B build/cross/$1 -G Ninja --log-level=WARNING \
                  --no-warn-unused-cli --toolchain $1.cmake

cross: export ZIG_GLOBAL_CACHE_DIR := $(CURDIR)/build/cross/zig
cross: export ZIG_LOCAL_CACHE_DIR := $(CURDIR)/build/cross/zig
cross: system-build system-cross $(STAMPS)/requirements-build $(STAMPS)/requirements-cross
	$(call cross_configure,macos) -DZIG="$(ZIG)" -DPYTHON="$(CURDIR)/$(BIN)/python"
	cmake --build build/cross/macos
	$(call cross_configure,linux)
	cmake --build build/cross/linux

# The second run has Metal validate every call.
metal-check: is-mac install $(STAMPS)/requirements-mac
	$(configure) -DLOWTIDE_BUILD_EXAMPLES=ON -DLOWTIDE_BUILD_METAL_CHECK=ON -DLOWTIDE_VULKAN=off
	cmake --build build/$@
	build/$@/examples/metal/example_metal
	build/$@/tests/metal/lowtide_metal_check
	MTL_DEBUG_LAYER=1 build/$@/tests/metal/lowtide_metal_check
	$(BIN)/python tests/metal/mps_check.py

is-mac:
	@test "$$(uname -sm)" = "Darwin arm64" || \
	    { echo "This needs a Mac with Apple silicon. Elsewhere, use make test-cpp." >&2; exit 1; }

# Linters

# mypy reads the extension's stub, which is generated as the package is installed.
lint: system-build system-test system-bench install $(addprefix $(STAMPS)/requirements-,lint test)
	$(BIN)/python tools/check_layers.py
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/mypy --strict python/lowtide tools
	$(configure) -DCMAKE_BUILD_TYPE=Debug -DLOWTIDE_BUILD_TESTS=ON \
	    -DLOWTIDE_BUILD_EXAMPLES=ON -DLOWTIDE_BUILD_BENCH=ON -DLOWTIDE_UNITY=ON
	@$(BIN)/python tools/tidy.py --build build/$@ --jobs $(JOBS) $(TIDY_FILES)

format: $(STAMPS)/requirements-lint
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CPP_FILES)

# Benchmarks

option = $(if $($2),--$1 '$($2)')

bench: system-bench system-peers install $(STAMPS)/requirements-test $(STAMPS)/requirements-long
	@test -d build/peers || ! command -v micromamba >/dev/null || micromamba create --quiet --yes \
	    --prefix build/peers --channel conda-forge vulkan-memory-allocator 'mimalloc>=3' || true
	$(configure) -DCMAKE_BUILD_TYPE=Release -DLOWTIDE_BUILD_BENCH=ON \
	    -DCMAKE_INCLUDE_PATH='$(CURDIR)/build/peers/include' \
	    -DCMAKE_LIBRARY_PATH='$(CURDIR)/build/peers/lib'
	cmake --build build/$@
	$(BIN)/python -m bench $(strip $(call option,only,ONLY) $(call option,rounds,ROUNDS) \
	    $(call option,workloads,WORKLOADS) $(call option,allocators,ALLOCATORS) \
	    $(call option,libraries,LIBRARIES))

clean:
	rm -rf build

# Set-up

install: $(STAMPS)/package

requirements: $(addprefix $(STAMPS)/requirements-,build cross lint test)

# One group of tools/system-packages.txt. With nothing missing, the check is too quick to stamp.
system-%:
	@tools/install-system-packages.sh $*

# Keeps an existing environment. pip is the last thing that venv creates.
$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tools/install-system-packages.sh python
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) 'tomli; python_version < "3.11"'

# Pinned, because each release formats and warns differently.
$(STAMPS)/requirements-lint: CLANG_TOOLS := clang-format==23.1.5 clang-tidy==23.1.7
$(STAMPS)/requirements-lint: Makefile

$(STAMPS)/requirements-%: pyproject.toml | $(BIN)/pip
	@mkdir -p $(STAMPS)
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(PIP_INSTALL) -r $@.txt $(CLANG_TOOLS)
	@mv $@.txt $@

$(STAMPS)/package: $(PACKAGE_FILES) $(STAMPS)/requirements-build | system-build
	@test -e "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" \
	    || tools/install-system-packages.sh python
	$(PIP_INSTALL) --no-build-isolation --editable .
	@touch $@
