#!/usr/bin/env bash
# build_wheel.sh FOLDER: builds a wheel that carries every shared library it needs.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work"
export PATH=$work/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet auditwheel patchelf
# A copy of MPI in the wheel would not work with the system's mpirun.
pip wheel -C cmake.define.TAPER_MPI=OFF --quiet --no-deps --wheel-dir "$work" "$(dirname "$0")/.."
auditwheel repair --wheel-dir "$1" "$work"/*.whl
