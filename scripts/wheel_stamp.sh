#!/usr/bin/env bash
# usage: wheel_stamp.sh begin|end|check
# Records what the wheels of dist/ were made from. A build runs `begin` first and `end` last. `check` succeeds only if
# a build has ended, and neither its sources nor its wheels have changed since it began.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

readonly stamp=dist/wheels.sha256

# The README is left out, though a wheel holds it, so that its blocks can be edited and run without a new build.
sources() {
  find CMakeLists.txt LICENSE pyproject.toml cmake include python src \
    scripts/{wheels.sh,conda_environment.sh,bundled_licences.py} \
    -type f ! -name '*.so' ! -path '*/__pycache__/*' -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
}

wheels() {
  local wheel
  for wheel in dist/fusee-*.whl; do sha256sum "$wheel"; done
  echo complete
}

case ${1:-} in
  begin) mkdir -p dist && sources >$stamp ;;
  end) wheels >>$stamp ;;
  check) cmp --quiet $stamp <(sources && wheels) ;;
  *)
    echo "usage: $0 begin|end|check" >&2
    exit 2
    ;;
esac
