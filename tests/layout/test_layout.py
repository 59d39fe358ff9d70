"""Checks every #include in src/ against the layers that docs/development/architecture.md describes."""

import re
from pathlib import Path

import pytest

SRC = Path(__file__).resolve().parents[2] / "src"

# A folder may also use whatever the folders that it uses may use.
MAY_USE = {
    "support": [],
    "shape": ["support"],
    "plan": ["shape"],
    "runtime": ["plan"],
    "graph": ["shape"],
    "ops": ["graph"],
    "import/aten": ["ops"],
    "import/source": ["ops"],
    "import/onnx": ["import/source"],
    "import/pt2": ["import/source", "import/aten"],
    "passes": ["ops"],
    "schedule": ["graph", "plan"],
    "codegen": ["schedule"],
    "tune": ["schedule", "runtime"],
    "cpu": ["passes", "codegen", "tune"],
    "cuda": ["passes", "codegen", "tune"],
    "compiler": ["import/aten", "cpu", "cuda"],
    "api/runtime": ["runtime"],
    "api/compiler": ["api/runtime", "compiler", "import/onnx", "import/pt2"],
    "api/c": ["api/compiler"],
    "tools/report": ["compiler"],
    "tools/trace": ["tools/report"],
    "tools/gate": ["tools/report"],
    "tools/bench": ["tools/report"],
    "cli": ["api/compiler", "tools/bench", "tools/trace", "tools/gate"],
    "python": ["cli"],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)


def folder_of(name):
    return next((folder for folder in MAY_USE if name.startswith(folder + "/")), None)


def usable_from(folder):
    return {folder}.union(*map(usable_from, MAY_USE[folder]))


def faults(sources):
    """Takes the text of each file by its path under src/."""
    includes = {name: INCLUDE.findall(text) for name, text in sources.items()}

    def reaches_llvm(name):
        seen, waiting = {name}, [name]
        while waiting:
            headers = {header for _, header in includes.get(waiting.pop(), [])} - seen
            seen |= headers
            waiting += headers
        return any(header.startswith(("llvm/", "llvm-c/")) for header in seen)

    for name in sources:
        folder = folder_of(name)
        if folder is None:
            yield f"{name} is in a folder that the table lacks"
            continue
        for bracket, header in includes[name]:
            if header in sources:
                if folder_of(header) not in usable_from(folder):
                    yield f"{name} may not include {header}"
            elif bracket == '"':
                yield f"{name} includes {header}, which is not the path of a file under src/"
        if folder != "codegen" and reaches_llvm(name):
            yield f"{name} includes LLVM, itself or through a header"


@pytest.fixture(scope="module")
def sources():
    files = [file for file in SRC.rglob("*") if file.suffix in (".h", ".cpp", ".inc", ".def")]
    return {file.relative_to(SRC).as_posix(): file.read_text() for file in files}


def test_includes_follow_the_table(sources):
    assert list(faults(sources)) == []
    assert {folder_of(name) for name in sources} == set(MAY_USE)


def test_the_portable_folders_know_nothing_of_the_cpu(sources):
    portable = [name for name in MAY_USE if name.startswith(("graph", "ops", "passes", "import", "schedule", "tune"))]
    assert [folder for folder in [*portable, "codegen"] if {"cpu", "cuda"} & usable_from(folder)] == []
    assert {folder_of(name) for name, text in sources.items() if "panel_width" in text} == {"cpu"}


@pytest.mark.parametrize("family", ["Attention", "Chain", "Depthwise", "Loop", "Scatter", "Sort", "Winograd"])
def test_a_kernel_family_is_named_only_beside_its_own_files(sources, family):
    folders = {name.rpartition("/")[0] for name, text in sources.items() if f"{family}Kernel" in text}
    assert folders - {"cuda/families"} == {"cpu/families"}


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("runtime/a.cpp", '#include "graph/op.h"', "may not include graph/op.h"),
        ("runtime/a.cpp", "# include <graph/op.h>", "may not include graph/op.h"),
        ("runtime/a.cpp", '#include "../graph/op.h"', "not the path of a file"),
        ("tune/a.cpp", '#include "cpu/layout.h"', "may not include cpu/layout.h"),
        ("graph/a.cpp", "#include <llvm/IR/Value.h>", "includes LLVM"),
        ("compiler/a.cpp", '#include "codegen/emitter.h"', "includes LLVM"),
        ("elsewhere/a.cpp", "", "the table lacks"),
    ],
)
def test_a_breach_is_found(name, text, fault):
    sources = {
        "graph/op.h": "",
        "cpu/layout.h": "",
        "codegen/emitter.h": '#include "graph/op.h"\n#include <llvm/IR/Value.h>',
        name: text,
    }
    (found,) = faults(sources)
    assert found.startswith(name)
    assert fault in found
