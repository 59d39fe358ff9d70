"""Calling a compiled graph: faults, wrong arguments, threads and processes."""

import ctypes
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from backend_checks import fused, run_python
from fusee import _native


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_bad_index_raises_and_the_next_call_works(threads):
    compiled = fused(lambda x, i: x[i].tanh(), threads=threads)
    x, good = torch.randn(10, 256), torch.arange(4096) % 10
    for position, index in ((0, 10), (2100, -11), (4095, 2**40)):
        with pytest.raises(IndexError, match=str(index)):
            compiled(x, good.index_fill(0, torch.tensor(position), index))
        torch.testing.assert_close(compiled(x, good), x[good].tanh())


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_division_by_zero_raises_and_the_next_call_works(threads):
    compiled = fused(lambda x, y: x // y, threads=threads)
    x = torch.arange(1, 500_001)
    for position in (0, 260_000, 499_999):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            compiled(x, x.index_fill(0, torch.tensor(position), 0))
        assert (compiled(x, x) == 1).all()


def test_a_fault_leaves_the_inputs_unwritten():
    x = torch.zeros(3)
    with pytest.raises(IndexError):
        fused(lambda x, i: x.add_(1)[i])(x, torch.tensor([3]))
    assert not x.any()


@pytest.fixture
def add_one(graphs):
    """The native function beneath Dynamo's guards, for float32[2, 3]."""
    fused(lambda x: x + 1)(torch.ones(2, 3))
    return graphs[0][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "takes 1 arguments, not 0"),
        ([3], "must be a tensor, not int"),
        ([torch.ones(2, 4)], r"must be f32\[2, 3\] on the CPU, not f32\[2, 4\]"),
        ([torch.ones(6)], r"not f32\[6\]"),
        ([torch.ones(2, 3, dtype=torch.float16)], r"not f16\[2, 3\]"),
        ([torch.ones(2, 3, dtype=torch.complex64)], "not another dtype"),
        ([torch.ones(2, 3, device="meta")], "(?i)meta|device"),
        ([torch.ones(2, 3).to_sparse()], "(?i)sparse|storage|strided"),
    ],
)
def test_a_wrong_argument_is_refused(add_one, arguments, message):
    with pytest.raises((RuntimeError, BufferError), match=message):
        add_one(list(arguments))


@pytest.mark.parametrize(
    "x",
    [
        torch.randn(3, 2).t(),
        torch.randn(3).expand(2, 3),
        torch.randn(2, 3)._neg_view(),
        torch._efficientzerotensor(2, 3),
    ],
)
def test_an_argument_in_another_form_is_converted(add_one, x):
    torch.testing.assert_close(add_one([x]), [x + 1])


def test_nothing_keeps_an_argument_alive(add_one):
    arguments = [torch.ones(2, 3)]
    argument = weakref.ref(arguments[0])
    add_one(arguments)
    assert not arguments
    assert argument() is None


@pytest.mark.parametrize("freeze", [False, True])
def test_calls_from_several_threads(freeze):
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)).requires_grad_(False)
    compiled = fused(model, freeze=freeze, threads=2)
    inputs = [torch.randn(128, 64) for _ in range(64)]
    expected = [compiled(x) for x in inputs]
    model[0].weight.mul_(1)  # So that the threads also race to pack.
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(compiled, inputs)), expected, rtol=0, atol=0)


def test_the_extension_hides_its_llvm():
    library = ctypes.CDLL(_native.__file__)
    assert hasattr(library, "PyInit__native")
    assert not hasattr(library, "LLVMInitializeX86Target")


def test_a_fresh_process_with_no_path_and_then_a_fork():
    program = """
        import os, sys
        import fusee
        assert "torch" not in sys.modules
        import torch

        x = torch.randn(512, 512)
        compiled = torch.compile(lambda x: (x @ x).relu(), backend="fusee", options={"threads": 2, "fallback": "error"})
        expected = compiled(x)
        torch.testing.assert_close(expected, (x @ x).relu(), rtol=1e-4, atol=1e-4)
        assert "torch._inductor.lowering" not in sys.modules
        if os.fork() == 0:
            torch.set_num_threads(1)  # PyTorch's own pool does not survive a fork.
            os._exit(0 if torch.equal(compiled(x), expected) else 1)
        print(os.wait()[1])
    """
    assert run_python(program, env={**os.environ, "PATH": ""}) == "0\n"


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_loader_workers_call_what_was_compiled_before_the_fork():
    compiled, data = fused(lambda x: (x @ x).tanh(), threads=2), torch.randn(4, 200, 200)
    expected = [compiled(x) for x in data]
    loader = torch.utils.data.DataLoader(
        data, batch_size=None, collate_fn=compiled, num_workers=2, multiprocessing_context="fork", timeout=200
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_memory_is_flat_over_many_calls_and_shapes():
    program = """
        import resource, torch
        from torch import nn

        model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8)).requires_grad_(False)
        compiled = torch.compile(model, backend="fusee", dynamic=True, options={"fallback": "error", "effort": "none"})
        resident = []
        for _ in range(10):
            for rows in range(2, 1002):
                compiled(torch.ones(rows, 32))
            resident.append(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
        print(resident[-1] - resident[0])
    """
    assert int(run_python(program)) < 2**21
