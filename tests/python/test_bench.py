"""`fusee bench`, as a user runs it. Most experiments are of a .fir file, which starts no Python."""

import collections
import json
import os
import random
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from backend_checks import FUSEE, fusee
from onnx_models import normal, save

GRAPH = """fir 1
symbol n = 4
x = parameter f32[n, 8]
w = parameter f32[8, 8] frozen
p = matmul x, w
y = tanh p
output y
"""

MODELS = """
import dataclasses, os, subprocess, time, torch

@torch._dynamo.register_backend
def wrong(graph, inputs):
    return lambda *arguments: [y + 1 for y in graph(*arguments)]

def linear():
    return torch.nn.Linear(4, 4), torch.ones(2, 4)

@dataclasses.dataclass
class Scores:
    y: torch.Tensor

def hides():
    # Each of these could hide a wrong result: a write to the input, a huge mask and a dataclass.
    return lambda x: Scores(x.mul_(2).masked_fill(x < 0, -1e38)), torch.randn(9)

def keywords():
    return lambda a, unused, b: a - b, {"b": torch.randn(3), "unused": torch.ones(1), "a": torch.randn(3)}

def crashes():
    os.abort()

def hangs():
    subprocess.Popen(["sleep", "600"])
    time.sleep(600)
"""

QUICK = ["--engine=fusee:effort=none", "--repeat=4"]
MATRIX = ["g.fir", *QUICK, "--engine=fusee:effort=none,freeze=off", *(f"--batch-size={n}" for n in range(1, 6))]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    Path("g.fir").write_text(GRAPH)
    Path("m.py").write_text(MODELS)


def run(*arguments, code=0):
    return fusee("bench", "run", *arguments, code=code)


def records(path="output/results.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def counts(*paths):
    """How many good records each experiment has."""
    good = [record for path in paths for record in records(path) if "error" not in record["metrics"]]
    return list(collections.Counter(json.dumps(record["experiment"]) for record in good).values())


def folder_of(process):
    try:
        return os.readlink(process / "cwd")
    except OSError:  # It has ended, or is another user's.
        return None


def strays():
    """The other processes that work in this folder, once those that are ending have had time to."""
    for _ in range(100):
        found = [
            process
            for process in Path("/proc").glob("[0-9]*")
            if process.name != str(os.getpid()) and folder_of(process) == os.getcwd()
        ]
        if not found:
            break
        time.sleep(0.05)
    return found


def test_a_dry_run_needs_nothing_and_touches_nothing():
    flags = "--suite-name dummy --accelerator cuda --dynamo None --dynamo inductor --test eval --test train"
    before = set(Path().rglob("*"))
    lines = run(*flags.split(), "--dry-run", "--no-resume").stdout.splitlines()
    assert lines[:2] == ["Number of selected experiment configs: 4", "Number of selected model configs: 1"]
    assert len(set(lines[2:])) == 4
    assert set(Path().rglob("*")) == before


def test_a_dry_run_gives_reasons_and_commands_that_run():
    name = "-it's $(touch hacked) `a`;\n\x1b b.fir"
    Path(name).write_text(GRAPH)
    lines = run(*QUICK, "--engine=onnxruntime", "--test=inference", "--test=training", "--dry-run", "--", name).stdout
    assert "a model file cannot be trained" in lines
    assert "onnxruntime does not read this kind of file" in lines
    (command,) = [line for line in lines.splitlines() if not line.startswith(("#", "Number"))]
    subprocess.run(["bash", "-c", command], check=True)
    assert [record["model"]["model_name"] for record in records()] == [name]
    assert not Path("hacked").exists()


def test_a_misspelled_engine_is_explained():
    lines = run("m.onnx", *QUICK, "--engine=onxruntime", "--dry-run").stdout
    assert "onxruntime is taken for a back end of torch.compile" in lines


def test_the_suites_are_those_that_python_builds():
    from fusee._tools import suite

    lines = run("--suite-name=standard", "--suite-name=dummy", "--engine=eager", "-x", "^GPT", "--dry-run").stdout
    built = {name for name, value in vars(suite).items() if name.islower() and name[0] != "_" and callable(value)}
    assert set(re.findall(r"\^(\w+)\$", lines)) == built - {"gpt2"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--suite-name=torchbench"], "the suites are dummy and standard"),
        (["g.fir", "--engine=fusee:efort=max"], "effort"),
        (["g.fir", "-k", "("], "no regular expression"),
        (["caf\udce9.fir"], "caf?.fir is not UTF-8"),
        (["g.fir", "-k", "other"], "leave no model"),
        (["g.fir", "--total-partitions=2", "--partition-id=2"], "no partition 2 of 2"),
        (["g.fir", "--tolerance=nan"], "nan is not a number from 0"),
        (["g.fir", "--engine=fusee:threads=1"], "the axis --threads"),
        (["g.fir", "--iterations-per-run=0"], "neither a positive number nor auto"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    assert cause in run(*flags, code=2).stderr
    assert not Path("output").exists()


def test_modules_are_timed_trained_and_verified():
    run(
        "--suite-name=dummy",
        "--dynamo=None",
        "--engine=fusee:freeze",
        "--engine=fusee-jit:freeze",
        "--batch-size=3",
        "--iterations-per-run=2",
    )
    run("--suite-name=dummy", "--engine=fusee", "--test=train", "--repeat=2", "--threads=1")
    eager, frozen, jitted, trained = records()
    assert [record["experiment"]["dynamo"] for record in (eager, frozen, jitted)] == [
        None,
        "fusee:freeze",
        "fusee-jit:freeze",
    ]
    for record in (eager, frozen, jitted, trained):
        metrics = record["metrics"]
        assert record["verification_code"] == "PASS"
        assert len(metrics["total_time"]) == record["repeat"]
        assert metrics["per_iter_time"] == [t / record["iterations_per_run"] for t in metrics["total_time"]]
        assert 0 < metrics["first_call_time"] <= metrics["total_time"][0]
        assert metrics["peak_memory_bytes"] > 1e7
        assert {"fusee", "torch", "python"} <= set(record["versions"])
    assert trained["hardware"]["threads"] == 1
    assert os.listdir(os.environ["FUSEE_CACHE_DIR"]) == os.listdir("temporary") == []
    table = fusee("bench", "report", "output/results.jsonl", "--report=latest_grouped", "--format=md").stdout
    assert re.search(r"^\| dummy \| 1.000 \|", table, re.MULTILINE)


def test_onnx_files_are_verified_against_onnx_runtime():
    save("m.onnx", "g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    run("m.onnx", *QUICK, "--engine=onnxruntime", "--shape=x=5x8")
    assert [(record["verification"]["reference"], record["verification_code"]) for record in records()] == [
        ("onnxruntime", "PASS")
    ] * 2


def test_failures_become_records_and_the_rest_go_on():
    run("m.py:linear", "--engine=wrong", "--repeat=2", code=1)
    run("m.py:crashes", "missing.fir", "g.fir", *QUICK, code=1)
    run("m.py:hangs", *QUICK, "--subprocess-timeout=8", code=1)
    errors = [record["metrics"].get("error") for record in records()]
    for error, cause in zip(errors, ["wrong result", "signal 6", "missing.fir", None, "timed out"], strict=True):
        assert cause in error if cause else error is None
    assert not strays()


def test_verification_is_not_fooled():
    run("m.py:hides", "--engine=eager", "--engine=wrong", "--repeat=2", code=1)
    run("m.py:keywords", "--engine=onnxruntime", "--repeat=2")
    assert [record["verification_code"] for record in records()] == ["PASS", "FAIL", "PASS"]


def test_other_engines_run_a_file_that_fusee_cannot():
    body = "p = MatMul(x, w) y = ai.onnx.ml.Binarizer(p)"
    save("M.ONNX", f"g (float[n, k] x, float[k, 4] w) => (float[n, 4] y) {{ {body} }}")
    run("M.ONNX", *QUICK, "--engine=onnxruntime", "--batch-size=3", code=1)
    ours, theirs = records()
    assert "Binarizer" in ours["metrics"]["error"]
    assert theirs["verification_code"] == "PASS"


def test_resuming_skips_successes_and_retries_failures():
    arguments = ["g.fir", "later.fir", *QUICK]
    run(*arguments, code=1)
    Path("later.fir").write_text(GRAPH)
    with open("output/results.jsonl", "a") as file:
        file.write('{"model": {"suite_na')
    assert "Skipping 1 experiment" in run(*arguments).stdout
    kept = Path("output/results.jsonl").read_text()
    assert ["error" in record["metrics"] for record in records()] == [False, True, False]
    run(*arguments, "--no-resume")
    assert Path("output/results.jsonl.1").read_text() == kept
    assert len(records()) == 2


def test_resuming_after_kills_ends_with_one_good_record_each():
    moments = random.Random(0)
    for _ in range(8):
        with subprocess.Popen([FUSEE, "bench", "run", *MATRIX], stdout=subprocess.DEVNULL) as runner:
            time.sleep(moments.uniform(0, 0.3))
            runner.send_signal(signal.SIGKILL)
        assert not strays()
    run(*MATRIX)
    assert counts("output/results.jsonl") == [1] * 10
    assert len(records()) == 10


def test_partitions_cover_the_matrix_once(monkeypatch):
    run(*MATRIX, "--total-partitions=3", "--partition-id=0", "--output-basename=0")
    with monkeypatch.context() as kubernetes:
        kubernetes.setenv("JOB_COMPLETION_INDEX", "1")
        run(*MATRIX, "--total-partitions=3", "--output-basename=1")
    for name, value in {"ID": 14, "MIN": 10, "MAX": 14, "STEP": 2, "COUNT": 3}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    run(*MATRIX, "--output-basename=2")
    paths = [f"output/{i}" for i in range(3)]
    assert counts(*paths) == [1] * 10
    assert len(fusee("bench", "report", *paths, "--format=csv").stdout.splitlines()) == 2


@pytest.fixture
def slurm_task(monkeypatch):
    """Gives the experiments of one task of an array, or the message that refuses it."""

    def dry_run(task, array, *flags, code=0):
        step = array.step if isinstance(array, range) else 1
        for name, value in {"ID": task, "MIN": array[0], "MAX": array[-1], "STEP": step, "COUNT": len(array)}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        result = run(*MATRIX, "--dry-run", *flags, code=code)
        return result.stderr if code else [line for line in result.stdout.splitlines() if "bench run" in line]

    return dry_run


@pytest.mark.parametrize("array", [range(3), range(1, 4), range(10, 15, 2)])
def test_a_resubmitted_slurm_task_runs_its_own_partition(slurm_task, array):
    parts = {task: slurm_task(task, array) for task in array}
    experiments = [line for part in parts.values() for line in part]
    assert len(experiments) == len(set(experiments)) == 10
    for again in (*([task] for task in array), array[1:], array[::2]):
        for task in again:
            assert slurm_task(task, again, "--total-partitions=3") == parts[task]


def test_a_slurm_array_that_leaves_the_partitions_in_doubt_is_refused(slurm_task):
    for array in ([0], [2], range(2, 4), [0, 1, 3]):
        assert "give --total-partitions" in slurm_task(array[0], array, code=2)
    for array in (range(5), range(0, 8, 2)):
        assert "modulo 4" in slurm_task(0, array, "--total-partitions=4", code=2)


def test_a_report_names_a_file_without_records():
    run("g.fir", *QUICK)
    Path("empty.jsonl").touch()
    assert "empty.jsonl has no record" in fusee("bench", "report", "output/results.jsonl", "empty.jsonl").stderr


def test_a_launcher_starts_each_job():
    launcher = shlex.join(["sh", "-c", 'echo started >> jobs; exec "$@"', "sh"])
    run(*MATRIX, "--launcher", launcher, "--jobs", "2")
    assert Path("jobs").read_text() == "started\n" * 2
    assert counts("output/results.jsonl") == [1] * 10
    assert "no good record for 10" in run(*MATRIX, "--launcher=true", "--no-resume", code=1).stdout


def test_a_regression_fails_the_report():
    run("g.fir", *QUICK)
    (record,) = records()

    def report(slowdown, code):
        runs = [record | {"timestamp": day, "metrics": {"total_time": [t] * 5}} for day, t in enumerate([1, slowdown])]
        Path("r.jsonl").write_text("".join(json.dumps(each) + "\n" for each in runs))
        return fusee("bench", "report", "r.jsonl", "--fail-on-regression=5", code=code)

    assert report(1.04, code=0).stderr == ""
    assert "REGRESSION: g.fir" in report(1.2, code=1).stderr
