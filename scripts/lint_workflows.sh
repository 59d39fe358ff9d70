#!/usr/bin/env bash
# Checks the GitHub Actions workflows with actionlint, which Debian lacks. One on PATH will do, or else conda-forge's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/conda_environment.sh
source scripts/conda_environment.sh

if ! command -v actionlint >/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "The workflows are not checked: that needs actionlint, or micromamba to install it."
    exit 0
  fi
  PATH=$(conda_environment actionlint actionlint)/bin:$PATH
fi
actionlint .github/workflows/*.yml
