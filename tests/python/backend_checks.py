"""Comparisons with eager, for the tests of the back end."""

import contextlib
import shutil
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

FUSEE = shutil.which("fusee", path=Path(sys.executable).parent)


def fused(function, *, dynamic=None, **options):
    """Compiled as one graph, and by default with no fallback."""
    options = {"fallback": "error", **options}
    return torch.compile(function, backend="fusee", fullgraph=True, dynamic=dynamic, options=options)


@contextlib.contextmanager
def fusee_warnings():
    """Yields a list that afterwards holds the text of Fusee's warnings."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(warning.message) for warning in caught if str(warning.message).startswith("Fusee")]


def _strided(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]


def _layouts(tree):
    """Each tensor's strides where they matter, and the first tensor whose memory it shares."""
    tensors = _strided(tree)
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    return [
        ([stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1], storages.index(storage))
        for t, storage in zip(tensors, storages, strict=True)
    ]


def assert_like_eager(function, make_inputs, *, compiled=None, falls_back=(), **options):
    """Compares results and inputs afterwards: values, dtypes, strides and sharing. Checks the warnings too."""
    compiled = compiled or fused(function, **{"fallback": "allow" if falls_back else "error", **options})

    def run(callee):
        torch.manual_seed(1)
        inputs = make_inputs()
        return inputs, callee(*inputs)

    with fusee_warnings() as messages:
        actual = run(compiled)
    expected = run(function)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert _layouts(actual) == _layouts(expected)
    assert len(messages) == bool(falls_back), messages
    for op in falls_back:
        assert op in messages[0]


def run_python(source, **keywords):
    """Runs a program in a fresh process, and returns what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **keywords)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fusee(*arguments, code=0):
    """Runs the command, and checks its exit code."""
    result = subprocess.run([FUSEE, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == code, result.stderr
    return result


@torch.library.custom_op("fusee_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    """An op that Fusee can never have an entry for."""
    return x * 2


twice.register_fake(torch.empty_like)
twice.register_autograd(lambda _, gradient: twice(gradient))
