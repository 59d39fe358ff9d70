# Every target does the set-up that it needs. docs/development/building.md has the details.

# The interpreter that .venv is made from.
PYTHON ?= python3
export PYTHON
# The release for `make test-torch`.
TORCH ?= 2.11
# The random graphs of `make sweep`.
SEEDS ?= 0-9999
# What pytest is given, such as "tests/python -k matmul".
PYTEST_ARGS ?=
# More for `fusee gate check`, such as "--update" or "--base parent.csv".
GATE_ARGS ?=
# The commit that `make replay` compares with, and more for it, such as "--only bert".
BASE ?= HEAD
REPLAY_ARGS ?=
# What `make conformance` is given, such as "--modes float32".
OP_ARGS ?=
# The parsers that `make fuzz` runs, and the time for each.
FUZZ_TARGETS ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
FUZZ_SECONDS ?= 60
# The Python of the machine that `make gpu-bundle` packs for.
GPU_PYTHON ?= 3.12
# What `make docs` is given, such as "--quick docs/reference/torch-compile.md".
DOCS_ARGS ?=

bin := .venv/bin
recipes := transformers_pipeline generate_with_jit transformers_trainer sentence_embeddings timm_classifier \
  diffusers_pipeline lightning_training threaded_server detect_voice
cpp_files = $(shell find src include tests benchmarks -name '*.h' -o -name '*.cpp' | sort)
configure = cmake -S . -G Ninja --log-level=WARNING $(if $(LLVM_DIR),-DLLVM_DIR="$(LLVM_DIR)")
configure_dev = $(configure) -B build/dev -DFUSEE_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(bin)/python"
configure_sanitized = $(configure) -DCMAKE_CXX_COMPILER=clang++-19 -DFUSEE_TESTS=ON
ctest = ctest --output-on-failure --no-tests=error --parallel $(shell nproc)
# Of the pages, only the README runs on the wheels.
docs_wheels = $(if $(filter %README.md,$(or $(filter %.md,$(DOCS_ARGS)),README.md)),current-wheels)
pytest = pytest --numprocesses logical --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)
# The files in tests/python that use PyTorch only through its public interface, if at all.
without_torch_internals := bench cache checks commands emulated_gpu file* inference_session linking load_inputs models onnx* \
  output_files page scripts tuning

.NOTPARALLEL:
.PHONY: build demo test test-torch test-install sanitize tsan fuzz sweep conformance-onnx gate examples lint format wheel
.PHONY: docs test-wheels current-wheels setup-examples setup-benchmarks
.PHONY: gpu-bundle gate-files gate-jit replay conformance conformance-memory clean help setup setup-test setup-lint configure-tests build-tests build-asan build-tsan

build: setup ## Install what is missing, and build .venv/bin/fusee and the Python package
	@$(configure_dev)
	@cmake --build build/dev --target fusee_native fusee_cli fusee_shared fusee_runtime_shared
	@ln -sfr build/dev/src/cli/fusee $(bin)/fusee
	@$(bin)/python -m compileall -q python/fusee

demo: build ## Compile a small transformer, compare it with eager PyTorch, and tour its timings
	@$(bin)/python -m fusee._tools.demo build/demo

test: build-tests ## Run the C++ and Python tests
	$(ctest) --test-dir build/dev
	$(bin)/python -m $(pytest)

test-torch: build ## Run the tests that touch torch's internals on another release of it: make test-torch TORCH=2.11
	@$(bin)/python scripts/environment.py build/torch-$(TORCH) --torch $(TORCH) --group test
	@ln -sfr build/dev/src/cli/fusee build/torch-$(TORCH)/bin/fusee
	build/torch-$(TORCH)/bin/python -m $(pytest) $(addprefix --ignore-glob=*/test_,$(without_torch_internals:=.py))

test-install: setup-test build ## Check that pip and CMake install a working Fusee
	scripts/test_embedding.sh build/dev
	scripts/test_install.sh

# LLVM's headers poison memory that its libraries, built without ASan, never unpoison.
sanitize: export ASAN_OPTIONS ?= allow_user_poisoning=0
sanitize fuzz: export UBSAN_OPTIONS ?= print_stacktrace=1
sanitize: build-asan ## Run the C++ tests under ASan and UBSan
	$(ctest) --test-dir build/asan

# TSan cannot start threads in a forked child.
tsan: export GTEST_FILTER = -*ForkedChild
tsan: build-tsan ## Run the tests of the runtime and of loaded models under TSan
	$(ctest) --test-dir build/tsan --tests-regex '^test_(runtime|api)$$'

fuzz: setup-test build ## Run libFuzzer on the parsers: make fuzz FUZZ_SECONDS=600 FUZZ_TARGETS="onnx fir"
	@scripts/packages.sh sanitize
	@$(configure_sanitized) -B build/fuzz -DFUSEE_SANITIZE=address,undefined,fuzzer-no-link
	@cmake --build build/fuzz --target write_seeds $(FUZZ_TARGETS:%=fuzz_%)
	scripts/fuzz.sh build/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

sweep: build-tests ## Run many random graphs and programs, and the ULP tests on every float32
	FUSEE_TEST_SEEDS=$(SEEDS) $(ctest) --test-dir build/dev --tests-regex '^test_(compiler|cuda)'
	FUSEE_TEST_EXHAUSTIVE=1 $(ctest) --test-dir build/dev --tests-regex '^test_codegen'
	$(bin)/python tests/python/stateful_programs.py 0-4999
	$(bin)/python tests/python/random_exports.py 0-999

replay: configure-tests build ## Compare the generated plans and kernels with those of a commit: make replay BASE=main
	@cmake --build build/dev --target write_graphs
	$(bin)/python tests/replay/replay.py $(BASE) $(REPLAY_ARGS)

conformance: setup-test build ## Run PyTorch's operator tests, and count the outcomes: make conformance OP_ARGS="--samples 3"
	$(bin)/python tests/conformance/op_info.py $(OP_ARGS)

conformance-memory: setup-test build ## Compare the memory of PyTorch's operators with eager's, at large sizes
	$(bin)/python tests/conformance/op_memory.py $(OP_ARGS)

conformance-onnx: setup-test build ## Run the node tests of the onnx package, and count the outcomes
	$(bin)/python tests/conformance/onnx_nodes.py

gate: gate-files gate-jit ## Count the instructions of the compile-time benchmarks, and judge them: make gate GATE_ARGS=--update

gate-files: build
	$(bin)/fusee gate run --counter callgrind --output build/gate.csv
	$(bin)/fusee gate check benchmarks/gate.csv build/gate.csv --markdown build/gate.md $(GATE_ARGS)

gate-jit: build
	$(bin)/fusee gate run --counter callgrind --backend fusee-jit --output build/gate_jit.csv \
	  jit_inlining=benchmarks/inlining.py:build
	$(bin)/fusee gate check benchmarks/gate_jit.csv build/gate_jit.csv --markdown build/gate_jit.md $(GATE_ARGS)

examples: setup-test setup-examples build ## Run the recipes and the other examples, on pretrained models from Hugging Face
	set -e; for name in $(recipes); do echo "== $$name"; $(bin)/python examples/$$name.py; done
	$(bin)/python examples/generate_pt2.py build/smollm2.pt2

docs: setup-test setup-examples build-tests $(docs_wheels) ## Run each command and code block of the README and docs
	@scripts/packages.sh docs
	$(bin)/python tests/docs/run_blocks.py $(DOCS_ARGS)

lint: setup-lint configure-tests ## Run clang-format, ruff, mypy, ShellCheck, actionlint and clang-tidy
	@clang-format-19 --dry-run --Werror $(cpp_files)
	$(bin)/ruff format --check
	$(bin)/ruff check
	$(bin)/mypy
	shellcheck .ci/run scripts/*.sh scripts/with_emulated_gpu tests/gpu/run tests/docs/bin/*
	@scripts/lint_workflows.sh
	@$(bin)/python scripts/tidy.py build/dev $(filter %.cpp,$(cpp_files))

format: setup-lint ## Format the C++ and Python code
	@clang-format-19 -i $(cpp_files)
	$(bin)/ruff check --quiet --select I --fix
	$(bin)/ruff format

wheel: ## Build the manylinux wheels in dist/: one for Python 3.11, and one for 3.12 and newer
	@scripts/packages.sh wheel
	scripts/wheels.sh

test-wheels: current-wheels ## Install those wheels in a Debian 11 with no compiler, and run the demo on three Pythons
	@scripts/packages.sh wheel
	scripts/test_wheels.sh

gpu-bundle: build-tests ## Pack dist/fusee-gpu.tar.xz, which checks and times the CUDA back end on a machine with a GPU
	scripts/gpu_bundle.sh $(GPU_PYTHON)

clean: ## Remove what was built; .venv and the cached torch stay
	rm -rf build dist python/fusee/*.so $(bin)/fusee .mypy_cache .pytest_cache .ruff_cache

help: ## Show this list
	@sed -nE 's/^([a-z-]+):.* ## /\1\t/p' Makefile | expand -t 18

setup:
	@scripts/packages.sh
	@$(PYTHON) scripts/environment.py .venv

current-wheels:
	@scripts/wheel_stamp.sh check || $(MAKE) wheel

setup-examples: setup-test
	@$(PYTHON) scripts/environment.py .venv --group examples

setup-benchmarks: setup-examples build-tests ## Install the other engines and packages that the scripts in benchmarks/ need
	@$(PYTHON) scripts/environment.py .venv --group benchmarks

setup-test setup-lint: setup-%:
	@scripts/packages.sh $*
	@$(PYTHON) scripts/environment.py .venv --group $*

# Once on, the tests stay on in build/dev, and `make build` passes them over.
configure-tests: setup-test
	@$(configure_dev) -DFUSEE_TESTS=ON

build-tests: configure-tests build
	@cmake --build build/dev

build-asan:
	@scripts/packages.sh test sanitize
	@$(configure_sanitized) -B build/asan -DFUSEE_SANITIZE=address,undefined
	@cmake --build build/asan

build-tsan:
	@scripts/packages.sh test sanitize
	@$(configure_sanitized) -B build/tsan -DFUSEE_SANITIZE=thread
	@cmake --build build/tsan --target test_runtime test_api
