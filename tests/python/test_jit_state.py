"""fusee.jit sees each change to what a function reads, and loses nothing that the function does."""

import collections
import contextlib
import ctypes
import dataclasses
import enum
import functools
import gc
import importlib
import inspect
import logging
import math
import operator
import random
import re
import sys
import threading
import time
import warnings
import weakref
from types import SimpleNamespace

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusee
import stateful_programs
from backend_checks import fusee_warnings
from fusee import _capture
from fusee._jit.bytecode import stack_depths
from jit_checks import Counted, count_recordings

LOGGER = logging.getLogger("silent")
LOGGER.setLevel(logging.ERROR)
CALLBACK_STATE = SimpleNamespace()


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad():
        yield


def test_random_programs_agree_with_eager():
    replays = [stateful_programs.compare(seed) for seed in range(150)]
    assert sum(replays) > len(replays)  # Eager alone would agree too.


@pytest.mark.parametrize(
    "holder", stateful_programs.CONTAINERS + stateful_programs.NUMBERS, ids=operator.attrgetter("make")
)
def test_each_way_to_read_sees_each_way_to_write(holder):
    fill = stateful_programs.fill
    writes = [fill(write, "STATE", str(value)) for value, write in enumerate(holder.writes, 2)]
    between = [*(each for write in writes for each in ("pass", write)), *["pass"] * stateful_programs.CALLS]
    for read in (fill(read, "STATE") for read in holder.reads):
        source = f"STATE = {fill(holder.make, value='1')}\ndef function(x): return x + torch.as_tensor({read}).float()"
        replays = stateful_programs.compare_program(
            stateful_programs.Program(source, between[: stateful_programs.CALLS], read, holder.is_watched)
        )
        assert bool(replays) == holder.is_watched, read


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2


class Colour(enum.Enum):
    RED = 2


def attending_under(make_context):
    def function(x):
        with make_context():
            return F.scaled_dot_product_attention(x[None], x[None], x[None])

    return function


def differentiates(x):
    with torch.enable_grad():
        y = x.detach().requires_grad_()
        return torch.autograd.grad(y.sin().sum(), y)[0]


def imports(x):
    from torch.nn import functional

    return functional.relu(x)


def recovers(x):
    try:
        return {}["absent"]
    except KeyError as error:
        return x + len(str(error))


def restores(x, settings=SimpleNamespace(scale=1)):  # noqa: B008
    before, settings.scale = settings.scale, 5
    try:
        return x * settings.scale + before
    finally:
        settings.scale = before


@functools.lru_cache
def memoised_table(width):
    return torch.arange(width).sin()


PURE = {
    "op": lambda x: torch.ops.aten.add.Tensor(x, x),
    "autograd_function": Doubling.apply,
    "silent_logger": lambda x: LOGGER.debug("%s", 1) or x + 1,
    "enum": lambda x: x * Colour.RED.value * Colour(2).value,
    "autocast": attending_under(lambda: torch.autocast("cpu", enabled=False)),
    "inference_mode": attending_under(torch.inference_mode),
    "sdpa_kernel": attending_under(lambda: sdpa_kernel(SDPBackend.MATH)),
    "record_function": attending_under(lambda: torch.profiler.record_function("part")),
    "exit_stack": attending_under(contextlib.ExitStack),
    "gradient": differentiates,
    "import": imports,
    "exception": recovers,
    "restored_write": restores,
    "lru_cache": lambda x: x + memoised_table(4),
    "numpy": lambda x: x * float(numpy.sqrt(len(x)) * numpy.prod(x.shape) * numpy.linspace(0, 1, 3).mean()),
    "builtins": lambda x: x * math.prod(x.shape) * sorted([2, 1], key=abs)[0] * max(map(int, "12")),
    "text": lambda x: x * len(re.sub("a", "bb", f"a{len(x):3}")),
    "signature": lambda x: x * len(inspect.signature(recovers).parameters),
    "vmap": torch.vmap(torch.sin),
    "cuda_query": lambda x: x * (2 + torch.cuda.is_available()),
}


@pytest.mark.parametrize("name", PURE)
def test_pure_python_is_replayed(name):
    counted = Counted(PURE[name])
    with fusee_warnings() as messages:
        recordings = [counted(torch.randn(3, 4)) for _ in range(4)]
    assert not messages
    assert recordings[1] == recordings[3]  # The first call may fill a cache.


def results_and_warnings(function, calls):
    jitted = fusee.jit(function)
    with fusee_warnings() as messages:
        return [jitted(torch.ones(())).item() for _ in range(calls)], messages


def test_a_package_that_counts_its_steps(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    source = "step = 0\ndef advance(x):\n    global step\n    step += 1\n    return x * step\n"
    (folder / "stepping.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    results, (message,) = results_and_warnings(importlib.import_module("stepping").advance, 5)
    assert results == [1, 2, 3, 4, 5]
    assert message.endswith("stepping.py:4: it changes step")


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        numpy.random.rand,
        numpy.random.default_rng(0).random,
        time.perf_counter,
        functools.partial(time.perf_counter),
        lambda: next(iter(random.random, None)),
        lambda: next(map(random.uniform, [0], [1])),
        lambda: collections.defaultdict(random.random)[0],
    ],
)
def test_what_comes_from_outside_is_new_in_each_call(draw):
    results, messages = results_and_warnings(lambda x: x.double() * draw(), 5)
    assert (len(set(results)), len(messages)) == (5, 1)


def test_a_seed_that_the_generator_already_has():
    def seeded(x):
        torch.manual_seed(0)
        return x + torch.randn(())

    assert results_and_warnings(seeded, 4)[0] == [seeded(torch.ones(())).item()] * 4


@pytest.mark.skipif(not hasattr(torch.Tensor, "const_data_ptr"), reason="this torch has no const_data_ptr")
def test_native_code_that_writes_a_tensor_unseen():
    def function(x):
        y = torch.zeros_like(x)
        ctypes.memmove(y.const_data_ptr(), x.const_data_ptr(), 4)
        return y + 1

    jitted = fusee.jit(function)
    with pytest.warns(UserWarning, match="runs it in eager"):
        assert [jitted(torch.tensor(v)).item() for v in (1.0, 2.0, 3.0)] == [2, 3, 4]


def test_a_hook_collects_from_each_call_and_replays_resume_without_it(graphs):
    model, outputs = nn.Linear(2, 1), []
    hook = model.register_forward_hook(lambda _, __, y: outputs.append(y.item()))
    jitted = fusee.jit(model)
    with fusee_warnings() as messages:
        results = [jitted(torch.randn(2)).item() for _ in range(20)]
        assert outputs == results
        assert not graphs
        hook.remove()
        for _ in range(20):
            jitted(torch.randn(2))
    assert len(messages) == 1
    assert graphs


def test_a_hook_that_is_added_after_a_hand_over_to_torch_compile():
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    jitted = fusee.jit(lambda x, _opaque: model(x))
    with pytest.warns(UserWarning, match="through torch.compile"):
        jitted(x, object())
    model[0].register_forward_hook(lambda _, __, y: y + 1)
    torch.testing.assert_close(jitted(x, object()), model(x))


def test_a_warning_that_is_always_shown_is_never_lost():
    def warns(x):
        warnings.warn("old", DeprecationWarning, stacklevel=1)
        return x + 1

    jitted = fusee.jit(warns)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        jitted(torch.ones(2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            jitted(torch.ones(2))
    assert [str(each.message) for each in caught].count("old") == 4


def test_flags_of_pytorch():
    counted = Counted(
        lambda x: x + torch.is_inference_mode_enabled() + 2 * torch.are_deterministic_algorithms_enabled()
    )
    x = torch.zeros(2)
    counted(x)
    with torch.inference_mode():
        assert counted(x) == 2
    torch.use_deterministic_algorithms(True)
    try:
        assert counted(x) == 3
    finally:
        torch.use_deterministic_algorithms(False)
    assert counted(x) == 3


def test_the_default_dtype_of_a_result():
    counted = Counted(lambda i: i / 3)
    counted(torch.arange(4))
    torch.set_default_dtype(torch.float64)
    try:
        assert [counted(torch.arange(4)) for _ in range(2)] == [2, 2]
    finally:
        torch.set_default_dtype(torch.float32)


def test_each_thread_has_its_own_locals():
    local, results = threading.local(), []
    jitted = fusee.jit(lambda x: x * local.scale)

    def work(scale):
        local.scale = scale
        results.append(jitted(torch.ones(())).item())

    for scale in (2, 3, 2):
        thread = threading.Thread(target=work, args=(scale,))
        thread.start()
        thread.join()
    assert results == [2, 3, 2]


def test_classes_and_functions_that_are_patched():
    class Base:
        def scale(self):
            return 2

    class Derived(Base):
        pass

    class Other:
        def scale(self):
            return 5

    subject = Derived()
    counted = Counted(lambda x: x * subject.scale() * bool(subject))
    changes = [
        lambda: None,
        lambda: setattr(Base.scale, "__code__", (lambda _: 3).__code__),
        lambda: setattr(Derived, "scale", lambda _: 4),
        lambda: setattr(Base, "__bool__", lambda _: False),
        lambda: setattr(subject, "__class__", Other),
        lambda: setattr(subject, "scale", lambda: 6),
    ]
    for recordings, change in enumerate(changes, 1):
        change()
        assert [counted(torch.randn(2)) for _ in range(2)] == [recordings] * 2


def test_state_that_is_not_read_may_change():
    holder = SimpleNamespace(scale=2, history=[], lock=threading.Lock(), options={"shift": 1})
    counted = Counted(lambda x: x * holder.scale + holder.options["shift"])
    for step in range(3):
        holder.history.append(step)
        holder.step = holder.options[step] = step
        assert counted(torch.randn(2)) == 1


def test_what_an_argument_carries():
    def tagged(scale, requires_grad=False):
        x = torch.ones(2, requires_grad=requires_grad)
        x.scale = scale
        return x

    counted = Counted(lambda x: x * getattr(x, "scale", 7) + x.requires_grad)
    assert [counted(x) for x in (tagged(2), tagged(2), tagged(3), torch.ones(2), tagged(3, True))] == [1, 1, 2, 3, 4]


def test_an_attribute_of_a_result():
    def function(x):
        y = x + 1
        y.origin = {"doubled": x * 2}
        return y

    jitted = fusee.jit(function)
    assert [jitted(torch.tensor(v)).origin["doubled"].item() for v in (1, 2)] == [2, 4]


def test_a_callback_that_reads_state():
    apply = Counted(lambda x, read: x * read())
    for CALLBACK_STATE.scale, recordings in ((2, 1), (2, 1), (3, 2)):
        assert apply(torch.ones(2), lambda: CALLBACK_STATE.scale) == recordings


def test_a_cache_that_is_keyed_by_an_arguments_identity():
    cache = {}
    jitted = fusee.jit(lambda x: cache.setdefault(id(x), x * 2) + 1)
    first, second = torch.ones(2), torch.zeros(2)
    with pytest.warns(UserWarning, match="uses the identity"):
        assert [jitted(x)[0].item() for x in (first, first, first, second)] == [3, 3, 3, 1]


def test_an_argument_that_is_returned_keeps_its_identity():
    @dataclasses.dataclass
    class Notes:
        text: str

    jitted = fusee.jit(lambda x, notes: (x + 1, notes))
    recordings = count_recordings(jitted)
    for notes in [Notes("a") for _ in range(3)]:
        assert jitted(torch.ones(2), notes)[1] is notes
    assert len(recordings) == 1


def test_an_array_that_changes_after_a_tensor_has_wrapped_it():
    def function(x):
        array = numpy.ones(1, "float32")
        before = x + torch.from_numpy(array)[0]
        array[0] = 10
        return before

    assert results_and_warnings(function, 3)[0] == [2, 2, 2]


def test_an_array_over_a_tensor_that_the_function_writes():
    buffer = torch.zeros(1)
    array = buffer.numpy()
    jitted = fusee.jit(lambda x: buffer.copy_(x) * float(array[0]))
    with pytest.warns(UserWarning, match="may share their memory"):
        assert [jitted(torch.tensor([v])).item() for v in (2.0, 2.0, 3.0)] == [4, 4, 9]


def test_a_container_that_is_too_large_to_compare():
    data = [1] * 100_000
    results, (message,) = results_and_warnings(lambda x: x * sum(data), 3)
    assert results == [100_000] * 3
    assert "too large to compare" in message


def test_a_function_that_waits_for_its_own_call_on_another_thread():
    results = []

    @fusee.jit
    def function(x, depth):
        if depth:
            thread = threading.Thread(target=lambda: results.append(function(x, depth - 1)), daemon=True)
            thread.start()
            thread.join(60)
        return x + 1

    function(torch.ones(()), 1)
    assert results == [2]


def test_a_debuggers_trace_function_and_the_collector_are_put_back():
    def trace(*_):
        return None

    def fails(x):
        raise KeyError(len(x))

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        fusee.jit(torch.exp)(torch.ones(2))
        with pytest.raises(KeyError):
            fusee.jit(fails)(torch.ones(2))
        assert (sys.gettrace(), gc.isenabled(), _capture.is_tracing_instructions()) == (trace, True, False)
    finally:
        sys.settrace(outer)


def test_a_recording_keeps_no_argument_or_intermediate_alive():
    made = []
    jitted = fusee.jit(lambda x: (lambda y=x + 1: y * 2)())
    recordings = count_recordings(jitted)
    for _ in range(2):
        x = torch.ones(2)
        made += [weakref.ref(x), weakref.ref(jitted(x))]
    del x
    assert (len(recordings), [each() for each in made]) == (1, [None] * 4)


def test_stack_depths_stay_within_the_compilers_bound():
    for function in (recovers, restores, differentiates, inspect.getclosurevars, nn.Module.named_modules):
        depths = stack_depths(function.__code__).values()
        assert (min(depths), max(depths)) == (0, function.__code__.co_stacksize), function
