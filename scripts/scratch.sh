# shellcheck shell=bash
# Sourced by the tests of an installation: sets $root, and enters $scratch, a new folder that is removed on exit.

# shellcheck disable=SC2034 # The tests read it.
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

fail() {
  echo "$1" >&2
  exit 1
}
