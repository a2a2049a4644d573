#!/usr/bin/env bash
# Installs those of the Debian packages that are missing: the ones named, or else packages.txt's.
set -euo pipefail
packages=("$@")
(($#)) || mapfile -t packages < <(grep -vE '^(#|$)' "$(dirname "$0")/../packages.txt")

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. Install your system's equivalents of these packages:" >&2
  printf '  %s\n' "${packages[@]}" >&2
  exit 0
fi

# A name that ends in an architecture is only for that one.
mapfile -t packages < <(printf '%s\n' "${packages[@]}" | grep -E "^[^:]*(:$(dpkg --print-architecture))?$")
missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"
