# shellcheck shell=bash
# Sourced by the scripts that take tools from conda-forge. All checkouts share them, in the user's cache.

# usage: conda_environment NAME PACKAGES... Prints the folder of an environment that holds these packages.
conda_environment() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/fusee/conda/$1
  shift
  if [[ $(cat "$folder/packages.txt" 2>/dev/null) != "$*" ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "This needs micromamba, to install from conda-forge: $*. See https://mamba.readthedocs.io" >&2
      return 1
    fi
    echo "Installing from conda-forge, in $folder: $*" >&2
    rm -rf "$folder"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$folder" "$@" >&2 || return
    echo "$*" >"$folder/packages.txt"
  fi
  echo "$folder"
}

# usage: conda_python VERSION. Prints the path of that Python.
conda_python() {
  local folder
  folder=$(conda_environment "python-$1" "python=$1" pip) && echo "$folder/bin/python"
}
