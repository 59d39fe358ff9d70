"""A seeded slice of PyTorch's own operator tests."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "conformance"


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=1200, cwd=FOLDER)


@pytest.mark.parametrize("flags", [["gradients"], ["--jit"]], ids=["compile", "jit"])
def test_every_entry_is_native_or_a_listed_exception(flags):
    result = run("op_info.py", "--entries=40", "--samples=2", "--modes", "float32", "bfloat16", "int32", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    if "gradients" in flags:
        assert int(re.search(r"^gradients +\d+ +(\d+)", result.stdout, re.MULTILINE)[1]) > 15
    native, total = map(int, re.search(r"(\d+) of (\d+) float32 entries are native", result.stdout).groups())
    assert native >= 0.75 * total > 20


def test_a_fallback_that_is_not_listed_fails_the_run():
    without_list = "import op_info, op_info_expected; op_info_expected.GROUPS.clear(); exit(op_info.main())"
    result = run("-c", without_list, "^(add|igamma)$", "--samples=1", "--modes", "float32")
    assert result.returncode == 1, result.stdout + result.stderr
    assert re.findall(r"^UNEXPECTED +(.*?):", result.stdout, re.MULTILINE) == ["igamma float32, fallback"]
