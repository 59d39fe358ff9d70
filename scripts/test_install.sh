#!/usr/bin/env bash
# usage: scripts/test_install.sh WHEEL
# Installs the wheel, and then the last commit by its git URL, each in a new environment, and uses them.
set -euo pipefail

wheel=$(realpath "$1")
# shellcheck source=scripts/scratch.sh
source "$(dirname "$0")/scratch.sh"

# usage: install_and_use NAME REQUIREMENT
install_and_use() {
  local venv=$scratch/$1
  echo "pip install $2"
  "$root/.venv/bin/python" "$root/scripts/environment.py" "$venv" --only-torch
  # The environment that lends torch may hold a Fusee too, which pip would take for this one.
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall "$2"
  env PATH= "$venv/bin/python" -I "$root/tests/install/compile_once.py"
  env PATH= "$venv/bin/fusee" --version

  local exported
  exported=$(nm --dynamic --defined-only "$venv"/lib/python*/site-packages/fusee/*.so)
  ! grep -E ' (_ZN?K?4llvm|LLVM)' <<<"$exported" || fail "the extension exports these symbols of LLVM"
}

install_and_use from-wheel "$wheel"
install_and_use from-git "git+file://$root"
