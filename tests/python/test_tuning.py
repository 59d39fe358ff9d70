import gc
import logging
import os
import signal
import sqlite3
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
import torch
from torch import nn

import fusee
from backend_checks import fused, fusee_warnings, run_python, twice
from fusee import _native
from onnx_models import check, normal, save


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def block():
    layers = [nn.Conv2d(16, 64, 3, padding=1), nn.GELU(), nn.Conv2d(64, 64, 3, groups=64), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*layers, nn.Flatten(2), nn.Linear(529, 256), nn.LayerNorm(256)), torch.randn(2, 16, 48, 48)


def store():
    return Path(os.environ["FUSEE_CACHE_DIR"], "tuning.db")


def stored(table):
    with closing(sqlite3.connect(store())) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def first_call(model, x, **keywords):
    """Returns the result, and whether the call measured."""
    torch.compiler.reset()
    with _native.Timeline() as timeline:
        result = torch.compile(model, backend="fusee", **keywords)(x)
    return result, any(event.name == "tune" for event in timeline.events())


@pytest.mark.parametrize("freeze", [False, True])
def test_every_effort_gives_the_same_bits_and_is_spent_once(freeze):
    model, x = block()
    expected, measured = first_call(model, x, options={"freeze": freeze, "effort": "none"})
    assert not measured
    assert not store().exists()
    assert not first_call(model, x, options={"freeze": freeze})[1]
    assert not store().exists()
    for options in ({"tune_seconds": 0.5}, {"tune_seconds": 1.5}):
        for measures in (True, False):
            result, measured = first_call(model, x, options={"freeze": freeze, **options})
            assert measured == measures
            assert torch.equal(result, expected)
    assert stored("timings") > stored("kernels") > 0


def is_settled():
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{store()}?mode=ro", uri=True)) as database:
        return database.execute("SELECT 1 FROM graphs WHERE complete").fetchone() is not None
    return False


@pytest.mark.parametrize("wrap", [fused, fusee.jit])
def test_calls_pay_for_tuning_until_the_graph_is_settled(wrap):
    x = torch.randn(512, 1024)
    expected = fused(lambda x: x.tanh(), effort="none")(x)
    compiled = wrap(lambda x: x.tanh())
    compiled(x)
    while not is_settled():
        for _ in range(100):
            result = compiled(x)
        assert torch.equal(result, expected)
    assert stored("timings") > 2
    assert not first_call(lambda x: x.tanh(), x, options={"effort": "max"})[1]


def test_a_process_may_exit_in_the_middle_of_a_race(tmp_path):
    file = save(tmp_path / "m.onnx", "g (float[256, 256] x) => (float[256, 256] y) { p = MatMul(x, x)  y = Tanh(p) }")
    program = f"""
        import fusee, numpy, os
        model, x = fusee.load({str(file)!r}, threads=1), numpy.ones((256, 256), "float32")
        model(x)
        threads = len(os.listdir("/proc/self/task"))
        while len(os.listdir("/proc/self/task")) < threads + 2:
            model(x)
        print("tuning")
    """
    assert run_python(program) == "tuning\n"


def test_max_measures_at_once_however_cheap_the_graph():
    x = torch.randn(100)
    assert not first_call(torch.nn.Tanh(), x)[1]
    assert not store().exists()
    assert first_call(torch.nn.Tanh(), x, mode="max-autotune")[1]
    assert not first_call(torch.nn.Tanh(), x, options={"effort": "max"})[1]


def test_a_tuned_dynamic_graph_is_right_at_other_sizes():
    model = nn.Sequential(nn.Linear(70, 150), nn.GELU(), nn.LayerNorm(150))
    tuned, plain = (fused(model, dynamic=True, **options) for options in ({"tune_seconds": 1}, {"effort": "none"}))
    for rows in (20, 2, 501):
        x = torch.randn(rows, 70)
        assert torch.equal(tuned(x), plain(x))
    assert stored("timings") > 0


def test_a_bad_index_in_the_first_call_raises_as_usual():
    compiled = fused(lambda table, i: table[i].exp(), effort="max")
    table = torch.randn(10, 64)
    with pytest.raises(IndexError):
        compiled(table, torch.tensor([3, 10]))
    torch.testing.assert_close(compiled(table, torch.tensor([3, 9])), table[[3, 9]].exp())


def test_tuning_leaves_denormals_alone():
    x = torch.full((100_000,), 1e-40)
    assert torch.equal(fused(lambda x: x * 2, effort="max")(x), x * 2)
    assert (x * 2).min() > 0


def test_threads_may_call_and_report_while_one_tunes():
    model, x = block()
    compiled = fused(model, effort="none")
    expected = compiled(x)
    report = fusee.reports()[-1]
    with ThreadPoolExecutor(1) as pool:
        surveyed = pool.submit(report.fusions)
        while not surveyed.done():
            assert torch.equal(compiled(x), expected)
    assert surveyed.result().rows
    assert torch.equal(compiled(x), expected)


@contextmanager
def interrupted(when):
    """Ctrl-C comes the first time that Python handles a signal and `when(frame)` holds."""

    def interrupt(_, frame):
        if when(frame):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_keeps_what_was_measured_and_stops_every_region():
    first, x = block()
    last = nn.Linear(256, 300)

    def model(x):
        return last(twice(first(x)))

    compiled = fused(model, tune_seconds=600, fallback="allow")
    with fusee_warnings(), interrupted(lambda _: store().exists()):
        compiled(x)
    kept = stored("timings") + stored("fusions")
    assert kept > 0
    torch.testing.assert_close(compiled(x), model(x), atol=1e-4, rtol=1e-4)
    assert stored("timings") + stored("fusions") == kept


def test_ctrl_c_stops_the_tuning_of_a_file_and_the_next_load_goes_on(tmp_path):
    weights = {f"w{i}": normal(64 + 16 * i, 80 + 16 * i) / 8 for i in range(4)}
    layers = " ".join(f"p{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(p{i})" for i in range(4))
    file = save(tmp_path / "m.onnx", f"g (float[200, 64] x0) => (float[200, 128] x4) {{ {layers} }}", **weights)
    model, x = fusee.load(file, tune_seconds=600), normal(200, 64)
    # With its arrays ready, the model's __call__ is in native code, which handles signals only while it tunes.
    with interrupted(lambda frame: frame.f_code is type(model).__call__.__code__ and "arrays" in frame.f_locals):
        model(x)
    kept = stored("timings")
    check(model, file, x)
    assert stored("timings") == kept
    fusee.load(file, tune_seconds=600)(x)
    assert stored("timings") > kept


@pytest.mark.filterwarnings("error:Fusee")
@pytest.mark.parametrize("trouble", ["damaged", "no folder"])
def test_trouble_with_the_store_is_only_logged(trouble, caplog):
    store().write_bytes(b"not a database" * 100)
    options = {"effort": "max", "cache_dir": store().parent if trouble == "damaged" else store() / "below"}
    with caplog.at_level(logging.WARNING, "fusee"):
        result, _ = first_call(nn.ReLU(), torch.ones(100), options=options)
    assert torch.equal(result, torch.ones(100))
    (record,) = (record for record in caplog.records if record.name == "fusee")
    assert str(store()) in record.getMessage()


def test_trouble_with_the_store_is_logged_from_a_sessions_calls(tmp_path, caplog):
    graph = "g (float[200, 64] x, float[200, 64] h) => (float[200, 64] y) { s = Add(x, h)  y = Tanh(s) }"
    session = fusee.load(save(tmp_path / "m.onnx", graph), effort="default").session(carry={"h": "y"})
    x = normal(200, 64)
    session(x)
    store().write_bytes(b"not a database" * 100)
    deadline = time.monotonic() + 120
    with caplog.at_level(logging.WARNING, "fusee"):
        while str(store()) not in caplog.text and time.monotonic() < deadline:
            session(x)
    assert str(store()) in caplog.text


def test_reports_show_kernels_fusions_and_fallbacks():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({"first": nn.Linear(64, 64)})

        def forward(self, x):
            return twice(self.layers["first"](x).relu()).softmax(-1)

    model = Model()
    with fusee_warnings():
        fused(model, fallback="allow")(torch.randn(8, 64))
    weight = weakref.ref(model.layers["first"].weight)
    del model
    torch.compiler.reset()
    gc.collect()
    assert weight() is None

    report = fusee.reports()[-1]
    assert list(report.fallbacks) == ["fusee_test.twice.default"]
    for shown in (str(report), report._repr_html_()):
        for part in ("fusee_test.twice", "graph_0/matmul_0", "layers.first", "GFLOP/s", "cost model; not measured"):
            assert part in shown
    (kernel,) = report.kernels(all_configs=True, filter="addmm").rows
    assert kernel["ops"] == ["aten.addmm", "aten.relu"]
    assert len(kernel["configs"]) > 5
    assert all(row["fused_ms"] > 0 for row in report.fusions(filter="relu").rows)
    with pytest.raises(ValueError, match="not a regular expression"):
        report.kernels(filter="(")
