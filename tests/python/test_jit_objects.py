"""Under fusee.jit, arguments, results and caches keep the identity and the contents that they have in eager."""

import collections
import dataclasses
import functools
import gc
import random
import warnings
import weakref
from types import SimpleNamespace

import numpy
import pytest
import torch
from torch import nn

import fusee
from fusee._jit.lru_cache import remembered_answer
from fusee._jit.state import ABSENT

SCENARIOS = []
INPUTS = [torch.full((2,), float(value)) for value in range(1, 6)]
OPAQUE = object()  # As an argument, it leaves a call without a signature.


def scenario(run):
    SCENARIOS.append(run)
    return run


@scenario
def stored_argument(wrap):
    holder, first = SimpleNamespace(), [INPUTS[0]]
    function = wrap(lambda batch: setattr(holder, "last", batch) or batch[0] * 2)
    for batch in (first, first, first, [INPUTS[1]], [INPUTS[2]]):
        yield function(batch), holder.last is batch


@scenario
def argument_as_a_key(wrap):
    @dataclasses.dataclass(eq=False)
    class Key:
        name: str

    table = {Key("a"): 1, Key("a"): 2}
    default = next(iter(table))
    function = wrap(lambda x, key: x * table[key] + (key is default))
    yield [function(INPUTS[0], key) for key in [*table, *table]]


@scenario
def weak_reference_that_dies(wrap):
    layer = nn.Identity()
    reference = weakref.ref(layer)
    function = wrap(lambda x: x * (reference() is None))
    yield [function(x) for x in INPUTS]
    del layer
    yield function(INPUTS[0])


@scenario
def parameter_as_an_argument(wrap):
    function = wrap(lambda x: x + isinstance(x, nn.Parameter))
    yield [function(x) for x in (INPUTS[0], nn.Parameter(INPUTS[0], requires_grad=False))]


@scenario
def attributes_of_a_mapping(wrap):
    function = wrap(lambda batch: setattr(batch, "pooled", batch["x"] * getattr(batch, "scale", 2)))
    for x in INPUTS:
        batch = collections.UserDict(x=x)
        function(batch)
        yield batch.pooled


@scenario
def returned_callables(wrap):
    with_default, bound = wrap(lambda x: lambda y=x * 2: y), wrap(lambda x: (x * 2).sum)
    yield [(with_default(x)(), bound(x)()) for x in INPUTS]


@scenario
def list_returned_twice(wrap):
    function = wrap(lambda x: (shared := [x * 2], {"again": shared}))
    yield [(result[0], result[0] is result[1]["again"]) for result in map(function, INPUTS)]


@scenario
def result_that_copies_in_part(wrap):
    class Partial(SimpleNamespace):
        def __reduce__(self):
            return Partial, ()

    function = wrap(lambda x: Partial(value=x * 2))
    yield [function(x).value for x in INPUTS]


@scenario
def cache_that_evicts(wrap):
    misses = []

    @functools.lru_cache(maxsize=2)
    def scale(length):
        misses.append(length)
        return len(misses)

    function = wrap(lambda x: x * scale(len(x)))
    yield [function(torch.ones(length)) for length in (2, 2, 2, 3, 3, 3, 4, 4, 4, 2, 2, 3)], misses


@scenario
def array_written_for_a_while(wrap):
    array = numpy.zeros(2, "float32")
    tensor = torch.from_numpy(array)

    def function(x):
        array[1] = 5
        y = x + tensor
        array[1] = 0
        return y

    yield list(map(wrap(function), INPUTS))


@scenario
def randomness_without_a_signature(wrap):
    def shuffled(x, _):
        order = list(range(9))
        random.shuffle(order)
        return x * order[0]

    @functools.cache
    def projection():
        return torch.randn(2)

    for function in (shuffled, lambda x, _: x + torch.rand(2), lambda x, _: x * projection()):
        function = wrap(function)
        yield [function(x, OPAQUE) for x in INPUTS]


@scenario
def numpy_inside(wrap):
    function = wrap(lambda x: x * float(numpy.median(x.numpy())))
    yield [function(x) for x in INPUTS]


@pytest.mark.parametrize("run", SCENARIOS)
def test_like_eager(run):
    def outcome(wrap):
        random.seed(0)
        torch.manual_seed(0)
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Fusee cannot replay")
            return list(run(wrap))

    torch.testing.assert_close(outcome(lambda f: fusee.jit(f, effort="none")), outcome(lambda f: f))


@pytest.mark.parametrize("maxsize", [None, 4])
@pytest.mark.parametrize("typed", [False, True])
def test_looking_into_a_cache(maxsize, typed):
    cached = functools.lru_cache(maxsize, typed)(lambda *args, **kwargs: {"of": (args, kwargs)})
    for args, kwargs in [((), {}), ((1,), {}), ((2.5,), {}), ((1, "a"), {"b": 2})]:
        question = cached, tuple(kwargs), *args, *kwargs.values()
        assert remembered_answer(*question) is ABSENT
        answer = cached(*args, **kwargs)
        assert remembered_answer(*question) is answer


def test_a_deleted_class_and_its_tensors_are_freed():
    def use_once():
        weight = torch.ones(2)

        class Net(nn.Module):
            def forward(self, x):
                return x * weight

        fusee.jit(Net(), effort="none")(torch.ones(2))
        return weakref.ref(weight)

    weight = use_once()
    gc.collect()
    assert weight() is None
