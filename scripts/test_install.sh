#!/usr/bin/env bash
# Builds a wheel of the last commit from its git URL, as `pip install` of that URL does. Installs it in a new
# environment, and uses it.
set -euo pipefail

# shellcheck source=scripts/scratch.sh
source "$(dirname "$0")/scratch.sh"

venv=$scratch/venv
"$root/.venv/bin/python" "$root/scripts/environment.py" "$venv" --only-torch
"$venv/bin/python" -m pip wheel --quiet --disable-pip-version-check --no-deps "git+file://$root"
# The environment that lends torch may hold a Fusee too, which pip would take for this one.
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall fusee-*.whl
env PATH= "$venv/bin/python" -I "$root/tests/install/compile_once.py"
env PATH= "$venv/bin/fusee" --version
# The command is a script here, and must still be able to start itself.
"$venv/bin/fusee" gate run matmul_chain --output gate.csv
printf "fir 1\nx = parameter f32[4]\ny = exp x\noutput y\n" >graph.fir
"$venv/bin/fusee" bench run graph.fir --engine fusee --repeat 2

exported=$(nm --dynamic --defined-only "$venv"/lib/python*/site-packages/fusee/*.so)
! grep -E ' (_ZN?K?4llvm|LLVM)' <<<"$exported" || fail "the extension exports these symbols of LLVM"
