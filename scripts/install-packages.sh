#!/bin/sh
# Installs those of the given Debian packages that are missing.
set -eu

if ! command -v dpkg-query > /dev/null; then
  echo "This is not Debian or Ubuntu: CMake will name any library that is missing." >&2
  exit 0
fi

missing=""
for package in "$@"; do
  dpkg-query --show --showformat '${Status}\n' "$package" 2> /dev/null | grep -q 'ok installed' ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=""
if [ "$(id -u)" != 0 ]; then
  as_root=sudo
  if ! command -v sudo > /dev/null; then
    echo "Packages are missing. As root, run: apt-get install$missing" >&2
    exit 1
  fi
fi
echo "Installing:$missing"
case $missing in *:arm64*) $as_root dpkg --add-architecture arm64 ;; esac
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
