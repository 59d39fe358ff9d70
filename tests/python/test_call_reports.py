"""Reports of where the time of calls goes. A sleep stands for slow work, so that no test depends on a speed."""

import re
import threading
import time

import numpy
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import fusee
from backend_checks import fusee as command
from emulated_gpu import LIBRARY
from onnx_models import normal, save
from tiny_decoder import save_decoder

pytestmark = pytest.mark.filterwarnings("ignore:Fusee")
PAUSE = 0.05


@torch.library.custom_op("fusee_test::slow", mutates_args=())
def slow(x: torch.Tensor) -> torch.Tensor:
    time.sleep(PAUSE)
    return x + 1


slow.register_fake(torch.empty_like)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def parts_of(name=None):
    """Of the latest graph's function, or of the one whose name ends so: for each part, its costliest cause."""
    rows = fusee.reports().calls().rows if name else fusee.reports()[-1].calls().rows
    (calls,) = (row for row in rows if row["name"].endswith(name or ""))
    assert sum(part["ms"] for part in calls["parts"]) == pytest.approx(calls["ms"])
    return {part["part"]: part for part in reversed(calls["parts"])}


def first_lines():
    text = str(fusee.reports()[-1])
    assert max(map(len, text.splitlines())) <= 120
    return " ".join(" ".join(text.splitlines()[:5]).split())


def test_a_healthy_call_has_kernels_guards_and_no_compile():
    compiled = torch.compile(nn.Linear(8, 8), backend="fusee", options={"freeze": True})
    compiled(torch.randn(2, 8))
    assert {"compiling", "packing", "kernels"} <= parts_of().keys()
    start = time.perf_counter()
    for _ in range(5):
        compiled(torch.randn(2, 8))
    wall = time.perf_counter() - start
    (calls,) = fusee.reports()[-1].calls().rows
    assert (calls["name"], calls["later_calls"]) == ("Linear", 5)
    assert 0 < 5 * calls["ms"] <= 1e3 * wall
    assert {name: part["count"] for name, part in parts_of().items()} == {"guards": 5, "binding": 5, "kernels": 5}


def test_a_reset_leaves_out_the_warm_up_and_no_later_call():
    compiled = torch.compile(lambda x: x.sin(), backend="fusee", dynamic=False)
    for size in (2, 3):
        compiled(torch.ones(size))
    (before,) = fusee.reports()[-1].calls().rows
    fusee.reports().reset_calls()
    assert fusee.reports().calls().rows == fusee.reports().losses().rows == []
    compiled(torch.ones(3))
    (after,) = fusee.reports().calls().rows
    assert (after["first_ms"], after["later_calls"]) == (before["first_ms"], 1)
    assert parts_of().keys() == {"guards", "binding", "kernels"}
    assert "1 call since the reset" in " ".join(str(fusee.reports().calls()).split())

    fusee.reports().reset_calls()
    compiled(torch.ones(4))
    assert "compiling again" in {loss["part"] for loss in fusee.reports().losses().rows}


def test_one_report_resets_only_its_own_calls(tmp_path):
    models, reports = [], []
    for op in ("Neg", "Abs"):
        models.append(fusee.load(save(tmp_path / f"{op}.onnx", f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}")))
        for _ in range(3):
            models[-1](normal(4))
        reports.append(fusee.reports()[-1])
    reports[0].reset_calls()
    for model in models:
        model(normal(4))
    assert [report.calls().rows[0]["later_calls"] for report in reports] == [1, 3]


@pytest.mark.parametrize(
    ("arguments", "guard", "remedy"),
    [
        (lambda step: (torch.ones(4), str(step)), "name == '", "as a tensor"),
        (lambda step: (torch.ones(2 + step), ""), "size mismatch", "dynamic=True"),
    ],
)
def test_compiling_again_is_named_with_its_guard(arguments, guard, remedy):
    compiled = torch.compile(lambda x, name: x * len(name), backend="fusee", dynamic=False)
    for step in range(4):
        compiled(*arguments(step))
    assert re.search(f"compiling again .* once a call.*test_call_reports.py:.*{guard}", first_lines())
    assert remedy in parts_of()["compiling again"]["remedy"]


def compiled_in_place(module, **options):
    if torch.__version__ < "2.16":
        pytest.skip("an older torch may compile nothing of a stock module in this way")
    module.compile(**options)
    return module


@pytest.mark.parametrize("compile_module", [torch.compile, compiled_in_place])
def test_a_stock_module_is_named_in_place_of_dynamos_wrapper(compile_module):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
    compiled = compile_module(model, backend="fusee", dynamic=False)
    place = f"Sequential.forward (container.py:{nn.Sequential.forward.__code__.co_firstlineno})"
    compiled(torch.ones(2, 8))
    assert fusee.reports()[-1].calls().rows[0]["name"] == "Sequential"
    assert parts_of()["compiling"]["cause"] == place
    compiled(torch.ones(3, 8))
    assert parts_of()["compiling again"]["cause"].startswith(f"{place}, as this guard failed: tensor 'input' size")
    model[0].bias = None
    compiled(torch.ones(3, 8))
    assert any("self._modules['0']" in part["cause"] for part in fusee.reports()[-1].calls().rows[0]["parts"])


@pytest.mark.parametrize(
    ("function", "name"), [(torch.sin, "sin,"), (nn.functional.softsign, "softsign (functional.py:")]
)
def test_a_function_of_pytorchs_is_named_in_place_of_dynamos_wrapper(function, name):
    compiled = torch.compile(function, backend="fusee", dynamic=False)
    for size in (2, 3):
        compiled(input=torch.ones(size))
    cause = parts_of()["compiling again"]["cause"]
    assert cause.startswith(name)
    assert "tensor 'input' size mismatch" in cause


@pytest.mark.parametrize("sizes", [(4, 1), (1, 4)])
def test_a_size_of_one_is_not_blamed_on_static_shapes(sizes):
    compiled = torch.compile(lambda x: x.sin(), backend="fusee", dynamic=True)
    for size in sizes:
        compiled(torch.ones(size, 3))
    assert "a size of 0 or 1" in parts_of()["compiling again"]["remedy"]


def test_dynamo_giving_up_is_named():
    compiled = torch.compile(lambda x, name: x * len(name), backend="fusee")
    with torch._dynamo.config.patch(recompile_limit=2):
        for step in range(5):
            compiled(torch.ones(4), str(step))
    assert "Dynamo has stopped compiling" in parts_of()["eager"]["cause"]


def test_a_fallback_in_a_loop_is_named_and_counted():
    compiled = torch.compile(lambda x: sum(slow(x * step) for step in range(3)), backend="fusee")
    for _ in range(3):
        compiled(torch.ones(4))
    assert re.search("fallbacks .* 3 times a call fusee_test.slow", first_lines())
    assert parts_of()["fallbacks"]["ms"] >= 3e3 * PAUSE


def sleeps_between(x):
    x = x.sin()
    time.sleep(PAUSE)
    return x.cos()


def sleeps_first(x):
    time.sleep(PAUSE)
    return x.cos()


def sleeps_in_a_loop(x):
    for _ in range(2):
        time.sleep(PAUSE)
        x = nn.functional.relu(x)
    return x


@pytest.mark.parametrize(("function", "line"), [(sleeps_between, 2), (sleeps_first, 1), (sleeps_in_a_loop, 2)])
def test_a_graph_break_is_charged_to_its_line(function, line):
    compiled = torch.compile(function, backend="fusee")
    for _ in range(3):
        compiled(torch.ones(4))
    found = parts_of(function.__name__)["graph breaks"]
    assert found["cause"].startswith(f"test_call_reports.py:{function.__code__.co_firstlineno + line}: ")
    assert found["ms"] >= 1e3 * PAUSE


def test_a_backward_pass_has_calls_of_its_own():
    compiled = torch.compile(nn.Linear(8, 8), backend="fusee")
    with torch.enable_grad():
        for _ in range(3):
            compiled(torch.randn(2, 8)).sum().backward()
    (calls,) = fusee.reports()[-1].calls().rows
    assert (calls["name"], calls["later_calls"]) == ("the backward pass of Linear", 2)


def test_a_call_that_raises_ends():
    compiled = torch.compile(lambda x, i: x[i], backend="fusee")
    for _ in range(2):
        with pytest.raises(IndexError):
            compiled(torch.ones(4), torch.tensor([9]))
    assert fusee._native.current_log() is None


@pytest.mark.skipif(torch.__version__ < "2.16", reason="an older torch may run such a call in eager")
def test_a_call_in_which_fullgraph_finds_no_frame_ends_while_its_traceback_lives():
    compiled = torch.compile(lambda x: x + 1, backend="fusee", fullgraph=True)
    with pytest.raises(RuntimeError, match="no compiled frames") as raised, FlopCounterMode(display=False):
        compiled(torch.ones(4))
    assert raised.tb
    assert fusee._native.current_log() is None


def test_jit_says_why_it_records_again_or_runs_in_eager():
    settings = {"scale": 1.0}
    scaled = fusee.jit(lambda x: x * settings["scale"])
    for settings["scale"] in (1.0, 2.0, 3.0):
        scaled(torch.ones(4))
    assert parts_of()["compiling again"]["cause"].endswith("had changed: scale")

    def jitted_sleep(x):
        time.sleep(PAUSE)
        return x + 1

    jitted = fusee.jit(jitted_sleep)
    for _ in range(4):
        jitted(torch.ones(4))
    assert re.search(r"test_call_reports.py:\d+: it .*sleep", parts_of("jitted_sleep")["eager"]["cause"])


def test_a_file_names_its_copies_and_the_input_that_compiles_it_again(tmp_path):
    text = "g (float[4, 4] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }"
    model = fusee.load(save(tmp_path / "m.onnx", text))
    for axis in (0, 1, -1):
        model(normal(4, 4).T, numpy.array([axis]))
    parts = parts_of()
    assert "each new value of the input 'axes'" in parts["compiling again"]["cause"]
    assert parts["copies"]["cause"] == "a copy of input x, for its layout"


def test_each_cause_of_a_files_compiles_has_its_own_time(tmp_path):
    text = "g (float[4, 4] x, int64[1] a, int64[1] b) => (float[?, ?] y) { s = ReduceSum(x, a) y = ReduceMax(s, b) }"
    model = fusee.load(save(tmp_path / "m.onnx", text), effort="none")
    for a, b in ((0, 0), (1, 0), (-1, 0), (-1, 1)):
        model(normal(4, 4), [a], [b])
    (calls,) = fusee.reports()[-1].calls().rows
    again = [part for part in calls["parts"] if part["part"] == "compiling again"]
    assert {re.search("input '(.)'", part["cause"])[1]: part["count"] for part in again} == {"a": 2, "b": 1}


def test_threads_share_a_log(tmp_path):
    model = fusee.load(save(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    threads = [threading.Thread(target=lambda: [model(normal(4)) for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert parts_of()["kernels"]["count"] == 199


def test_a_kernel_names_all_its_ops_and_its_sizes():
    model = nn.Sequential(
        nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.Softsign()
    ).eval()
    x = torch.randn(3, 4, 5, 5)
    torch._dynamo.mark_dynamic(x, 0)
    torch.compile(model, backend="fusee", options={"freeze": True})(x)
    text = str(fusee.reports()[-1].kernels())
    for op in ("convolution", "batch_norm", "relu", "tanh", "sigmoid", "div"):
        assert op in text
    assert "f32[3, " in text
    assert not re.search(r"\[s\d", text)


@pytest.mark.parametrize(
    ("layers", "label"),
    [
        (1, "module 0"),
        (2, "modules 0 and 1"),
        (3, "modules 0, 1 and 2"),
        (13, "modules 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 2 others"),
    ],
)
def test_a_kernel_names_its_modules(layers, label):
    torch.compile(nn.Sequential(*(nn.LeakyReLU() for _ in range(layers))), backend="fusee")(torch.randn(8))
    lines = str(fusee.reports()[-1].kernels()).splitlines()
    assert label in map(str.strip, lines)
    assert max(map(len, lines)) <= 120


def test_reads_and_writes_share_the_bandwidth_of_a_gpu(monkeypatch):
    monkeypatch.setenv("FUSEE_CUDA_DRIVER", str(LIBRARY))
    x = torch.ones(3 << 20)  # Large, since the roofline of a CPU tells reads from writes only beyond its caches.
    torch.compile(lambda x: -x, backend="fusee", options={"device": "cuda", "effort": "none"})(x)
    table = fusee.reports()[-1].kernels()
    peak = float(re.search(r"(\d+) GB/s from memory", str(table))[1])
    share = float(re.search(r"at ([\d.]+)% of the roofline", str(table))[1])
    assert share == pytest.approx(100 * table.rows[0]["configs"][0]["gbps"] / peak, abs=0.1)


HALVED = "MaxPool<kernel_shape=[2], strides=[2]>(x)"
POSITIONS = "s = Shape<start=2>(x) p = Slice(table, zero, s) z = Add(x, p)"
BLOCKS = "y = Reshape(z, blocks)"


@pytest.mark.parametrize(
    ("body", "example", "limits"),
    [
        ("y = Relu(x)", 8, []),
        ("y = MaxPool<kernel_shape=[5]>(x)", 8, ["at least 4"]),  # At 4 the result is empty.
        ("y = MaxPool<kernel_shape=[5]>(x)", 200_000, ["at least 4"]),
        (f"{POSITIONS} y = Neg(z)", 8, ["at most 51200"]),
        (f"h = {HALVED} w = Concat<axis=2>(h, h) y = Add(x, w)", 8, ["2, 4, 6, 8 and so on"]),
        (f"z = Neg(x) {BLOCKS}", 16384, ["1024, 2048, 3072, 4096 and so on"]),
        (f"{POSITIONS} {BLOCKS}", 1024, ["1024, 2048, 3072, 4096 and so on, up to 51200"]),
    ],
)
def test_compile_states_limits_plainly(tmp_path, body, example, limits):
    text = f"g (float[1, 1, n] x) => (float[?, ?, ?] y) {{ {body} }}"
    constants = {"table": normal(51200), "zero": numpy.array([0]), "blocks": numpy.array([1, -1, 1024])}
    file = save(tmp_path / "m.onnx", text, **constants)
    flags = ["--effort", "none", "--isa", "baseline", "--shape", f"x=1x1x{example}"]
    said = command("compile", file, "-o", tmp_path / "m.fusee", *flags).stdout
    assert re.findall("^limit +n must be (.*)", said, re.M) == limits
    assert said.count("\nlimit ") == len(limits)


def limits_of(file, *shapes):
    flags = ["--effort", "none", "--isa", "baseline", *(f"--shape={shape}" for shape in shapes)]
    return re.findall("^limit +(.*)", command("compile", file, "-o", f"{file}.fusee", *flags).stdout, re.M)


@pytest.mark.parametrize(
    ("padding", "width", "example", "limit"),
    [
        (0, 32000, 32000, "32000, 64000, 96000, 128000 and so on"),
        (0, 100_000, 200_000, "100000, 200000, 300000, 400000 and so on"),
        (31999, 32000, 1, "1, 32001, 64001, 96001 and so on"),
        (0, 300_000, 300_000, "one of certain sizes, such as 300000"),
    ],
)
def test_a_long_period_is_not_taken_for_a_few_sizes(tmp_path, padding, width, example, limit):
    text = "g (float[n] x) => (float[?, ?] y) { p = Pad(x, pads) y = Reshape(p, rows) }"
    file = save(tmp_path / "m.onnx", text, pads=numpy.array([0, padding]), rows=numpy.array([-1, width]))
    assert limits_of(file, f"x={example}") == [f"n must be {limit}"]


def test_unevenly_spaced_sizes_are_given_no_false_end(tmp_path):
    thirds = "MaxPool<kernel_shape=[3], strides=[3], pads=[0, {}]>(x)"
    body = f"a = {thirds.format(1)} b = {thirds.format(2)} y = Add(a, b) z = Reshape(x, pairs)"
    text = f"g (float[1, 1, n] x) => (float[?, ?, ?] y, float[?, ?] z) {{ {body} }}"
    file = save(tmp_path / "m.onnx", text, pairs=numpy.array([-1, 2]))
    assert limits_of(file, "x=1x1x12") == ["n must be 2, 6, 8, 12 and so on"]


def test_each_equality_of_sizes_is_one_line(tmp_path):
    text = "g (float[a] x, float[b] z, float[c] w) => (float[?] y) { s = Add(x, z) y = Mul(s, w) }"
    assert limits_of(save(tmp_path / "m.onnx", text), "x=4", "z=4", "w=4") == ["b must equal a", "c must equal a"]


def test_the_room_in_a_cache_is_no_limit_of_the_callers(tmp_path):
    flags = ["--effort", "none", "--isa", "baseline"]
    said = command("compile", save_decoder(tmp_path / "m.onnx"), "-o", tmp_path / "m.fusee", *flags).stdout
    assert "some sizes are refused: total_sequence_length is less than the query's length" in said
    assert "capacity" not in said


def test_a_variables_name_does_not_choose_the_remedy():
    def shifted(x, resize):
        return x + len(resize)

    compiled = torch.compile(shifted, backend="fusee")
    for resize in ("a", "bc"):
        compiled(torch.ones(3), resize)
    assert parts_of("shifted")["compiling again"]["remedy"].startswith("Keep that the same")


def test_a_module_that_is_compiled_in_place_goes_by_its_class():
    class Doubling(nn.Module):
        def forward(self, x):
            return 2 * x

    module = Doubling()
    module.compile(backend="fusee")
    module(torch.ones(3))
    assert fusee.reports()[-1].calls().rows[0]["name"] == "Doubling"
