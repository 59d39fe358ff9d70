"""Archives from torch.export.save: their weights, sizes, writes and refusals."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import fusee as package
from backend_checks import fusee, run_python
from exported import Function, call, save


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad():
        yield


def check(function, *calls, compiles=1, decompose=False):
    """Exports for the first call. The sizes in which the second differs vary."""
    calls = [inputs if isinstance(inputs, tuple) else (inputs,) for inputs in calls]
    before = list(package.reports())
    model = package.load(save("m.pt2", function, *calls[:2], decompose=decompose))
    for inputs in calls:
        expected = [torch.as_tensor(y) for y in tree_leaves(function(*(x.clone() for x in inputs)))]
        torch.testing.assert_close(call(model, *inputs), expected, rtol=1e-5, atol=1e-5)
    assert len([report for report in package.reports() if all(report is not old for old in before)]) == compiles
    return model


def rewrite(change, source="m.pt2", compression=zipfile.ZIP_STORED):
    """`change(name, content)` returns a member's new content, or None to drop it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("changed.pt2", "w", compression) as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return "changed.pt2"


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 4)
        self.head = nn.Linear(4, 9)
        self.head.weight = self.embedding.weight
        self.register_buffer("unsaved", torch.randn(4), persistent=False)
        self.part = torch.arange(30.0).view(5, 6).t()[1:5, 1::2]
        self.nothing = torch.zeros(0)

    def forward(self, ids, scale=2, absent=None):
        x = (
            self.embedding(ids) * scale
            + self.unsaved
            + self.part.sum(1)
            + self.nothing.sum()
            + torch.tensor([1, 2, 3, 4])
        )
        return {"logits": self.head(x), "rest": (x, None, 3, ids.shape[0] + 1, x.sum().item())}


def test_weights_inputs_and_outputs_are_found_without_torch():
    module, ids = Weights(), torch.tensor([1, 8, 3])
    shapes = {"ids": {0: Dim("n", max=50)}, "scale": None, "absent": None}
    torch.export.save(torch.export.export(module, (ids,), {"scale": 3, "absent": None}, dynamic_shapes=shapes), "m.pt2")
    model = package.load("m.pt2")
    assert model.inputs == (("ids", "int64", ("ids_0",)),)
    assert model.outputs == ("logits", "rest_0", "rest_2", "rest_3", "rest_4")
    expected = [y for y in tree_leaves(module(ids[:1], 3)) if y is not None]
    for actual, wanted in zip(model(ids=ids[:1].numpy()), expected, strict=True):
        numpy.testing.assert_allclose(actual, wanted, rtol=1e-5)
    with pytest.raises(RuntimeError, match="ids_0 = 51: the model was exported for ids_0 <= 50"):
        model([0] * 51)
    run_python("import sys, fusee; fusee.load('m.pt2')([1]); assert 'torch' not in sys.modules")


def test_every_command_takes_an_archive():
    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 3))
    save("m.pt2", module, (torch.randn(4, 8),), (torch.randn(5, 8),))
    x = torch.randn(1, 8)
    numpy.save("x.npy", x.numpy())
    fusee("compile", "m.pt2", "-o", "m.fusee")
    for file in ("m.pt2", "m.fusee", rewrite(lambda _, content: content, compression=zipfile.ZIP_DEFLATED)):
        fusee("run", file, "--input", "input=x.npy", "--output", "out")
        numpy.testing.assert_allclose(numpy.load("out/output.npy"), module(x), atol=1e-6)
    assert "aten.gelu" in fusee("kernels", "m.pt2").stdout
    assert "aten.linear" in fusee("fusions", "m.pt2").stdout
    fusee("report", "m.pt2", "-o", "m.html")
    assert "aten.linear" in Path("m.html").read_text()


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


def positive(x):
    torch._assert_async((x > 0).all(), "x must be positive")
    return x * 2


def at_the_top(x):
    y = positive(x)
    torch._assert_async((x < 9).all(), "x must be small")
    return y


def in_a_branch(x):
    return torch.cond(x[0, 0] > 0, at_the_top, torch.neg, (x,))


def in_a_loop(x):
    return map_rows(at_the_top, x)


def in_an_unused_loop(x):
    while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, at_the_top(y) / 2), (torch.tensor(0), x.clone()))
    return x + 1


@pytest.mark.parametrize("function", [at_the_top, in_a_branch, in_a_loop, in_an_unused_loop])
def test_an_assertion_on_values_raises_its_message_from_one_compile(function):
    model = check(function, torch.rand(4, 3) + 1, torch.rand(5, 3) + 1)
    fusee("compile", "m.pt2", "-o", "m.fusee")
    for loaded in (model, package.load("m.fusee")):
        for value, message, other in ((-1, "positive", "small"), (10, "small", "positive")):
            with pytest.raises(RuntimeError, match=f"aten._assert_async.*: x must be {message}$") as raised:
                call(loaded, torch.tensor([[1.0, 1, 1], [1, value, 1]]))
            assert other not in str(raised.value)
        call(loaded, torch.ones(2, 3))
    if function is in_a_branch:
        assert call(model, -torch.ones(2, 3))[0].equal(torch.ones(2, 3))


def checks_an_item(x):
    torch._check(x.sum().item() <= 5)
    return x + 1


def constrains_an_item(x):
    torch.sym_constrain_range(x.sum().item(), max=5)
    return x + 1


@pytest.mark.parametrize("function", [checks_an_item, constrains_an_item])
def test_an_assertion_on_an_item_needs_no_compile_for_each_value(function):
    model = check(function, torch.tensor([1, 2]), torch.tensor([2, 3]))
    with pytest.raises(RuntimeError, match="<= 5"):
        call(model, torch.tensor([3, 3]))


def test_an_integer_input_stays_in_its_range():
    shapes = (({}, Dim.DYNAMIC(min=3, max=6)),)
    torch.export.save(torch.export.export(Function(torch.add), (torch.ones(2), 4), dynamic_shapes=shapes), "m.pt2")
    model = package.load("m.pt2")
    assert model([1, 2], 6)[0].tolist() == [7, 8]
    for n, bound in ((2, ">= 3"), (7, "<= 6")):
        with pytest.raises(RuntimeError, match=f"exported for inputs_1 {bound}"):
            model([1, 2], n)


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


def test_an_assertion_that_cannot_be_checked_is_refused():
    with pytest.raises(RuntimeError, match="it has assertions on values, but no result with any elements"):
        package.load(save("m.pt2", lambda x: positive(x)[:0], (torch.ones(2),)))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.logcumsumexp(1), lambda x: F.conv1d(x, torch.ones(x.shape[1], 1, 3), groups=x.shape[1])],
    ids=["logcumsumexp", "groups"],
)
def test_an_op_that_needs_a_size_as_a_number_compiles_for_each(function):
    check(function, torch.randn(2, 3, 8), torch.randn(2, 4, 8), compiles=2)


def test_random_exports_give_the_results_of_eager():
    script = Path(__file__).with_name("random_exports.py")
    result = subprocess.run([sys.executable, script, "0-19"], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout.split(" right")[0].split()[-1]) >= 50


def test_an_archive_with_the_fields_of_one_over_four_gigabytes(monkeypatch):
    module, x = nn.Linear(8, 8), torch.randn(8)
    save("m.pt2", module, (x,))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        model = package.load(rewrite(lambda _, content: content, compression=compression))
        torch.testing.assert_close(call(model, x), [module(x)])


def test_autocast():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.linear(x, w).relu()
            with torch.autocast("cpu", enabled=False):
                z = x @ w
            return y, z, y @ w

    check(function, (torch.randint(-9, 9, (3, 4)) + 2.0**-12, torch.randint(-3, 3, (4, 4)).float()))


def test_arithmetic_on_sizes_needs_one_compile():
    def function(x):
        n = x.shape[0]
        halves = x[: (n + 1) // 2] / n**0.5 + n % 3
        return (
            halves,
            torch.arange(n) * (1 / n),
            x[n % 2 :] + 0,
            x.new_full((2,), n / 4),
            x * x.max().item(),
        )

    check(function, *(torch.randn(n, 3) for n in (6, 9, 20, 4)))


@pytest.mark.parametrize("function", [lambda x: x[:2].sum(0), lambda x: x.squeeze() * 2], ids=["slice", "squeeze"])
def test_a_size_of_one_is_right_where_tracing_ruled_it_out(function):
    check(function, *(torch.randn(n, 3) for n in (6, 9, 1, 2)), compiles=2)


FILTERS = torch.linspace(-1, 1, 16).view(2, 2, 2, 2)


@pytest.mark.parametrize(
    ("function", "shape", "cause"),
    [
        (torch.max, (0, 2, 4, 6), "a reduced axis is empty"),
        (lambda x: x.argmin(2), (3, 2, 0, 6), "a reduced axis is empty"),
        (lambda x: F.normalize(x, torch.inf, 3), (3, 2, 4, 0), "a reduced axis is empty"),
        (lambda x: tuple(x.topk(1, 2)), (0, 2, 0, 6), "k is larger than the axis"),
        (lambda x: x[:, :, -1], (0, 2, 0, 6), "it indexes an empty axis"),
        (lambda x: x.narrow(2, 1, 1), (0, 2, 1, 6), "it reaches past the axis"),
        (lambda x: x.unfold(2, 2, 1), (3, 2, 1, 6), "the window is longer than the axis"),
        (lambda x: x.view(x.shape[0], -1), (0, 2, 4, 6), "a size of -1 stands beside one of 0"),
        (lambda x: F.max_pool2d(x, 2, padding=1), (3, 2, 0, 6), "a spatial axis is empty"),
        (lambda x: F.avg_pool2d(x, 2, 1), (3, 2, 1, 6), "the window is larger than the input"),
        (lambda x: F.conv2d(x, FILTERS, padding=2), (3, 2, 4, 0), "a spatial axis is empty"),
        (lambda x: F.conv2d(x, FILTERS), (3, 2, 1, 6), "a spatial axis of the result would be empty"),
        (lambda x: F.interpolate(x, scale_factor=2), (3, 2, 0, 6), "a spatial axis is empty"),
        pytest.param(
            *(lambda x: F.group_norm(x, 1), (3, 2, 0, 6), "a spatial axis is empty"),
            marks=pytest.mark.skipif(torch.__version__ < "2.14", reason="this release's eager does not refuse it"),
        ),
        (F.instance_norm, (3, 2, 1, 1), "only one value for each channel"),
        (lambda x: F.batch_norm(x, None, None, training=True), (1, 2, 1, 1), "only one value for each channel"),
    ],
)
def test_a_small_size_that_eager_refuses_is_an_error(function, shape, cause):
    model = check(function, torch.randn(3, 2, 6, 8), torch.randn(4, 2, 8, 10))
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        function(torch.ones(shape))
    with pytest.raises(RuntimeError, match=cause):
        call(model, torch.ones(shape))


@pytest.mark.parametrize("decompose", [False, True])
def test_an_empty_batch_runs_where_an_empty_image_is_refused(decompose):
    def function(x):
        return F.max_pool2d(F.conv2d(x, FILTERS, padding=1), 2).amax((2, 3))

    check(function, torch.randn(3, 2, 6, 8), torch.randn(4, 2, 8, 10), torch.ones(0, 2, 6, 8), decompose=decompose)
    fusee("compile", "m.pt2", "-o", "m.fusee", "--isa", "baseline")
    model = package.load("m.fusee")
    assert call(model, torch.ones(0, 2, 6, 8))[0].shape == (0, 2)
    with pytest.raises(RuntimeError, match=r"aten\.conv\w+ cannot run if a spatial axis is empty"):
        call(model, torch.ones(3, 2, 0, 8))


def test_only_the_side_that_is_taken_refuses_an_empty_input():
    def function(x, reduces):
        return torch.cond(reduces, lambda x: x.max(), lambda x: x.sum(), (x,))

    yes, no = torch.tensor(True), torch.tensor(False)
    model = check(function, (torch.randn(3), yes), (torch.randn(4), no))
    assert call(model, torch.ones(0), no)[0] == 0
    with pytest.raises(RuntimeError, match="a reduced axis is empty"):
        call(model, torch.ones(0), yes)


def test_the_guards_of_the_export_hold():
    def function(x, y):
        return x + y[:-1] if x.shape[0] % 4 != 0 and x.shape[0] ** 2 < 200 else x

    model = check(function, *((torch.randn(n), torch.randn(n + 1)) for n in (5, 7, 2, 14)))
    for n, guard in ((8, "% 4"), (15, "< 200")):
        with pytest.raises(RuntimeError, match=f"the model was exported for .*{guard}"):
            call(model, torch.randn(n), torch.randn(n + 1))
    with pytest.raises(RuntimeError, match=r"inputs_1 must have the shape|exported for"):
        call(model, torch.randn(5), torch.randn(5))


def masks(x):
    y = x.clone()
    y[x > 0] = y[x > 0] * 2
    return y, x.nonzero(), x.masked_select(x[0] > 0), torch.where(x < 0), torch.zeros((x > 0).sum().item())


def counts(x):
    repeats = (x[0].abs() * 2).long()
    count = (x[1] > 0).sum().item()
    torch._check(count <= 4)
    values = torch.unique((x * 2).round(), return_inverse=True, return_counts=True)
    return x.repeat_interleave(repeats, 1), x.topk(count)[0], x.narrow(1, 0, count), torch.arange(count), values


def positions(x):
    return torch.argwhere(x > 0), x.nonzero(as_tuple=True), x[0, 0].nonzero(as_tuple=True), x[0].abs().long().bincount()


def selected_rows(x):
    rows = x[x[:, 0] > 0]
    both = torch.cat([rows, rows * 2]).softmax(-1) @ x.T
    return both, torch.cond(x.sum() > 0, lambda y: y[:1].clone(), lambda y: torch.cat([y, y]), (x,))


@pytest.mark.parametrize("function", [masks, counts, positions, selected_rows])
def test_sizes_from_data_compile_once_and_are_shipped(function):
    if function is counts and torch.__version__ < "2.16":
        pytest.skip("older releases may trace the results of unique with other dtypes")
    calls = [x := torch.randn(3, 4), -x, x.abs(), -x.abs()]
    check(function, *calls)
    fusee("compile", "m.pt2", "-o", "m.fusee", "--isa", "baseline")
    for x in calls:
        expected = [torch.as_tensor(y) for y in tree_leaves(function(x))]
        torch.testing.assert_close(call(package.load("m.fusee"), x), expected)


def test_a_division_by_a_count_of_zero_raises():
    model = package.load(save("m.pt2", lambda x: x + 7 // x[x > 0].size(0), (torch.ones(2),)))
    assert model([1, 1])[0].tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="division by zero"):
        model([-1, -1])


def test_random_ops_follow_the_seed_and_differ_between_calls():
    file = save(
        "m.pt2", lambda x: (torch.randn_like(x), torch.nn.functional.dropout(x, 0.25)), (x := torch.ones(4000),)
    )
    model = package.load(file, seed=3)
    (noise, kept), (later, _) = call(model, x), call(model, x)
    assert abs(noise.std() - 1) < 0.1
    assert abs((kept == 0).float().mean() - 0.25) < 0.05
    assert not torch.equal(noise, later)
    assert torch.equal(noise, call(package.load(file, seed=3), x)[0])


def branches(x):
    return torch.cond(x.sum() > 0, lambda y: (y.sin(), y.sum(0)), lambda y: (y.cos(), y.amax(0)), (x,))


def loops(x):
    return while_loop(lambda _, y: y.abs().sum() < 500, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), x.clone()))


def walks(x):
    carried = scan(lambda total, row: (total / 2 + row, total * row), torch.zeros(3), x)
    return carried, map_rows(lambda row, other: row * other, x, x[0].clone())


@pytest.mark.parametrize("function", [branches, loops, walks])
def test_control_flow_compiles_once(function):
    check(function, torch.rand(5, 3), -torch.rand(7, 3), torch.rand(1, 3) / 9)


def test_all_that_is_missing_is_listed_at_once():
    save("m.pt2", lambda x: (torch.fft.fft(x).real, x.nextafter(x + 1), x.frexp()[0]), (torch.ones(4),))
    message = fusee("run", "m.pt2", code=2).stderr
    for part in ("aten.nextafter.default", "aten.fft_fft.default", "aten.frexp", "complex", "run_decompositions()"):
        assert part in message
    save("m.pt2", nn.AlphaDropout(), (torch.ones(4),))
    assert "call eval() on the model first" in fusee("run", "m.pt2", code=2).stderr


def pickled(name, content):
    return content.replace(b'"use_pickle": false', b'"use_pickle": true') if "weights_config" in name else content


def newer(name, content):
    return json.dumps(json.loads(content) | {"schema_version": {"major": 9}}) if "model.json" in name else content


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pickled, "the weight 'weight' is pickled"),
        (newer, "version 9 of PyTorch's schema"),
        (
            lambda name, content: None if name.endswith("weight_0") else content,
            "the archive lacks data/weights/weight_0",
        ),
        (lambda name, content: content[:-4] if name.endswith("weight_0") else content, "needs 256 bytes"),
        (lambda name, content: content[:-9] if name.endswith("model.json") else content, "corrupt: in its JSON"),
        (lambda name, content: None if name.endswith("format") else content, "not one from torch.export.save"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(change, cause):
    save("m.pt2", nn.Linear(8, 8), (torch.ones(8),))
    assert cause in fusee("run", rewrite(change), code=2).stderr


def test_a_damaged_file_or_a_pickle_is_refused():
    module = nn.Linear(8, 8)
    content = Path(save("m.pt2", module, (torch.ones(8),))).read_bytes()
    weight = module.weight.detach().numpy().tobytes()
    torch.save(module, "module.pt")
    for bad, cause in (
        (content[: len(content) // 2], "cut short"),
        (content.replace(weight, weight[::-1]), "weight_0 does not match its checksum"),
        (Path("module.pt").read_bytes(), "a pickle from torch.save"),
    ):
        Path("bad.pt2").write_bytes(bad)
        assert cause in fusee("run", "bad.pt2", code=2).stderr
    fusee("run", rewrite(lambda name, content: b"no pickle" if "sample_inputs" in name else content))
