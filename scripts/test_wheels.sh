#!/usr/bin/env bash
# usage: test_wheels.sh [PYTHON_VERSION]...
# Installs the wheels of dist/ for each Python and runs the demo, in a Debian 11 that has no compiler. That is a root
# file system from debootstrap, which is kept in the user's cache. Entering it needs root.
set -euo pipefail

# shellcheck source=scripts/conda_environment.sh
source "$(dirname "$0")/conda_environment.sh"
# shellcheck source=scripts/scratch.sh
source "$(dirname "$0")/scratch.sh"

(($#)) || set -- 3.11 3.12 3.15
readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/fusee
readonly system=$cache/debian-11
as_root=()
((EUID == 0)) || as_root=(sudo)

mkdir -p "$cache"
if [[ ! -f $system/etc/debian_version || -d $system/debootstrap ]]; then
  "${as_root[@]}" debootstrap --variant=minbase bullseye "$system" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
fi

# usage: in_old_system COMMAND... It sees no more of this machine than the cache, with Python and torch, and $scratch.
in_old_system() {
  # shellcheck disable=SC2016 # The inner shell expands them.
  "${as_root[@]}" unshare --mount bash -ec '
    for folder in /proc /dev /sys "$2" "$3"; do
      mkdir -p "$1$folder"
      mount --rbind "$folder" "$1$folder"
    done
    exec chroot --userspec="$4" "$1" env -i --chdir="$3" HOME="$3" TMPDIR="$3" USER=tester PATH=/usr/bin:/bin "${@:5}"
  ' - "$system" "$cache" "$scratch" "$(id -u):$(id -g)" "$@"
}

cp -r "$root/dist" "$root/tests/install/use_wheel.py" .
! in_old_system sh -c 'command -v cc || command -v c++ || command -v ld' || fail "$system has a compiler"
for version; do
  echo "== Python $version, on $(in_old_system getconf GNU_LIBC_VERSION)"
  "$(conda_python "$version")" "$root/scripts/environment.py" "venv-$version" --only-torch
  bin=$scratch/venv-$version/bin
  in_old_system "$bin/pip" install --disable-pip-version-check --no-index --find-links dist fusee
  in_old_system "$bin/python" use_wheel.py
  in_old_system "$bin/python" -m fusee._tools.demo "demo-$version"
done
