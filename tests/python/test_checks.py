"""`fusee trace gaps` and `fusee gate check`, as a user runs them."""

import gzip
import json
import os
from pathlib import Path

import pytest

from backend_checks import fusee, run_python


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_gaps_reads_the_log_of_a_real_compile():
    program = "import torch; torch.compile(lambda x: x + 1, backend='fusee')(torch.ones(3))"
    run_python(program, env={**os.environ, "TORCH_TRACE": "logs"})
    result = fusee("trace", "gaps", "logs")
    assert not result.stderr
    assert "  dynamo\n" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("In gaps: ")
    fusee("trace", "gaps", "logs", "--max-percent", "0", code=1)


def test_gaps_reads_gzip_whole_or_cut_short():
    leaves = [{"ph": "X", "name": f"leaf {i}", "ts": 10 * i, "dur": 9} for i in range(5000)]
    packed = gzip.compress(json.dumps([{"ph": "X", "name": "all", "ts": 0, "dur": 50000}, *leaves]).encode())
    Path("whole.gz").write_bytes(packed)
    Path("half.gz").write_bytes(packed[: len(packed) // 2])
    assert fusee("trace", "gaps", "whole.gz", "--max-percent", "10").stdout.endswith(" 10.0%\n")
    assert "cut short" in fusee("trace", "gaps", "half.gz").stderr


def test_a_gate_is_started_fails_and_is_updated():
    Path("old.csv").write_text("a,count,1000\n")
    Path("new.csv").write_text("a,count,1100\n")
    fusee("gate", "check", "expected.csv", "old.csv", "--update")
    result = fusee("gate", "check", "expected.csv", "new.csv", "next.csv", "--markdown", "summary.md", code=1)
    assert "REGRESSION" in result.stdout
    assert "| REGRESSION | a | count | 1000 | 1100 | +10.00% | 2% |" in Path("summary.md").read_text()
    fusee("gate", "check", "next.csv", "new.csv")
    fusee("gate", "check", "expected.csv", "old.csv", "--base", "new.csv")
    assert "would be overwritten" in fusee("gate", "check", "expected.csv", "new.csv", "new.csv", code=2).stderr
