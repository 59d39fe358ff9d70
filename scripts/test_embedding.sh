#!/usr/bin/env bash
# usage: scripts/test_embedding.sh BUILD
# Installs the CMake build in a new folder, and builds and runs examples/embed and a test of the C API against that.
# On x86-64 it also cross-compiles the runtime, and runs the same compiled file under qemu.
set -euo pipefail

build=$(realpath "$1")
# shellcheck source=scripts/scratch.sh
source "$(dirname "$0")/scratch.sh"

cmake --install "$build" --prefix prefix --strip >/dev/null
cp -r "$root/examples/embed" .
cmake -S embed -B out -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING >/dev/null
cmake --build out
prefix/bin/fusee compile embed/row_sums.fir -o row_sums.fusee --effort none --isa avx512 --isa avx2 --isa baseline --isa neon

export FUSEE_EFFORT=none
for command in "compile_and_run embed/row_sums.fir" "compile_and_run row_sums.fusee" "run_compiled row_sums.fusee"; do
  read -ra words <<<"$command"
  [[ $("out/${words[0]}" "${words[1]}") == "sums: 6 15" ]] || fail "$command gave a wrong result"
done

prefix/bin/fusee compile embed/running_sum.fir -o running_sum.fusee
[[ $(out/run_session running_sum.fusee) == "sum: 3 10 21" ]] || fail "run_session gave a wrong result"
for model in embed/running_sum.fir running_sum.fusee; do
  diff - <(out/branch_session "$model") <<END || fail "branch_session $model gave a wrong result"
x -> sum, with the state past
first: 3
branch: 13
second: 10
state: 10
restored: 13
reset: 10
END
done

runtime=$(find prefix -name 'libfusee_runtime.so.*' -type f)
cc -std=c11 "$root/tests/install/session_api.c" -Iprefix/include "$runtime" -Wl,-rpath,"$scratch/${runtime%/*}" -o out/session_api
out/session_api running_sum.fusee

bytes=$(stat -c %s "$runtime")
echo "libfusee_runtime has $bytes bytes"
((bytes < 2000000)) || fail "the runtime library is over 2 MB"
! grep -iE 'llvm|torch|sqlite|gomp' <<<"$(ldd "$runtime" | cut -d= -f1)" || fail "the runtime library needs these"

[[ $(uname -m) == x86_64 ]] || exit 0
cross=$root/build/runtime-aarch64
cmake -S "$root" -B "$cross" -G Ninja --log-level=WARNING -DFUSEE_RUNTIME_ONLY=ON -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -Dfmt_DIR="$(sed -n 's/^fmt_DIR:PATH=//p' "$build/CMakeCache.txt")" >/dev/null
cmake --build "$cross"
cmake --install "$cross" --prefix arm >/dev/null
aarch64-linux-gnu-gcc embed/run_compiled.c -Iarm/include -Larm/lib -lfusee_runtime -o out/run_on_arm
[[ $(qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=arm/lib out/run_on_arm row_sums.fusee) == "sums: 6 15" ]] ||
  fail "the compiled file gave a wrong result under qemu"
