"""The disk cache of code and plans."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import backend_checks
import fusee
from fusee import _native


@pytest.fixture
def model():
    with torch.no_grad():
        yield nn.Sequential(nn.Linear(40, 64), nn.GELU(), nn.Linear(64, 8))


def folder():
    return Path(os.environ["FUSEE_CACHE_DIR"], "code")


def work_of(model, rows=5, **options):
    """The stages that a new wrapper's first two calls go through."""
    x = torch.randn(rows, 40)
    with _native.Timeline() as timeline:
        jitted = fusee.jit(model, **{"effort": "none", "freeze": True, **options})
        torch.testing.assert_close([jitted(x), jitted(-x)], [model(x), model(-x)])
    return {event.name for event in timeline.events()} & {"simplify", "llvm", "tune"}


@pytest.mark.parametrize("options", [{}, {"tune_seconds": 0.05}])
def test_a_warm_cache_leaves_nothing_to_do(model, options):
    assert work_of(model, **options) == {"simplify", "llvm", *(["tune"] if options else [])}
    model[0].weight.normal_(0, 0.1)
    assert work_of(model, **options) == set()
    assert "matmul" in str(fusee.reports()[-1].kernels())


def test_what_decides_a_program_is_in_its_key(model):
    work_of(model, threads=1)
    for change in ({"rows": 6}, {"freeze": False}, {"threads": 3}, {"isa": "baseline"}, {"tune_seconds": 0.02}):
        assert "simplify" in work_of(model, **{"threads": 1, **change}), change
    assert "tune" in work_of(model, threads=1, tune_seconds=0.2)
    assert work_of(model, threads=1, cache_megabytes=0) == {"simplify", "llvm"}


def test_another_graph_shares_the_kernels(model):
    work_of(model)
    assert work_of(nn.Sequential(model)) == {"simplify"}


def test_a_plan_goes_with_its_tuning_results(model):
    work_of(model, tune_seconds=0.05)
    (folder().parent / "tuning.db").unlink()
    assert "tune" in work_of(model, tune_seconds=0.05)


def test_it_holds_no_weights(model):
    model[0].weight.fill_(0.123)
    work_of(model)
    pattern = torch.full((2,), 0.123).numpy().tobytes()
    assert not any(pattern in path.read_bytes() for path in folder().iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes(byte ^ 1 for byte in data[-9:]),
        lambda data: data.replace(b"fuseec01", b"fuseec99"),
        lambda _: b"",
    ],
)
def test_damage_costs_only_a_compile(model, damage):
    work_of(model)
    for path in folder().iterdir():
        path.write_bytes(damage(path.read_bytes()))
    with backend_checks.fusee_warnings() as messages:
        assert work_of(model) == {"simplify", "llvm"}
    assert not messages
    assert work_of(model) == set()


def test_a_folder_that_cannot_be_written_costs_only_a_compile(model):
    assert [work_of(model, cache_dir="/proc/fusee") for _ in range(2)] == [{"simplify", "llvm"}] * 2


def test_processes_race_on_it_and_the_command_clears_it(tmp_path):
    graph = tmp_path / "graph.fir"
    graph.write_text(Path(__file__).parents[2].joinpath("examples/embed/row_sums.fir").read_text())
    commands = [[backend_checks.FUSEE, "run", graph, "--output", tmp_path / str(i)] for i in range(6)]
    assert [each.wait() for each in [subprocess.Popen(c, stdout=subprocess.DEVNULL) for c in commands]] == [0] * 6
    assert len({path.read_bytes() for path in tmp_path.glob("*/*.npy")}) == 1
    assert f"{folder()} (2 files" in backend_checks.fusee("cache", "info").stdout
    backend_checks.fusee("cache", "clear")
    assert not folder().exists()
