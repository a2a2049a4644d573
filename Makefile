# Each target does its own set-up. `make help` lists them.
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Pythons that have the libraries to compare with. Nothing else needs them.
export TORCH_PYTHON ?= $(PYTHON)
export JAX_PYTHON ?= $(PYTHON)
CASES ?= build/conformance-cases.pickle.xz
TESTS ?=
FUZZ_SECONDS ?= 600
# The oldest and the newest supported Python.
PYTHONS ?= 3.10 3.15

BIN := .venv/bin
CXX_FILES = $(shell find include src python/module tests examples benchmarks \
                         -name '*.h' -o -name '*.cpp' 2>/dev/null)

# With these, a checkout in any folder hits the same compiler cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CCACHE_DEPEND := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros
# An allocation that cannot succeed must raise, as it does without a sanitizer.
export ASAN_OPTIONS := allocator_may_return_null=1
export UBSAN_OPTIONS := print_stacktrace=1

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DTAPER_DEVELOPER=ON \
            -DCMAKE_CXX_COMPILER_LAUNCHER=$(shell command -v ccache)
BUILD = cmake --build build -j $(JOBS) --target
CTEST = ctest -j $(JOBS) --output-on-failure --no-tests=error --timeout 900 --test-dir
CLANG_PACKAGES := clang libclang-rt-dev lld llvm
SANITIZE = -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DTAPER_MPI=OFF -DTAPER_SANITIZE
FUZZ = build-fuzz/$* -artifact_prefix=build-fuzz/$*- -dict=tests/fuzz/words.dict \
       -max_total_time=$(FUZZ_SECONDS)
# Folders of tests/cpp.
THREADED := threads autograd compile
VECTORISED := kernels operators products

.PHONY: all demo test test-xpu test-xla lint format docs conformance bench bench-xla sanitize fuzz wheel
.PHONY: export-table libraries test-pythons check-install help packages
.PRECIOUS: build-python%/installed build-python%/build.ninja
.NOTPARALLEL:

all: build/build.ninja  ## Build the library, and the package that .venv/bin/python imports
	$(BUILD) all python_stubs
	@$(BIN)/python -m compileall -q python/taper

demo: build/build.ninja  ## Train a classifier on Fashion-MNIST and find its hardest images
	$(BUILD) fashion_mnist
	build/examples/fashion_mnist

# The xla tests run apart, since others fork, which is unsafe once XLA has started its threads.
test: all  ## Run the C++ and Python tests
	$(BUILD) cpp_tests
	$(CTEST) build
	$(BIN)/pytest -q -n $(JOBS) tests/python --ignore tests/python/xla
	$(BIN)/pytest -q -n $(JOBS) tests/python/xla
	TAPER_NATIVE=0 $(BIN)/pytest -q -n $(JOBS) tests/python/compile tests/python/control

test-pythons: all $(PYTHONS:%=test-python%)  ## Run TESTS, or all Python tests, on each of PYTHONS

# Each extension module has its Python's version in its name, so they lie side by side.
test-python3.%: build-python3.%/build.ninja
	cmake --build $(<D) -j $(JOBS) --target _C
	$(<D)/env/bin/python -m pytest -q -n $(JOBS) $(or $(TESTS),tests/python)

test-xpu: all  ## Run every check of every operator on the xpu device
	POCL_WORK_GROUP_SPECIALIZATION=0 TAPER_TEST_DEVICES=xpu \
	  $(BIN)/pytest -q -n $(JOBS) tests/python/operators

# XLA would otherwise spend most of the time optimising modules that run once.
test-xla: all  ## Run every check of every operator on the xla device
	XLA_FLAGS="$$XLA_FLAGS --xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false" \
	  TAPER_TEST_DEVICES=xla $(BIN)/pytest -q -n $(JOBS) tests/python/operators

lint: all  ## Check the layering, format, types and clang-tidy's findings
	$(BIN)/python tools/check_layers.py
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python tools/clang_tidy.py build --jobs $(JOBS)

format: .venv/installed  ## Format all sources
	@clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I,RUF022 --fix --quiet
	$(BIN)/ruff format --quiet

docs: all  ## Write the API reference in docs/reference/, and list any new public names
	$(BIN)/python tools/api_reference.py docs/reference

conformance: all $(CASES)  ## Compare with TORCH_PYTHON's PyTorch, and write docs/operators.md
	$(BIN)/python tools/conformance/check.py $(CASES) --table docs/operators.md
	$(BIN)/python tools/conformance/layers.py --torch $(TORCH_PYTHON)
	$(BIN)/python tools/conformance/optimisers.py --torch $(TORCH_PYTHON)

export-table: all  ## Take every operator through a file, C and ONNX, and write docs/export-operators.md
	$(BIN)/python tools/export_table.py docs/export-operators.md

libraries: all build-libraries/installed  ## Run a job in each of PyTorch's libraries, or in TESTS
	$(BIN)/python tools/libraries/run.py build-libraries $(if $(TESTS),--only $(TESTS))

bench: all  ## Time taper beside CasADi, and any PyTorch in TORCH_PYTHON and JAX in JAX_PYTHON
	$(BUILD) microbenchmarks
	build/benchmarks/microbenchmarks --benchmark_min_time=0.1
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/products.py
	$(BIN)/python benchmarks/sparse_and_taylor.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/floors.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/pip install --quiet --disable-pip-version-check casadi
	$(BIN)/python benchmarks/control.py
	$(BIN)/python benchmarks/compare.py --workloads hard_workloads
	$(BIN)/python benchmarks/compare.py --workloads more_workloads
	$(BIN)/python benchmarks/compare.py

bench-xla: all  ## Check and time the xla device beside JAX and PyTorch, on any accelerator present
	$(BIN)/pytest -q tests/python/xla
	$(BIN)/python benchmarks/compare.py --device xla
	$(BIN)/python benchmarks/compare.py --device xla --workloads hard_workloads

sanitize: sanitize-address sanitize-thread  ## Run the C++ tests under the sanitizers

sanitize-address: build-address/build.ninja
	cmake --build build-address -j $(JOBS) --target cpp_tests
	$(CTEST) build-address -E _avx2

sanitize-thread: build-thread/build.ninja
	cmake --build build-thread -j $(JOBS) --target $(THREADED:%=test_%)
	GTEST_FILTER='*Thread*' $(CTEST) build-thread -R '^($(subst $() ,|,$(THREADED)))$$'

# Python never frees some of its memory, and has no C++ library for the sanitizer to hook.
sanitize-python: build-address/build.ninja  ## Run TESTS, in Python, under the sanitizers
	cmake --build build-address -j $(JOBS) --target _C
	cp -r --parents $$(find python/taper -name '*.py') build-address
	LD_PRELOAD="$$(clang++ -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6" \
	  ASAN_OPTIONS=$(ASAN_OPTIONS):detect_leaks=0:malloc_context_size=4 \
	  PYTHONPATH=$(CURDIR)/build-address/python \
	  $(BIN)/pytest -q -n $(JOBS) --capture=sys \
	  $(or $(TESTS),tests/python/operators tests/python/test_fusion.py)

fuzz: $(addprefix fuzz-,einsum npy safetensors program checkpoint pytorch)  ## Fuzz each reader in turn

fuzz-einsum fuzz-npy fuzz-safetensors: fuzz-%: build-address/build.ninja
	cmake --build build-address -j $(JOBS) --target fuzz_$*
	mkdir -p build-fuzz/$*
	build-address/tests/fuzz/fuzz_$* $(FUZZ) tests/fuzz/seeds tests/python/files/samples

fuzz-program: fuzz-%: all build-address/build.ninja
	cmake --build build-address -j $(JOBS) --target fuzz_program
	$(BIN)/python tests/fuzz/program_seeds.py build-fuzz/program
	TAPER_IR=verify build-address/tests/fuzz/fuzz_program $(FUZZ) -max_len=30000

fuzz-checkpoint fuzz-pytorch: fuzz-%: all
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	mkdir -p build-fuzz/$*
	$(BIN)/python tests/fuzz/load.py $* $(FUZZ)

test-aarch64: build-aarch64/build.ninja  ## Cross-compile for Arm, and run the C++ tests in QEMU
	cmake --build build-aarch64 -j $(JOBS) --target cpp_tests
	$(CTEST) build-aarch64 -E 'xpu|avx2'

test-avx512: build/build.ninja  ## Run the kernels' tests on AVX-512, emulated by Bochs
	@tools/install_packages.sh bochs bochs-term bochsbios vgabios cpio xorriso isolinux syslinux-common
	$(BUILD) $(VECTORISED:%=test_%)
	tests/emulated/avx512.sh build-avx512 $(VECTORISED:%=build/tests/cpp/test_%)

wheel: packages  ## Build a self-contained wheel in dist/
	CXX=$${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
	  SKBUILD_BUILD_DIR=build-wheel tools/build_wheel.sh dist

check-install: packages  ## Install the last commit with CMake and with pip, and use it
	tests/install/check.sh $(WAYS)

help:  ## List the targets
	@sed -nE 's/^([a-z0-9-]+):.*## (.*)/\1\t\2/p' Makefile | expand -t 16

packages:
	@tools/install_packages.sh

# Gives the Python in folder $(1) the development tools, and this checkout's package.
define install_tools
$(1)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
echo "$(CURDIR)/python" > "$$($(1)/python -c \
  'import sysconfig; print(sysconfig.get_path("purelib"))')/taper.pth"
touch $@
endef

.venv/installed: requirements-dev.txt | packages
	$(PYTHON) -m venv .venv
	$(call install_tools,$(BIN))

# Several of them ask for torch. torchvision's compiled part could load only into that.
build-libraries/installed: tools/libraries/requirements.txt | .venv/installed
	rm -rf $(@D)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) -r $<
	rm -f $(@D)/torchvision/*.so
	touch $@

build-python%/installed: requirements-dev.txt | packages
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)/env" -c conda-forge python=$* pip
	$(call install_tools,$(@D)/env/bin)

# libtaper is compiled as in build/, so ccache has all of it.
build-python%/build.ninja: | build-python%/installed
	$(CONFIGURE) -B $(@D) -DCMAKE_BUILD_TYPE=Release \
	  -DTAPER_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(@D)/env/bin/python"

build/build.ninja: | .venv/installed
	$(CONFIGURE) -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DTAPER_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

build-address/build.ninja: | .venv/installed
	@tools/install_packages.sh $(CLANG_PACKAGES)
	$(CONFIGURE) -B $(@D) $(SANITIZE)=address,undefined \
	  -DTAPER_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

build-thread/build.ninja: | packages
	@tools/install_packages.sh $(CLANG_PACKAGES)
	$(CONFIGURE) -B $(@D) $(SANITIZE)=thread

build-aarch64/build.ninja: | packages
	@tools/install_packages.sh g++-aarch64-linux-gnu qemu-user
	tests/emulated/unpack_packages.sh arm64 $(@D)/packages \
	  $$(grep -e -dev packages.txt | grep -vE 'mpi|python|ceres|:amd64')
	$(CONFIGURE) -B $(@D) --toolchain $(CURDIR)/tests/emulated/aarch64.cmake -DTAPER_MPI=OFF

$(CASES): $(addprefix tools/conformance/,record.py invariants.py enlarging.py)
	$(TORCH_PYTHON) tools/conformance/record.py $@
