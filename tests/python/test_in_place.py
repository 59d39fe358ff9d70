"""Inputs that the kernels write themselves, and those that they must leave to PyTorch."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fusee
from backend_checks import assert_like_eager, fused


def squares():
    return torch.randn(37, 37), torch.randn(37, 37)


def momentum_step(weight, velocity):
    velocity.mul_(0.9).add_(weight.sin())
    weight.sub_(velocity)


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def append_to_cache(cache, position, row):
    return cache.index_copy_(1, position, row).sum(1)


CASES = {
    "momentum": momentum_step,
    "swap": swap,
    "from_its_transpose": lambda a, b: a.copy_(a.t() + b).sum(),
    "from_its_neighbours": lambda a, b: a.copy_(a.roll(1, 1) + b).sum(),
    "by_its_own_rows": lambda a, b: a.sub_(a.mean(1, keepdim=True)).sum(),
    "by_a_product": lambda a, b: a.copy_(a @ b).abs().max(),
    "old_value_is_read_later": lambda a, b: a.clone() @ a.add_(b),
    "each_from_the_other": lambda a, b: torch._foreach_add_([a, b], [b * 2, a * 3]),
    "a_part": lambda a, b: a[3:9].mul_(b[0]).sum(),
    "scattered_from_itself": lambda a, b: a.index_copy_(0, b[0].argsort(), a.clone()).sum(),
    "scattered_twice": lambda a, b: a.index_add_(0, b[0].argsort(), b).index_add_(0, b[1].argsort(), b).sum(),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    assert_like_eager(CASES[name], lambda: [x.double() for x in squares()])


class Copies(TorchDispatchMode):
    """Counts the copies that move data."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += op is torch.ops.aten.copy_.default and args[0].data_ptr() != args[1].data_ptr()
        return op(*args, **(kwargs or {}))


def copies_in(function, *arguments):
    with Copies() as copies:
        function(list(arguments))
    return copies.count


def test_a_step_of_an_optimiser_copies_nothing(graphs):
    weight, velocity = squares()
    fused(momentum_step)(weight, velocity)
    assert weight._version > 0
    assert copies_in(graphs[0][0], weight, velocity) == 0
    # Dynamo's guards need not see that two tensors share memory.
    assert copies_in(graphs[0][0], weight, weight.detach()) == 2


def test_a_cache_is_updated_in_place(graphs):
    def arguments():
        return torch.randn(2, 50, 8), torch.tensor([7]), torch.randn(2, 1, 8)

    assert_like_eager(append_to_cache, arguments)
    function, graph = graphs[0]
    by_shape = {x.shape: x for x in arguments()}
    assert copies_in(function, *(by_shape[n.meta["val"].shape] for n in graph.find_nodes(op="placeholder"))) == 0


def test_a_cache_is_updated_in_place_beside_a_branch(graphs):
    def step(cache, position, row):
        return append_to_cache(cache, position, torch.cond(row.sum() > 0, torch.sin, torch.cos, (row,)))

    def arguments():
        return torch.randn(2, 50, 8), torch.tensor([7]), torch.randn(2, 1, 8)

    assert_like_eager(step, arguments)
    function, graph = graphs[0]
    by_shape = {x.shape: x for x in arguments()}
    assert copies_in(function, *(by_shape[n.meta["val"].shape] for n in graph.find_nodes(op="placeholder"))) == 0
    kernels = fusee.reports()[-1].kernels().rows
    assert [row["name"].split("_")[0] for row in kernels if row["shapes"].endswith("-> f32[2, 50, 8]")] == ["scatter"]


@pytest.mark.parametrize("position", [50, -1])
def test_a_bad_position_leaves_a_cache_as_it_was(position):
    cache = torch.zeros(2, 50, 8)
    with pytest.raises(IndexError):
        fused(append_to_cache)(cache, torch.tensor([position]), torch.ones(2, 1, 8))
    assert not cache.any()


def test_a_lazy_clone_keeps_its_values():
    weight, velocity = squares()
    compiled = fused(momentum_step)
    compiled(weight, velocity)
    lazy, expected = weight._lazy_clone(), weight.clone()
    compiled(weight, velocity)
    assert lazy.equal(expected)
    assert not weight.equal(expected)
