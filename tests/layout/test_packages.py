"""Checks which packages of python/fusee import which, and that only `_torch` names what is private to PyTorch."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python" / "fusee"

# Each may import those before it. The first stands for the modules at the top. The first two work without torch.
LAYERS = ["", "_onnxruntime", "_torch", "_recording", "_backend", "_jit", "_tools"]

# The names of ATen's ops are not Python's internals, though some start with an underscore.
PRIVATE_NAME = re.compile(r"(?<![\w.])torch(?!\.ops\.)(\.\w+)*\._(?!_)\w+")


def imports_in(tree):
    """The full name of each module, or member of one, that is imported anywhere."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def faults(name, text):
    """Takes a file's path under python/fusee, and its text."""
    layer = name.rpartition("/")[0]
    if layer not in LAYERS:
        yield f"{name} is in a package that the list lacks"
        return
    imports = list(imports_in(ast.parse(text)))
    for imported in imports:
        top, package, *_ = [*imported.split("."), ""]
        is_above = top == "fusee" and package in LAYERS[LAYERS.index(layer) + 1 :]
        is_public = name == "__init__.py" and package in ("_jit", "_onnxruntime")
        if not top:
            yield f"{name} has a relative import"
        elif (is_above and not is_public) or (top == "torch" and layer in LAYERS[:2]):
            yield f"{name} may not import {imported}"
    if layer != "_torch":
        for private in sorted({match[0] for match in PRIVATE_NAME.finditer("\n".join([text, *imports]))}):
            yield f"{name} names {private}, which belongs in _torch"


def test_imports_point_one_way_and_private_names_stand_in_one_place():
    files = {file.relative_to(PACKAGE).as_posix(): file.read_text() for file in PACKAGE.rglob("*.py")}
    assert [fault for name, text in files.items() for fault in faults(name, text)] == []
    assert {name.rpartition("/")[0] for name in files} == set(LAYERS)


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("_backend/a.py", "from fusee._jit import state", "may not import fusee._jit.state"),
        ("_recording/a.py", "def f():\n  from fusee import _backend", "may not import fusee._backend"),
        ("_a.py", "import torch", "may not import torch"),
        ("_jit/a.py", "from . import state", "relative import"),
        ("_other/a.py", "", "the list lacks"),
        ("_jit/a.py", "torch._C.TensorBase", "names torch._C"),
        ("_jit/a.py", "from torch.overrides import _hidden", "names torch.overrides._hidden"),
        ("_tools/a.py", "import_module('torch.utils._pytree')", "names torch.utils._pytree"),
    ],
)
def test_a_breach_is_found(name, text, fault):
    (found,) = faults(name, text)
    assert fault in found


def test_the_oldest_torch_is_the_same_everywhere():
    oldest = ".".join(
        re.search(r"OLDEST_RELEASE = \((\d+), (\d+)\)", (PACKAGE / "_torch/__init__.py").read_text()).groups()
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["torch"] == [f"torch>={oldest}"]
    assert f'OLDEST_TORCH = "{oldest}"' in (ROOT / "scripts/environment.py").read_text()
