"""`fusee trace` and `fusee gate`, as a user runs them."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from backend_checks import fusee, run_python

GRAPH = "fir 1\nsymbol n = 4\nx = parameter f32[n, 8]\ny = tanh x\noutput y\n"

needs_callgrind = pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")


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


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# counter: perf\n", "name,metric,value,margin\n"])
def test_a_file_of_counts_without_a_row_is_named(text):
    Path("empty.csv").write_text(text)
    Path("results.csv").write_text("a,count,1000\n")
    Path("expected.csv").write_text("a,count,1000,0.02\n")
    for arguments in (
        ["empty.csv", "results.csv"],
        ["empty.csv", "results.csv", "next.csv"],
        ["expected.csv", "results.csv", "--base", "empty.csv"],
        ["expected.csv", "empty.csv", "--update"],
    ):
        assert "empty.csv has no row" in fusee("gate", "check", *arguments, code=2).stderr


def test_a_command_writes_a_trace_even_if_it_fails():
    Path("g.fir").write_text(GRAPH)
    fusee("run", "g.fir", "--trace", "t.json")
    assert "  map_0\n" in fusee("trace", "gaps", "t.json").stdout
    Path("g.fir").write_text(GRAPH.replace("tanh", "wrong"))
    fusee("run", "g.fir", "--trace", "t.json", code=2)
    assert "  parse\n" in fusee("trace", "gaps", "t.json").stdout
    assert "would be overwritten" in fusee("run", "g.fir", "--trace", "./g.fir", code=2).stderr


def rows_of(text):
    return {line.split(",")[0]: int(line.split(",")[2]) for line in text.splitlines() if not line.startswith("#")}


@needs_callgrind
def test_gate_run_counts_a_users_model_the_same_way_twice(monkeypatch):
    Path("my model.fir").write_text(GRAPH)
    arguments = ["gate", "run", "mine=my model.fir", "--shape", "x=9x8", "--freeze", "off", "--counter", "callgrind"]
    first = fusee(*arguments)
    assert first.stdout.startswith("# counter: callgrind\n# toolchain: ")
    assert "n = 9 (from x)" in first.stderr
    counts = rows_of(first.stdout)
    assert 0.9 * counts["mine"] < sum(counts.values()) - counts["mine"] <= counts["mine"]
    assert counts["mine/llvm"] > 1e6

    monkeypatch.setenv("FUSEE_DUMP", "dump")
    failed = fusee(*arguments[:3], "lost=none.fir", *arguments[3:], "-o", "r.csv", code=2)
    assert "there is no count for lost" in failed.stderr
    assert rows_of(Path("r.csv").read_text())["mine"] == pytest.approx(counts["mine"], rel=0.002)
    assert not Path("dump").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nothing"], "give one of inlining, "),
        (["a=x.fir", "a=y.fir"], "the name a is given twice"),
        (["a/b=x.fir"], "has a '/'"),
        (["inlining", "--backend", "inductor"], "--backend needs"),
        (["inlining", "-o", "none/r.csv"], "cannot write none/r.csv"),
        (["a=none.py:build"], "cannot read none.py"),
    ],
)
def test_gate_run_names_a_mistake(arguments, cause):
    assert cause in fusee("gate", "run", *arguments, code=2).stderr


def test_chains_100000_deep_compile():
    fusee("gate", "suite", "deep", "--scale", "100")
    assert "compile" in fusee("run", "deep/pointwise_chain.fir", "--effort", "none").stdout
    assert "compile" in fusee("run", "deep/deep_calls.fir", "--effort", "none").stdout
