"""With `freeze`, a write to a wrapper subclass is seen at the next call, however little it changes."""

import pytest
import torch
from torch import nn

import fusee
from backend_checks import fused, fusee_warnings

aten = torch.ops.aten
each_entry_point = pytest.mark.parametrize("compile_with", [fusee.jit, fused])


@pytest.fixture(autouse=True)
def untuned_inference(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad(), fusee_warnings() as messages:
        yield
    assert not messages


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return "Wrapper"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Wrapper(parts["inner"])

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        result = op(*(each.inner if type(each) is cls else each for each in args), **kwargs or {})
        return args[0] if op is aten.copy_.default else cls(result) if op is aten.detach.default else result


class Layer(nn.Module):
    def __init__(self, wrap=Wrapper):
        super().__init__()
        self.values = [torch.zeros(256, 4096)]  # So large that the hashes of a frozen weight would miss one value.
        self.weight = nn.Buffer(wrap(self.values[0]))

    def forward(self, x):
        return torch.mm(x, self.weight)

    def change_one_value(self, wrapper):
        values = self.values[0].clone()
        values[123, 1234] += 1
        wrapper.copy_(values)


def check(compiled, layer, rows=8):
    x = torch.ones(rows, 256)
    for _ in range(3):
        assert torch.equal(compiled(x), x @ layer.values[0])


@each_entry_point
def test_a_new_program_shares_no_stale_packed_weights(compile_with):
    layer = Layer()
    first = compile_with(layer, freeze=True)
    check(first, layer)
    layer.change_one_value(layer.weight)
    check(first, layer, rows=9)
    layer.change_one_value(layer.weight)
    check(compile_with(lambda x: layer(x) * 1, freeze=True), layer)


@each_entry_point
def test_a_write_through_a_new_wrapper_of_the_same_memory(compile_with):
    layer = Layer()
    compiled = compile_with(layer, freeze=True)
    check(compiled, layer)
    layer.weight = Wrapper(layer.weight.inner)
    layer.change_one_value(layer.weight)
    check(compiled, layer)


@each_entry_point
def test_a_write_to_a_wrapper_inside_another(compile_with):
    layer = Layer(lambda values: Wrapper(Wrapper(values)))
    compiled = compile_with(layer, freeze=True)
    check(compiled, layer)
    layer.change_one_value(layer.weight.inner)
    check(compiled, layer)


@each_entry_point
def test_a_wrapper_without_a_version_counter(compile_with):
    layer = Layer(torch.inference_mode()(lambda values: Wrapper(values)))
    compiled = compile_with(layer, freeze=True)
    with torch.inference_mode():
        check(compiled, layer)
        layer.change_one_value(layer.weight)
        check(compiled, layer)
