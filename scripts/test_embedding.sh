#!/usr/bin/env bash
# usage: scripts/test_embedding.sh BUILD
# Installs the CMake build in a new folder, and builds and runs examples/embed against that.
set -euo pipefail

build=$(realpath "$1")
# shellcheck source=scripts/scratch.sh
source "$(dirname "$0")/scratch.sh"

cmake --install "$build" --prefix prefix --strip >/dev/null
cp -r "$root/examples/embed" .
cmake -S embed -B out -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING >/dev/null
cmake --build out
prefix/bin/fusee compile embed/row_sums.fir -o row_sums.fusee --effort none

export FUSEE_EFFORT=none
for command in "compile_and_run embed/row_sums.fir" "compile_and_run row_sums.fusee" "run_compiled row_sums.fusee"; do
  read -ra words <<<"$command"
  [[ $("out/${words[0]}" "${words[1]}") == "sums: 6 15" ]] || fail "$command gave a wrong result"
done

runtime=$(find prefix -name 'libfusee_runtime.so.*' -type f)
bytes=$(stat -c %s "$runtime")
echo "libfusee_runtime has $bytes bytes"
((bytes < 2000000)) || fail "the runtime library is over 2 MB"
! grep -iE 'llvm|torch|sqlite|gomp' <<<"$(ldd "$runtime" | cut -d= -f1)" || fail "the runtime library needs these"
