"""Programs in .pt2 files that write to their inputs, their buffers or views."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusee as package
from exported import call, check, save

pytestmark = pytest.mark.usefixtures("export_folder")


def through_views(x):
    y = x * 2
    row, flat = y[1], y.view(-1)
    y[:, 1::2] += 1
    y.t()[0].mul_(x[:, 1])
    y[:3].diagonal().fill_(-1)
    left, right = y.chunk(2, 1)
    right.copy_(left.flip(0))
    y.unsqueeze(0).permute(2, 0, 1).sub_(0.5)
    y[y > 2] = 9
    y[torch.tensor([0, 2]), 1] = 4
    return y, row + 0, flat + 0, left.pow_(2) + 0


def through_what_may_copy(x):
    y = x + 1
    for same in (y.reshape(-1), y.contiguous(), y.float(), F.dropout(y, training=False), y.flatten(), y.detach()):
        same += 1
    for other in (y.t().reshape(-1), y.t().contiguous(), y.double(), y.to(y.dtype, copy=True), y.clone()):
        other += 10
    return y


def in_another_dtype(x):
    y, mask = x.half(), x > 0
    y += x
    mask &= x < 1
    return y, mask


def inside_a_mode(x):
    y = x + 1
    with torch.enable_grad():
        row = y[0]
        row.neg_()
    row += 1
    return y


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("function", [through_views, through_what_may_copy, in_another_dtype, inside_a_mode])
def test_writes_reach_each_tensor_that_shares_the_memory(function, decompose):
    if decompose and function is through_what_may_copy and torch.__version__ < "2.14":
        pytest.skip("this release's run_decompositions makes a copy for a dropout that is off")
    check(function, torch.randn(5, 4), torch.randn(7, 4), decompose=decompose)


def test_a_write_through_a_view_that_repeats_elements_reaches_them_once():
    def function(x):
        y = x * 2
        y[0].expand(3, -1)[1].add_(1)
        y.unfold(0, 2, 1)[1].neg_()
        return y

    check(function, torch.randn(5, 4), torch.randn(7, 4))


@pytest.mark.parametrize("decompose", [False, True])
def test_an_input_that_is_written_to_comes_back_as_an_output(decompose):
    def function(cache, x):
        cache[1].add_(x)
        return cache.sum(0)

    cache, x = torch.randn(3, 4), torch.randn(4)
    model = package.load(save("m.pt2", function, (cache, x), decompose=decompose))
    assert model.outputs == ("output", "inputs_0_updated")
    original = cache.clone()
    actual = call(model, cache, x)
    assert cache.equal(original)
    torch.testing.assert_close(actual, [function(cache, x), cache])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        y = x + self.calls
        self.calls[0].add_(1)
        return y


@pytest.mark.parametrize("decompose", [False, True])
def test_a_buffer_is_state_only_where_a_result_depends_on_it(decompose):
    model = package.load(save("m.pt2", Counter(), (torch.ones(2),), decompose=decompose))
    session = model.session()
    assert [session([1, 5])[0].tolist() for _ in range(3)] == [[1, 5], [2, 6], [3, 7]]
    with pytest.raises(TypeError, match="these inputs are missing: calls"):
        model([1, 5])
    if not decompose:
        check(nn.BatchNorm1d(3).train(), torch.randn(5, 3), torch.randn(6, 3))


class Shared(nn.Module):
    """It writes to the first row of a storage, and reads the rows that it is told."""

    def __init__(self, rows, keep):
        super().__init__()
        storage = torch.arange(12.0).view(3, 4)
        self.register_buffer("first", storage[0])
        keep(self, "others", storage[rows])

    def forward(self, x):
        self.first.copy_(x)
        return self.others.sum(0) + x


def as_parameter(module, name, tensor):
    module.register_parameter(name, nn.Parameter(tensor, requires_grad=False))


@pytest.mark.parametrize("keep", [nn.Module.register_buffer, as_parameter, setattr])
def test_state_is_refused_where_a_result_reads_it_through_another_weight(keep):
    with pytest.raises(RuntimeError, match="updates its buffer 'first' and so 'others', which shares its memory"):
        package.load(save("m.pt2", Shared(slice(0, 2), keep), (torch.ones(4),)))
    check(Shared(slice(1, 3), keep), torch.randn(4), torch.randn(4))


def batch_norm(x, mean, variance):
    return F.batch_norm(x, mean, variance, training=True, momentum=0.3)


def native_batch_norm(x, mean, variance):
    return torch.native_batch_norm(x, None, None, mean, variance, True, 0.3, 1e-5)[0]


def instance_norm(x, mean, variance):
    return F.instance_norm(x, mean, variance, momentum=0.3)


@pytest.mark.parametrize("norm", [batch_norm, native_batch_norm, instance_norm])
def test_a_norm_in_training_writes_to_its_statistics(norm):
    def on_its_own(x):
        both = torch.ones(2, 3) + x.sum()
        return norm(x, both[0], both[1]), both

    check(on_its_own, torch.randn(4, 3, 5), torch.randn(2, 3, 7))
    inputs = torch.randn(4, 3, 5), torch.randn(3), torch.rand(3)
    model = package.load(save("m.pt2", norm, inputs))
    assert model.outputs == ("output", "inputs_1_updated", "inputs_2_updated")
    torch.testing.assert_close(call(model, *inputs), [norm(*inputs), *inputs[1:]])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: torch.einsum("ij->ji", x),
        lambda x: torch.einsum("ii->i", x),
        lambda x: torch.einsum("ij->i", x),
        lambda x: torch.broadcast_tensors(torch.ones(3), x)[1],
        lambda x: torch.meshgrid(torch.ones(1), x[1], indexing="xy")[1],
        lambda x: x.as_strided((2, 2), (3, 1), 1),
    ],
)
def test_a_write_through_a_view_that_no_schema_declares_reaches_the_base(view):
    def function(x):
        view(x).mul_(2)
        return x + 1

    x = torch.randn(3, 3)
    actual = call(package.load(save("m.pt2", function, (x,))), x)
    original = x.clone()
    expected = function(x)
    torch.testing.assert_close(actual, [expected] if x.equal(original) else [expected, x])


@pytest.mark.skipif(torch.__version__ < "2.14", reason="this release cannot export such a branch")
def test_a_branch_that_writes_to_a_tensor_from_outside_is_refused():
    def function(x):
        y = x + 1
        return torch.cond(x.sum() > 0, lambda z: z.add_(1) * 2, torch.neg, (y,)) + y

    with pytest.raises(RuntimeError, match="it writes to a tensor from outside its branch or loop"):
        package.load(save("m.pt2", function, (torch.ones(2),)))


@pytest.mark.parametrize("copy", [torch.Tensor.contiguous, torch.flatten])
def test_a_copy_that_a_size_of_one_makes_a_view_shares_its_writes(copy):
    def function(x):
        y = x + 1
        copy(y.t()).add_(1)
        return y

    check(function, *(torch.randn(shape) for shape in ((3, 4), (5, 2), (1, 3), (4, 4), (3, 1))), compiles=3)
    check(lambda x: copy(x.t()).relu_(), *(torch.randn(shape) for shape in ((3, 4), (5, 2), (1, 3))))
    check(lambda x: function(x[x[:, 0] > 0]), torch.rand(3, 4), torch.rand(3, 4), compiles=2)


class Limited(Counter):
    def forward(self, x):
        self.calls.add_(1)
        torch._assert_async(self.calls < 3)
        return x + 1


def test_a_buffer_that_an_assertion_reads_is_state():
    session = package.load(save("m.pt2", Limited(), (torch.ones(2),))).session()
    session([1, 2])
    session.state["calls"] = session.state["calls"] + 1000
    with pytest.raises(RuntimeError, match="assert"):
        session([1, 2])
