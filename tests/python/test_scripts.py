"""The scripts that write or reuse files in a checkout. Each test has a mock checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SCRIPTS, "scripts")


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def succeeds(script, *arguments):
    return subprocess.run([f"scripts/{script}", *arguments]).returncode == 0


@pytest.mark.parametrize(("status", "expected"), [(0, "new\n"), (1, "old\n")])
def test_only_a_fit_that_succeeds_writes_the_coefficients(status, expected, monkeypatch):
    header = write("src/codegen/special_coefficients.h", "old\n")
    write("bin/sollya", f"#!/bin/sh\necho new\nexit {status}\n").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=os.pathsep)
    assert succeeds("fit_special_functions.sh") == (status == 0)
    assert header.read_text() == expected


@pytest.mark.parametrize(
    ("change", "is_current"),
    [
        (lambda: None, True),
        (lambda: [write(name) for name in ("README.md", "python/_native.so", "python/__pycache__/a.pyc")], True),
        (lambda: write("src/a.cpp", "edited"), False),
        (lambda: write("python/new.py"), False),
        (lambda: os.remove("python/a.py"), False),
        (lambda: os.remove("dist/fusee-2.whl"), False),
        (lambda: succeeds("wheel_stamp.sh", "begin"), False),
    ],
    ids=["nothing", "no_source", "edited", "added", "removed", "lone_wheel", "failed_build"],
)
def test_wheels_are_reused_only_after_a_whole_build_of_the_same_sources(change, is_current):
    for name in ("CMakeLists.txt", "LICENSE", "pyproject.toml", "cmake/a", "include/a.h", "python/a.py", "src/a.cpp"):
        write(name)
    assert not succeeds("wheel_stamp.sh", "check")
    assert succeeds("wheel_stamp.sh", "begin")
    write("dist/fusee-1.whl")
    write("dist/fusee-2.whl")
    assert succeeds("wheel_stamp.sh", "end")
    change()
    assert succeeds("wheel_stamp.sh", "check") == is_current
