#!/usr/bin/env bash
# Builds the manylinux_2_28 wheels for this machine's architecture in dist/, with conda-forge's compiler and glibc 2.28.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
# shellcheck source=scripts/conda_environment.sh
source scripts/conda_environment.sh

machine=$(uname -m)
readonly machine platform=linux-${machine/x86_64/64} work=$PWD/build/manylinux
# The abi3 wheel is built with the first, and holds a fusee._capture for each.
readonly abi3_versions=(3.12 3.13 3.14 3.15)
readonly libraries=(llvmdev=19 cli11 nlohmann_json fmt=9 xxhash libsqlite libzip zlib zstd)
tools=$(conda_environment wheel-tools "gxx_$platform=14" "sysroot_$platform=2.28" patchelf "${libraries[@]}")
# conda-forge lacks protozero. These headers suit every platform, so the system's will do.
ln -sfn /usr/include/{protozero,valgrind} "$tools/include"

export CC=$tools/bin/$machine-conda-linux-gnu-gcc CXX=$tools/bin/$machine-conda-linux-gnu-g++
export CMAKE_PREFIX_PATH=$tools LLVM_DIR=$tools/lib/cmake/llvm
export LDFLAGS=-static-libstdc++ # The libstdc++ that manylinux_2_28 promises is too old for C++20.

# usage: python_for VERSION. Prints the path of a Python that has the tools to build and repair a wheel.
python_for() {
  local python
  python=$(conda_python "$1")
  [[ -x $work/venv-$1/bin/pip ]] || "$python" -m venv "$work/venv-$1"
  "$work/venv-$1/bin/pip" install --quiet --disable-pip-version-check nanobind scikit-build-core auditwheel wheel >&2
  echo "$work/venv-$1/bin/python"
}

# usage: build_capture VERSION FOLDER
build_capture() {
  local python
  python=$(python_for "$1")
  cmake -S . -B "build/manylinux-capture-$1" -G Ninja --log-level=WARNING -DFUSEE_PYTHON=ON \
    -DPython_EXECUTABLE="$python" -DFUSEE_EXTENSION_DIR="$2"
  cmake --build "build/manylinux-capture-$1" --target fusee_capture
}

# usage: build_wheel VERSION PYTHON_API [OTHER_VERSIONS...]
build_wheel() {
  local version=$1 api=$2 python stage=$work/stage
  python=$(python_for "$version")
  rm -rf "$stage"
  "$python" -m pip wheel --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir "$stage/built" \
    --config-settings="build-dir=build/manylinux-$version" --config-settings="wheel.py-api=$api" .
  "$python" -m wheel unpack --dest "$stage/unpacked" "$stage"/built/*.whl
  local contents
  contents=$(echo "$stage"/unpacked/*)
  for version in "${@:3}"; do
    build_capture "$version" "$contents/fusee"
  done
  strip "$contents"/fusee/*.so
  "$python" scripts/bundled_licences.py "$tools" "$contents"/*.dist-info/licenses
  "$python" -m wheel pack --dest-dir "$stage" "$contents"
  PATH=$tools/bin:$PATH "$python" -m auditwheel repair --only-plat --plat "manylinux_2_28_$machine" --wheel-dir dist \
    "$stage"/*.whl
}

scripts/wheel_stamp.sh begin
rm -f dist/fusee-*.whl
build_wheel 3.11 ""
build_wheel "${abi3_versions[0]}" "cp${abi3_versions[0]/./}" "${abi3_versions[@]:1}"
scripts/wheel_stamp.sh end
du --human-readable dist/fusee-*.whl
