#!/usr/bin/env bash
# usage: scripts/packages.sh [test] [sanitize] [lint] [wheel] [docs]
# Installs the Debian or Ubuntu packages that the build and the named groups need, if any is missing.
set -euo pipefail

readonly oldest_llvm=19
readonly python=${PYTHON:-python3}
missing=()

need_packages() {
  local package
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] || missing+=("$package")
  done
}

# usage: need_command COMMAND [PACKAGE]. A command will do wherever it came from.
need_command() {
  command -v "$1" >/dev/null || missing+=("${2:-$1}")
}

need_python() {
  if ! command -v "$python" >/dev/null; then
    missing+=(python3 python3-venv python3-dev)
    return
  fi
  local parts
  parts=$("$python" - <<'PYTHON'
import importlib.util, os, sys, sysconfig
name = "python%d.%d" % sys.version_info[:2]
if sys.version_info < (3, 11):
    sys.exit("Fusee needs Python 3.11 or newer, not %s. Choose one with: make PYTHON=..." % name)
if not importlib.util.find_spec("ensurepip"):
    print(name + "-venv", end=" ")
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    print(name + "-dev", end=" ")
PYTHON
  )
  local packages
  read -ra packages <<<"$parts"
  missing+=("${packages[@]}")
}

# Prints the lowest usable version among the names or paths on stdin that hold llvm-VERSION, or nothing.
usable_llvm() {
  sed -nE 's/.*llvm-([0-9]+).*/\1/p' | sort -n | awk -v oldest=$oldest_llvm '$1 >= oldest && !found++'
}

need_llvm() {
  [[ -z ${LLVM_DIR:-} ]] || return 0
  local version
  version=$(printf '%s\n' /usr/lib/llvm-*/lib/cmake/llvm/LLVMConfig.cmake | usable_llvm)
  if [[ -z $version ]]; then
    version=$(apt-cache pkgnames llvm- | sed -nE '/^llvm-[0-9]+-dev$/p' | usable_llvm)
    missing+=("llvm-${version:-$oldest_llvm}-dev")
  fi
  need_packages "libclc-${version:-$oldest_llvm}"
}

# scripts/tidy.py takes the first of the same two.
need_clang_tidy() {
  command -v clang-tidy-22 >/dev/null && return
  if [[ -n $(apt-cache pkgnames clang-tidy-22) ]]; then
    missing+=(clang-tidy-22)
  else
    need_command clang-tidy-19
  fi
}

find_missing() {
  missing=()
  need_command "${CXX:-g++}" g++
  need_command cmake
  need_command ninja ninja-build
  need_command ccache
  need_command valgrind
  need_python
  need_llvm
  need_packages zlib1g-dev libzstd-dev libfmt-dev libcli11-dev nlohmann-json3-dev libsqlite3-dev libxxhash-dev
  need_packages libprotozero-dev libzip-dev
  local group
  for group; do
    case $group in
      test)
        need_command git
        need_packages libgtest-dev libgmock-dev
        if [[ $(uname -m) == x86_64 ]]; then
          need_command qemu-aarch64 qemu-user
          need_command aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
        fi
        ;;
      sanitize)
        need_command clang++-19 clang-19
        need_packages libclang-rt-19-dev
        ;;
      lint)
        need_command clang-format-19
        need_clang_tidy
        need_command shellcheck
        ;;
      wheel)
        need_packages "libclc-$oldest_llvm" debootstrap debian-archive-keyring
        ;;
      docs)
        need_command sollya
        ;;
      *)
        echo "unknown group '$group': the groups are test, sanitize, lint, wheel and docs" >&2
        exit 2
        ;;
    esac
  done
}

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. docs/development/building.md lists the packages to install by hand."
  exit 0
fi

find_missing "$@"
((${#missing[@]})) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Fusee needs system packages that are missing. Run as root: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

# Which LLVM is on offer is known only after an update. An unrelated source that fails to update is no reason to stop.
echo "Some system packages are missing. Running: ${as_root[*]:+sudo }apt-get update"
"${as_root[@]}" apt-get update -qq || true
find_missing "$@"
echo "Installing with apt-get: ${missing[*]}"
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
