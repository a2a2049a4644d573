# Each target does its own set-up. `make help` lists them.
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Pythons that have the libraries to compare with. Nothing else needs them.
export TORCH_PYTHON ?= $(PYTHON)
export JAX_PYTHON ?= $(PYTHON)
CASES ?= build/conformance-cases.pickle.xz

BIN := .venv/bin
CXX_FILES = $(shell find include src python/module tests examples benchmarks \
                         -name '*.h' -o -name '*.cpp' 2>/dev/null)

# With these, a checkout in any folder hits the same compiler cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CCACHE_DEPEND := 1

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DTAPER_DEVELOPER=ON \
            -DCMAKE_CXX_COMPILER_LAUNCHER=$(shell command -v ccache)
BUILD = cmake --build build -j $(JOBS) --target
CTEST = ctest -j $(JOBS) --output-on-failure --no-tests=error --timeout 900 --test-dir

.PHONY: all demo test test-xpu lint format docs conformance bench sanitize wheel check-install help packages
.NOTPARALLEL:

all: build/build.ninja  ## Build the library, and the package that .venv/bin/python imports
	$(BUILD) all python_stubs
	@$(BIN)/python -m compileall -q python/taper

demo: build/build.ninja  ## Train a classifier on Fashion-MNIST and find its hardest images
	$(BUILD) fashion_mnist
	build/examples/fashion_mnist

test: all  ## Run the C++ and Python tests
	$(BUILD) cpp_tests
	$(CTEST) build
	$(BIN)/pytest -q -n $(JOBS) tests/python

test-xpu: all  ## Run every check of every operator on the xpu device
	POCL_WORK_GROUP_SPECIALIZATION=0 TAPER_TEST_DEVICES=xpu \
	  $(BIN)/pytest -q -n $(JOBS) tests/python/operators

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

bench: all  ## Time taper, beside TORCH_PYTHON's PyTorch and JAX_PYTHON's JAX if they exist
	$(BUILD) microbenchmarks
	build/benchmarks/microbenchmarks --benchmark_min_time=0.1
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/compare.py

sanitize: sanitize-address sanitize-thread  ## Run the C++ tests under the sanitizers

sanitize-address: CHECKS := address,undefined
sanitize-thread: CHECKS := thread
sanitize-%: packages
	$(CONFIGURE) -B build-$* -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$(CHECKS) -fno-sanitize-recover=all"
	cmake --build build-$* -j $(JOBS) --target cpp_tests
	ASAN_OPTIONS=allocator_may_return_null=1 \
	  TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0 $(CTEST) build-$*

wheel: packages  ## Build a self-contained wheel in dist/
	tools/build_wheel.sh dist

check-install: packages  ## Install the last commit with CMake and with pip, and use it
	tests/install/check.sh

help:  ## List the targets
	@sed -nE 's/^([a-z-]+):.*## (.*)/\1\t\2/p' Makefile | expand -t 16

packages:
	@tools/install_packages.sh

.venv/installed: requirements-dev.txt | packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	echo "$(CURDIR)/python" > "$$($(BIN)/python -c \
	  'import sysconfig; print(sysconfig.get_path("purelib"))')/taper.pth"
	touch $@

build/build.ninja: | .venv/installed
	$(CONFIGURE) -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DTAPER_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

$(CASES):
	$(TORCH_PYTHON) tools/conformance/record.py $@
