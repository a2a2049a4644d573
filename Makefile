# Each target does its own set-up. `make help` lists them.
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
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

.PHONY: all packages demo test lint format help
.NOTPARALLEL:

all: build/build.ninja  ## Build the library, and the package that .venv/bin/python imports
	$(BUILD) all python_stubs

demo: build/build.ninja  ## Train a classifier on Fashion-MNIST and find its hardest images
	$(BUILD) fashion_mnist
	build/examples/fashion_mnist

test: all  ## Run the C++ and Python tests
	$(BUILD) cpp_tests
	ctest --test-dir build -j $(JOBS) --output-on-failure --no-tests=error --timeout 900
	$(BIN)/pytest -q -n $(JOBS) tests/python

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
