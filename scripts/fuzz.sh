#!/usr/bin/env bash
# usage: scripts/fuzz.sh BUILD SECONDS TARGET...
# Runs each fuzzer of BUILD in turn. What a run finds stays in BUILD/corpus for the next, and a fault in BUILD/faults.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly build=$1 seconds=$2
shift 2

"$build/tests/fuzz/write_seeds" "$build/corpus"
.venv/bin/python tests/fuzz/write_seeds.py "$build/corpus" "$@"

# Under ASan, a loop takes about a minute to reach the importer's limit on nodes, so a hang is longer than that.
status=0
for target; do
  mkdir -p "$build/corpus/$target" "$build/faults"
  log=$build/$target.log
  if "$build/tests/fuzz/fuzz_$target" "$build/corpus/$target" -max_total_time="$seconds" -timeout=180 \
    -rss_limit_mb=4096 -malloc_limit_mb=2048 -artifact_prefix="$build/faults/$target-" 2>"$log"; then
    echo "$target: no fault in $seconds s: $(grep DONE "$log")"
  else
    grep -v '^#' "$log" | tail -n 60
    echo "$target: a fault; $log has the whole log"
    status=1
  fi
done
exit $status
