"""The option `trace`, and kernels' names in profilers."""

import contextlib
import gc
import json
import os
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

from backend_checks import fused, run_python
from fusee._backend import torch_timers


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def spans(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def names(path):
    return [span["name"] for span in spans(path)]


def inside(inner, outer):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


def mlp():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64)), torch.randn(64, 64)


@torch.no_grad()
@pytest.mark.parametrize("by_variable", [False, True])
def test_the_whole_first_call_is_one_tree(path, monkeypatch, by_variable):
    model, x = mlp()
    if by_variable:
        monkeypatch.setenv("FUSEE_TRACE", str(path))
    compiled = fused(model, freeze=True, tune_seconds=0.2, threads=2, trace=None if by_variable else path)
    before = list(torch_timers.found()), list(gc.callbacks)
    torch.testing.assert_close(compiled(x), model(x))
    assert (list(torch_timers.found()), gc.callbacks) == before

    by_name = {span["name"]: span for span in spans(path)}
    assert all(inside(span, by_name["first call"]) for span in spans(path))
    torch_spans = {"dynamo", "bytecode_tracing", "InstructionTranslator.__init__", "record"}
    own = {"import", "addmm.default", "simplify", "llvm", "load tuning results", "prepare weights", "tune", "matmul_0"}
    assert torch_spans | own <= set(by_name)
    assert inside(by_name["fusee"], by_name["backend_compile"])
    assert by_name["build_guards"]["ts"] < by_name["first run"]["ts"]
    assert by_name["first call"]["tid"] == threading.get_native_id()
    assert by_name["simplify"]["args"]["detail"].endswith(" nodes")

    written = path.read_text()
    compiled(x)
    assert path.read_text() == written


@torch.no_grad()
def test_a_second_compile_shows_its_cache_hits(path):
    model, x = mlp()
    for _ in range(2):
        torch.compiler.reset()
        fused(model, tune_seconds=0.2, trace=path)(x)
    loads = [span["args"]["detail"] for span in spans(path) if span["name"] == "load tuning results"]
    assert loads[0].endswith(": 0 cache hits")
    assert any(not load.endswith(": 0 cache hits") for load in loads)
    assert names(path).count("first call") == 2


@pytest.mark.filterwarnings("ignore:Fusee runs these")
def test_each_graph_of_a_training_step_is_added(path):
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.exp().sum()

    torch.compile(broken, backend="fusee", options={"trace": path})(torch.ones(4, requires_grad=True)).backward()
    assert names(path).count("fusee") == names(path).count("first run") == 4


def test_spans_close_when_the_back_end_refuses(path):
    with pytest.raises(Exception, match="fallback is 'error'"):
        fused(lambda x: x.nextafter(x + 1), trace=path)(torch.ones(3))
    assert {"dynamo", "backend_compile", "fusee", "import"} <= set(names(path))


def test_spans_close_when_dynamo_fails_before_the_back_end(path):
    with pytest.raises(Exception, match="graph_break"):
        fused(lambda x: torch._dynamo.graph_break(), trace=path)(torch.ones(3))
    assert {"dynamo", "bytecode_tracing"} <= set(names(path))


def test_spans_close_when_the_first_run_fails(path):
    with pytest.raises(IndexError):
        fused(lambda x, i: x[i], trace=path)(torch.ones(3), torch.tensor([7]))
    assert {"first call", "first run", "run"} <= set(names(path))


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(Exception, match=r"cannot write .*none/t\.json"):
        fused(lambda x: x + 1, trace=tmp_path / "none/t.json")(torch.ones(3))


def test_another_back_end_is_not_traced(path, monkeypatch):
    fused(lambda x: x + 1)(torch.ones(3))
    monkeypatch.setenv("FUSEE_TRACE", str(path))
    torch.compile(lambda x: x + 2, backend="eager")(torch.ones(3))
    assert not path.exists()


def test_a_function_that_this_release_lacks_is_skipped(path, monkeypatch):
    monkeypatch.setitem(torch_timers.TIMED, "torch._dynamo.utils", ("gone", "Gone.method"))
    monkeypatch.setitem(torch_timers.TIMED, "torch.gone", ("function",))
    fused(lambda x: x + 1, trace=path)(torch.ones(3, requires_grad=True))
    assert "aot_stage1_graph_capture" in names(path)


@torch.no_grad()
def test_kernels_have_their_names_in_torchs_profiler():
    model, x = mlp()
    compiled = fused(model, freeze=True)
    for _ in ("the first call", "a later one"):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            result = compiled(x)
        torch.testing.assert_close(result, model(x))
        assert {"fusee::run", "fusee::matmul_0", "fusee::matmul_1"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("under_perf", [False, True])
def test_kernels_have_their_names_for_perf_only_under_it(under_perf, tmp_path):
    program = """
        import os, pathlib, torch
        pathlib.Path(f"/tmp/perf-{os.getpid()}.map").unlink(missing_ok=True)
        torch.compile(lambda x: x + 1, backend="fusee")(torch.ones(3))
        print(os.getpid())
    """
    environment = {**os.environ, "PERF_BUILDID_DIR": str(tmp_path)} if under_perf else None
    file = Path(f"/tmp/perf-{run_python(program, env=environment).strip()}.map")
    text = ""
    with contextlib.suppress(FileNotFoundError):
        text = file.read_text()
        file.unlink()
    assert text.split()[2:] == (["fusee::map_0"] if under_perf else [])
