#!/usr/bin/env bash
# usage: gpu_bundle.sh PYTHON_VERSION. Packs dist/fusee-gpu.tar.xz, which checks and times the CUDA back end on a machine
# that has a GPU, that Python and torch, but no network. build/dev must have its tests built.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/conda_environment.sh
source scripts/conda_environment.sh
readonly version=$1 work=$PWD/build/gpu-bundle
readonly bundle=$work/fusee-gpu

python=$(command -v "python$version" || true)
"${python:-false}" --version &>/dev/null || python=$(conda_python "$version")
nanobind=$(.venv/bin/python -c 'import nanobind; print(nanobind.__version__)')
[[ -d $work/venv-$version ]] || "$python" -m venv "$work/venv-$version"
python=$work/venv-$version/bin/python
"$python" -m pip install --quiet --disable-pip-version-check "nanobind==$nanobind"

rm -rf "$bundle"
mkdir -p "$bundle/lib" "$bundle/fusee-0.dist-info" dist
# It lies as deep as build/dev, so that ccache has all but the extension's own files.
cmake -S . -B "build/python-$version" -G Ninja --log-level=WARNING -DFUSEE_PYTHON=ON -DPython_EXECUTABLE="$python" \
  -DFUSEE_EXTENSION_DIR="$bundle/fusee"
cmake --build "build/python-$version" --target fusee_native
(cd python && git ls-files fusee | xargs cp --parents --target-directory "$bundle")
cp .venv/lib/*/site-packages/fusee-*.dist-info/{METADATA,entry_points.txt} "$bundle/fusee-0.dist-info"
cp tests/gpu/{run,check.py,timing.py} tests/python/gpu_cases.py tests/conformance/op_info{,_expected}.py \
  build/dev/tests/{test_cuda,emulated_gpu/libemulated_gpu.so} "$bundle"
# PyTorch's operator tests import it.
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$bundle" expecttest
strip "$bundle"/{test_cuda,libemulated_gpu.so,fusee/*.so}
# The C and C++ libraries are the other machine's own, since its torch may need newer ones.
ldd "$bundle"/{test_cuda,fusee/*.so} | awk '$2 == "=>" && $1 !~ /^lib(c|m|stdc[+][+]|gcc_s)[.]/ { print $3 }' | sort -u |
  xargs cp --target-directory "$bundle/lib"

tar --create --directory "$work" fusee-gpu | xz -2 --threads=0 >dist/fusee-gpu.tar.xz
du --human-readable dist/fusee-gpu.tar.xz
