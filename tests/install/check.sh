#!/usr/bin/env bash
# Installs the last commit in each way that a user might, outside the checkout, and runs a program.
#   check.sh [find_package] [fetch_content] [wheel] [source] [editable] [git_url]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$checkout" "$work/taper"
cd "$work"

# Every build folder lies directly in a copy of the sources, as the checkout's does. The compiler
# then sees the same relative paths each time, and ccache has most of the results.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build-wheel
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_TYPE=Release CXX=${CXX:-c++}
CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)
export CMAKE_CXX_COMPILER_LAUNCHER PIP_DISABLE_PIP_VERSION_CHECK=1

# build SOURCE FOLDER [OPTIONS]
build() {
  cmake -S "$1" -B "taper/$2" "${@:3}" >/dev/null
  cmake --build "taper/$2" -- --quiet
}

# pip_install ENVIRONMENT [OPTION] REQUIREMENT
pip_install() {
  "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
  rm -rf taper/build-wheel
}

# use ENVIRONMENT
use() { "$1/bin/python" taper/tests/install/user.py; }

check_find_package() {
  build taper build
  cmake --install taper/build --prefix "$work/prefix" --strip >/dev/null
  rm -rf taper/build
  build taper/tests/install build-found -DCMAKE_PREFIX_PATH="$work/prefix"
  taper/build-found/user
  du -h prefix/lib*/libtaper.so
}

check_fetch_content() {
  build taper/tests/install build-fetched -DTAPER_SOURCE="$work/taper"
  taper/build-fetched/user
}

check_wheel() {
  taper/tools/build_wheel.sh "$work/dist"
  pip_install from-wheel dist/*.whl
  # The loader gives up on a name when it finds an empty file, so these hide the system's libraries.
  mkdir hidden
  touch hidden/lib{openblas.so.0,lapack.so.3,blas.so.3,gfortran.so.5,sleef.so.3,hwy.so.1}
  LD_LIBRARY_PATH=$work/hidden use from-wheel
  du -h dist/*.whl
}

check_source() {
  pip_install from-source ./taper
  use from-source
}

check_editable() {
  pip_install editable --editable ./taper
  use editable
  echo "edited = True" >> taper/python/taper/linalg.py
  editable/bin/python -c "import taper; assert taper.linalg.edited"
  git -C taper checkout --quiet python
}

check_git_url() {
  pip_install from-git "git+file://$work/taper"
  use from-git
}

(($#)) || set -- find_package fetch_content wheel source editable git_url
for way; do
  echo "== $way"
  "check_$way"
done
