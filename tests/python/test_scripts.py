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
