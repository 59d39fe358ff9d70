"""The CUDA back end under torch.compile, fusee.load and the command, on the emulated GPU."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import fusee
import gpu_cases
from backend_checks import fused, fusee_warnings
from backend_checks import fusee as command
from emulated_gpu import LIBRARY, Gpu
from fusee import _options
from fusee._backend import pipeline
from fusee._backend.devices import obstacle_to_native
from fusee._backend.expansions import expansion_of
from fusee._backend.partition import partition
from gpu_tools import ptxas

aten = torch.ops.aten

GPU = torch.device("cuda", 0)
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    monkeypatch.setenv("FUSEE_CUDA_DRIVER", str(LIBRARY))
    monkeypatch.setenv("FUSEE_DEVICE", "cuda")
    monkeypatch.setenv("FUSEE_EFFORT", "none")


@pytest.mark.parametrize("case", gpu_cases.ANYWHERE, ids=lambda case: case.__name__)
def test_case(case):
    Gpu().take_counts()
    case("cpu")
    assert Gpu().take_counts().sectors_written > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", gpu_cases.MEMORY_BOUND)
def test_memory_bound_kernels_touch_few_sectors_and_have_no_bank_conflicts(name, dtype):
    rows, columns = 256, 1024
    x, weight = torch.randn(rows, columns, dtype=dtype), torch.randn(columns, dtype=dtype)
    compiled = fused(gpu_cases.MEMORY_BOUND[name])
    Gpu().take_counts()
    y = compiled(x, weight)
    counts = Gpu().take_counts()
    torch.testing.assert_close(y.float(), gpu_cases.MEMORY_BOUND[name](x.float(), weight.float()), rtol=2e-2, atol=1e-5)
    # Each row reads a norm's weights again, from the first-level cache.
    weights = rows * weight.nbytes if "norm" in name else 0
    assert counts.sectors_read <= 1.1 * (x.nbytes + weights) / 32
    assert counts.sectors_written <= 1.1 * y.nbytes / 32
    assert counts.bank_conflicts == 0


def test_kernels_assemble_without_spills(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEE_DUMP", str(tmp_path))
    for case in (gpu_cases.bert, gpu_cases.half_products, gpu_cases.moving_data):
        case("cpu")
    kernels = sorted({file.read_text(): file for file in tmp_path.rglob("*.s")}.values())
    assert {file.stem.rpartition("_")[0] for file in kernels} >= {"map", "reduce", "matmul", "scan", "scatter", "sort"}
    for i, kernel in enumerate(kernels):
        arguments = ["--verbose", f"--gpu-name=sm_{80 + i % 2 * 10}", "--output-file", tmp_path / "cubin", kernel]
        result = subprocess.run([ptxas(), *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert set(re.findall(r"(\d+) bytes spill", result.stderr)) == {"0"}, result.stderr


def test_a_quotient_keeps_its_carry_in_the_assembled_code(tmp_path, monkeypatch):
    """The emulator cannot show this fault of ptxas, which `with_opaque_high_products` describes."""

    def function(x):
        return (x & 4095).div(6, rounding_mode="trunc") - x

    def merges_a_carry(ptx):
        (tmp_path / "kernel.ptx").write_text(ptx)
        subprocess.run([ptxas(), "--gpu-name=sm_90", "kernel.ptx", "--output-file=cubin"], cwd=tmp_path, check=True)
        code = subprocess.run([ptxas().with_name("nvdisasm"), "cubin"], cwd=tmp_path, capture_output=True, text=True)
        return bool(re.search(r"IMAD.HI.U32 R\d+, P", code.stdout))

    monkeypatch.setenv("FUSEE_DUMP", str(tmp_path))
    x = torch.arange(64)
    assert fused(function)(x).equal(function(x))
    (ptx,) = (file.read_text() for file in tmp_path.rglob("*.s"))
    assert merges_a_carry(re.sub(r"min.u32.*0xFFFFFFFE;", "", ptx))
    assert not merges_a_carry(ptx)


def test_large_products_run_in_pytorch_and_are_no_fallback():
    x, weight = torch.randn(300, 1024), torch.randn(1024, 1024) / 32
    with fusee_warnings() as messages:
        y = fused(lambda x: (x @ weight).relu() @ weight[:, :8])(x)
    torch.testing.assert_close(y, (x @ weight).relu() @ weight[:, :8], rtol=1e-4, atol=1e-3)
    report = fusee.reports()[-1]
    assert (report.library_ops, report.fallbacks, messages) == ({"aten.mm.default": 1}, {}, [])
    assert "in PyTorch's own kernels: 1 of aten.mm.default" in str(report)


def test_a_graph_that_falls_back_whole_has_the_traced_layouts(monkeypatch):
    def function(x, weight, z):
        return (z + functional.conv2d(x, weight)).transpose(2, 3).view(2, -1)

    def refuse(*_):
        raise fusee._native.Unsupported("for this test")

    monkeypatch.setattr(pipeline, "assemble", refuse)
    inputs = torch.randn(2, 256, 18, 18), torch.randn(256, 256, 3, 3), torch.randn(2, 256, 16, 16).transpose(2, 3)
    with fusee_warnings():
        torch.testing.assert_close(torch.compile(function, backend="fusee")(*inputs), function(*inputs))


def test_a_graph_of_cuda_tensors_leaves_the_cpus_arithmetic_to_pytorch():
    def function(x, step):
        scale = aten.add(step, 1)
        ones = aten.ones([8], device=x.device)
        return aten.mul(aten.add(x, ones), scale), aten._to_copy(x, device=step.device)

    with FakeTensorMode():
        module = make_fx(function)(torch.empty(8, device="cuda"), torch.empty(()))
    parts = partition(module.graph, frozenset(), False, GPU)
    assert [str(node.target) for node in parts.region_of] == ["aten.ones.default", "aten.add.Tensor", "aten.mul.Tensor"]
    assert not parts.fallbacks


def on_cuda(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


def attending(op, queries, keys, *options, result=0):
    def function(x, _):
        halves = aten._to_copy(x, dtype=torch.bfloat16)
        q, k = (aten.view(aten.slice(halves, 0, 0, 2 * length), [1, 2, length, 8]) for length in (queries, keys))
        return op(q, k, k, *options)[result]

    return function


FLASH, CUDNN = aten._scaled_dot_product_flash_attention.default, aten._scaled_dot_product_cudnn_attention.default
CUDA_OPS = {
    "small_attention": (attending(FLASH, 30, 30, 0.0, True), []),
    "one_query": (attending(CUDNN, 1, 2500, None, False), []),
    "large_attention": (attending(FLASH, 2500, 2500), [str(FLASH)]),
    "causal_attention_of_unequal_lengths": (attending(FLASH, 20, 30, 0.0, True), [str(FLASH)]),
    "attention_with_dropout": (attending(FLASH, 30, 30, 0.1), [str(FLASH)]),
    "attention_for_a_gradient": (attending(FLASH, 30, 30, result=slice(2)), [str(FLASH)]),
    "batch_norm": (lambda x, c: aten._native_batch_norm_legit_no_training(x, c, c, c, c, 0.1, 1e-5), []),
    "rms_norm": (lambda x, c: aten._fused_rms_norm(x, [8], c, None), []),
    "rms_norm_backward": (
        lambda x, c: aten._fused_rms_norm_backward(x, x, [8], aten.amax(x, 1, True), c, [True] * 2),
        [],
    ),
    "softmax": (lambda x, _: aten._softmax(aten._to_copy(x, dtype=torch.float16), 1, True), []),
    "log_sigmoid": (lambda x, _: aten.log_sigmoid_forward(x), []),
    "as_strided_copy": (lambda x, _: aten.as_strided_copy(x, [2, 2], [1, 3]), []),
    "short_sort": (lambda x, _: aten.sort(x), []),
    "long_sort": (lambda x, _: aten.topk(x, 3, 0), ["aten.topk.default"]),
    "long_scatter": (lambda x, _: aten.index_add(x, 0, aten.argmax(x, 1), x), ["aten.index_add.default"]),
}


@pytest.mark.parametrize("name", CUDA_OPS)
def test_ops_of_cuda_tensors_compile_with_no_fallback(name):
    function, library_ops = CUDA_OPS[name]
    with FakeTensorMode(), enable_python_dispatcher():
        module = make_fx(lambda *inputs: tree_leaves(function(*inputs)))(on_cuda(5000, 8), on_cuda(8))
    pipeline.compile_graph(module, frozenset(), _options.parse({"fallback": "error"}), device=GPU)
    assert list(fusee.reports()[-1].library_ops) == library_ops


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_is_spelled_out_with_pytorchs_values(is_causal):
    q, k, v = torch.randn(2, 4, 9, 8), torch.randn(2, 2, 9, 8), torch.randn(2, 2, 9, 5)
    bias = None if is_causal else torch.randn(2, 1, 9, 9).index_fill(2, torch.tensor(3), -torch.inf)
    actual = expansion_of(CUDNN)(q, k, v, bias, False, 0.0, is_causal, scale=0.4)[0]
    expected = functional.scaled_dot_product_attention(q, k, v, bias, is_causal=is_causal, scale=0.4, enable_gqa=True)
    torch.testing.assert_close(actual, expected)


def test_an_older_gpu_goes_to_inductor(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert obstacle_to_native({GPU}) == "Fusee needs a GPU of compute capability 8.0 or newer"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    assert not obstacle_to_native({GPU})


def test_a_small_networks_batch_norms_get_no_kernels_of_their_own():
    model = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 1), torch.nn.BatchNorm2d(16), torch.nn.ReLU()).eval()
    model, x = model.requires_grad_(False), torch.randn(1, 8, 9, 9).to(memory_format=torch.channels_last)
    torch.testing.assert_close(fused(model)(x), model(x))
    assert len(fusee.reports()[-1].kernels().rows) == 1


@pytest.fixture
def file(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.LayerNorm(288)).eval()
    torch.export.save(torch.export.export(model, (torch.randn(2, 3, 8, 8),)), tmp_path / "model.pt2")
    return model, tmp_path / "model.pt2"


def test_a_model_file_runs_and_is_reported(file):
    model, path = file
    loaded = fusee.load(path, effort="default")
    for _ in range(3):
        x = torch.randn(2, 3, 8, 8)
        np.testing.assert_allclose(loaded(x.numpy())[0], model(x).detach(), atol=1e-5)

    rows = json.loads(command("kernels", path, "--json").stdout)
    assert all(config["registers"] > 0 for row in rows for config in row["configs"])
    assert any(config["shared_bytes"] > 0 for row in rows for config in row["configs"])
    table = command("kernels", path, "-c").stdout
    assert all(word in table for word in ("emulated GPU", "occupancy", "tile=32x32"))
    assert "for CPUs only" in command("compile", path, "-o", path.with_suffix(".fusee"), code=2).stderr


def test_a_missing_driver_is_a_clear_error(file, monkeypatch):
    monkeypatch.setenv("FUSEE_CUDA_DRIVER", "/no/such/libcuda.so")
    assert "needs NVIDIA's driver" in command("run", file[1], code=2).stderr


def test_a_slice_of_pytorchs_operator_tests():
    arguments = ["--entries=30", "--samples=2", "--seed=1", "--modes", "float32", "bfloat16", "int64"]
    script = [ROOT / "scripts/with_emulated_gpu", sys.executable, "op_info.py", *arguments]
    result = subprocess.run(script, capture_output=True, text=True, timeout=1200, cwd=ROOT / "tests/conformance")
    assert result.returncode == 0, result.stdout + result.stderr
    native, total = map(int, re.search(r"(\d+) of (\d+) float32 entries are native", result.stdout).groups())
    assert native >= 0.75 * total > 15
