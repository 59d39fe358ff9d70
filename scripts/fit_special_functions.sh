#!/usr/bin/env bash
# Writes src/codegen/special_coefficients.h again, with Sollya. If the fit fails, the header stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

command -v sollya >/dev/null || scripts/packages.sh docs
header=$(sollya scripts/fit_special_functions.sollya)
printf '%s\n' "$header" >src/codegen/special_coefficients.h
