#!/usr/bin/env bash
# build_wheel.sh FOLDER: builds a wheel that carries every shared library it needs.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work"
export PATH=$work/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet auditwheel patchelf wheel
# A copy of MPI in the wheel would not work with the system's mpirun.
pip wheel -C cmake.define.TAPER_MPI=OFF -C cmake.define.TAPER_BUNDLE_LAPACK=ON \
  --quiet --no-deps --wheel-dir "$work" "$(dirname "$0")/.."
auditwheel repair --wheel-dir "$work/repaired" "$work"/*.whl

# The libraries' licences go with them. Debian keeps one in each package's folder.
wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl >/dev/null
licences=$(echo "$work"/unpacked/*/*.dist-info)/licenses
for notice in /usr/share/doc/lib{openblas0,gfortran5,sleef3,hwy1}*/copyright; do
  [[ ! -e $notice ]] || cp "$notice" "$licences/$(basename "$(dirname "$notice")")"
done
mkdir -p "$1"
wheel pack --dest-dir "$1" "$work"/unpacked/*
