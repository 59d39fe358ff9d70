"""A seeded slice of PyTorch's own operator tests."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("flags", [["gradients"], ["--jit"]], ids=["compile", "jit"])
def test_no_result_is_wrong_and_most_entries_are_native(flags):
    script = Path(__file__).parent.parent / "conformance/op_info.py"
    command = [sys.executable, script, "--entries=40", "--samples=2", "--modes", "float32", "bfloat16", "int32", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    if "gradients" in flags:
        assert int(re.search(r"^gradients +\d+ +(\d+)", result.stdout, re.MULTILINE)[1]) > 15
    native, total = map(int, re.search(r"(\d+) of (\d+) float32 entries are native", result.stdout).groups())
    assert native >= 0.75 * total > 20
