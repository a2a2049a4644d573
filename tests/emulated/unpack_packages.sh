#!/usr/bin/env bash
# unpack_packages.sh ARCHITECTURE FOLDER PACKAGE...
# Unpacks Debian packages and what they depend on into FOLDER. Nothing is installed.
set -euo pipefail
architecture=$1 folder=$(realpath -m "$2")
shift 2
[[ -e $folder/unpacked ]] && exit 0

state=$folder/apt
mkdir -p "$state"/{lists,archives}/partial
# Claiming these keeps their dependencies out: the compiler brings its own C and C++ libraries, and
# the kernel needs no tools.
for package in libc6 libc6-dev libgcc-s1 libstdc++6 kmod linux-base initramfs-tools; do
  printf 'Package: %s\nStatus: install ok installed\nArchitecture: %s\nVersion: 99:0\n\n' \
    "$package" "$architecture"
done >"$state/status"
apt=(apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status"
  -o "Dir::Cache=$state" -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "$@"
for archive in "$state"/archives/*.deb; do dpkg-deb -x "$archive" "$folder"; done
rm -r "$state"
touch "$folder/unpacked"
