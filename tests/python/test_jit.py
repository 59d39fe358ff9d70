"""What fusee.jit replays, and when it records again. Nothing here may warn."""

import copy
import dataclasses
import gc
import pickle
import threading
import weakref
from collections import OrderedDict, namedtuple

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusee
import test_aliasing
import test_in_place
from backend_checks import assert_like_eager, fusee_warnings, run_python, twice
from fusee._torch import internals
from jit_checks import Counted, count_recordings

SCALE = torch.tensor(2.0)


@pytest.fixture(autouse=True)
def quiet_inference(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad(), fusee_warnings() as messages:
        yield
    assert not messages


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Linear(16, 3)).eval()


def replayed(function, make_inputs):
    """Compares a call on new values, in which the Python must not run."""
    counted = Counted(function)
    counted.jitted(*make_inputs())
    assert_like_eager(function, make_inputs, compiled=counted.jitted)
    assert len(counted.runs) == 1


@pytest.mark.parametrize("name", test_aliasing.RESULTS)
def test_results_have_the_strides_and_sharing_of_eager(name):
    replayed(test_aliasing.RESULTS[name], test_aliasing.matrix)


@pytest.mark.parametrize("name", test_aliasing.INPUTS)
def test_inputs_of_any_layout(name):
    replayed(lambda x: (x * 2, x[:, 1:].sum(1)), lambda: (test_aliasing.INPUTS[name](),))


def write_to_a_view(x):
    y = x + 1
    row = y[0]
    y[:, 2] = 5
    y.mul_(3)
    return row + 1, torch.add(x, 1, out=torch.empty(0)), x.clone().t_(), x.sum(0).half().add_(x[0])


@pytest.mark.parametrize("function", [test_aliasing.write_all, test_aliasing.write_part, write_to_a_view])
def test_writes(function):
    replayed(function, test_aliasing.matrix)


def test_a_cache_is_updated():
    replayed(
        test_in_place.append_to_cache, lambda: (torch.randn(2, 9, 8), torch.randint(9, (1,)), torch.randn(2, 1, 8))
    )


def test_inputs_that_begin_to_overlap():
    def function(x, y):
        x.add_(1)
        return y * 2

    jitted = fusee.jit(function)
    for start in (None, 2, None, 3, 2, 0):

        def inputs(start=start):
            base = torch.randn(9)
            return base[:5], torch.randn(5) if start is None else base[start : start + 5]

        assert_like_eager(function, inputs, compiled=jitted)


def test_an_offset_counts_only_where_it_is_used():
    data = torch.randn(4, 6)
    plain, strided = Counted(torch.exp), Counted(lambda x: x.as_strided((2,), (1,), x.storage_offset() + 1) + 0)
    assert [plain(row) for row in data] == [1, 1, 1, 1]
    assert [strided(data[i]) for i in (0, 1, 0)] == [1, 2, 2]


def test_each_part_of_a_signature():
    def function(x, y, *, scale=1, mode="add"):
        return (x["a"][0] + y if mode == "add" else x["a"][0] - y) * scale

    counted = Counted(function)
    x, y = torch.randn(2, 3, 3)
    calls = [
        lambda: counted({"a": [x]}, y),
        lambda: counted({"a": (x,)}, y),
        lambda: counted(OrderedDict(a=[x]), y),
        lambda: counted({"a": [y]}, y),
        lambda: counted({"a": [x.t()]}, y),
        lambda: counted({"a": [x.double()]}, y),
        lambda: counted({"a": [x]}, y, mode="sub"),
        *(lambda scale=scale: counted({"a": [x.long()]}, y.long(), scale=scale) for scale in (1, 2, 1.0, True)),
        *(lambda scale=scale: counted({"a": [x]}, y, scale=scale) for scale in (0.0, -0.0, numpy.float32(3))),
    ]
    assert [call() for call in calls] == list(range(1, len(calls) + 1))
    assert {call() for call in calls} == {len(calls)}


def test_autocast_inference_mode_and_the_default_dtype():
    model, x = mlp(), torch.randn(4, 8)
    counted = Counted(lambda x: (model(x), torch.ones(2)))
    with torch.autocast("cpu"):
        model(x)  # This fills autocast's cache.
        assert [counted(x), counted(x + 1)] == [1, 1]
    model[0].weight.mul_(2)
    with torch.autocast("cpu"):
        assert counted(x) == 1
    with torch.inference_mode():
        assert [counted(x.clone()), counted(x + 1)] == [2, 2]
    torch.set_default_dtype(torch.float64)
    try:
        assert counted(x) == 3
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: bool(x.sum() > 0),
        lambda x: x.sum().sign().item() > 0,
        lambda x: (x.sum(0, keepdim=True) > 0).tolist()[0],
        lambda x: torch.equal(x, x.abs()),
        lambda x: torch.allclose(x, x.abs()),
        lambda x: torch.tensor([x[0].sign(), x[1].sign()]).sum() > 0,
        lambda x: torch.Tensor([x[0].sign()]) > 0,
        lambda x: len(x.tensor_split((x[:1] > 0).long())[0]),
        lambda x: torch.arange(2)[None][:, [(x[0] > 0).long()]],
    ],
)
def test_a_branch_that_flips(read):
    counted = Counted(lambda x: x * 2 if read(x) else x - 1)
    assert [counted(sign * (1 + torch.rand(4))) for sign in (1, 1, -1, 1, -1)] == [1, 1, 2, 2, 2]


def test_a_miss_comes_before_any_write_or_fault():
    def function(total, table, index):
        total += torch.rand(())
        return table[index] if index < len(table) else table.sum()

    jitted = fusee.jit(function)
    for index in (1, 9, 2, 9):
        assert_like_eager(function, lambda i=index: (torch.ones(3), torch.randn(4), torch.tensor(i)), compiled=jitted)


def test_a_read_of_a_constant_is_no_guard(graphs):
    assert Counted(lambda x: x.exp() + 1 if torch.arange(len(x)).sum() > 0 else x)(torch.randn(3)) == 1
    assert isinstance(graphs[0][0], fusee._native.CompiledRegion)


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_that_change_are_seen_without_a_compile(freeze, graphs):
    model, x = mlp(), torch.randn(4, 8)
    counted = Counted(model, freeze=freeze)
    counted(x)
    old = weakref.ref(model[0].weight)
    for change in (
        lambda: model[0].weight.mul_(2),
        lambda: model.load_state_dict(mlp().state_dict()),
        lambda: setattr(model[0].weight, "data", torch.randn(16, 8)),
        lambda: setattr(model[0], "weight", nn.Parameter(torch.randn(16, 8))),
        lambda: model.load_state_dict(mlp().state_dict(), assign=True),
        lambda: model.__setitem__(2, nn.Linear(16, 3)),
    ):
        change()
        assert counted(x) == counted(x + 1)
    assert len(graphs) == 1
    assert old() is None


def test_other_state_that_changes(monkeypatch):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.power, self.extras = mlp(), 2, [torch.ones(3)]

        def helper(self, x):
            return x * SCALE + shift

        def forward(self, x):
            return self.helper(self.inner(x.to(self.inner[0].weight.dtype))) ** self.power + sum(self.extras)

    def rebind():
        nonlocal shift
        shift = torch.zeros(3)

    shift, net, x = torch.ones(3), Net(), torch.randn(4, 8)
    counted = Counted(net)
    changes = [
        lambda: None,
        lambda: setattr(net, "power", 3),
        lambda: net.extras.append(torch.randn(3)),
        lambda: monkeypatch.setitem(globals(), "SCALE", torch.tensor(5.0)),
        rebind,
        lambda: net.inner[0].register_forward_hook(lambda _, __, y: y + 1),
        net.double,
        lambda: setattr(Net, "helper", lambda _, x: -x),
    ]
    for runs, change in enumerate(changes, 1):
        change()
        assert [counted(x), counted(x + 1)] == [runs, runs]


def test_the_attention_modules_of_pytorch():
    layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True).eval()
    counted = Counted(lambda x: layer(x, x).unflatten(2, (2, 4)))
    assert [counted(torch.randn(2, 5, 8)) for _ in range(2)] == [1, 1]


def test_an_argument_that_is_also_a_weight():
    weight = torch.randn(3)
    counted = Counted(lambda x: x - 2 * weight)
    assert [counted(weight), counted(torch.randn(3)), counted(weight)] == [1, 2, 2]


@pytest.mark.parametrize("freeze", [False, True])
def test_train_after_eval(freeze):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
    twin, jitted = copy.deepcopy(model), fusee.jit(model, freeze=freeze, fallback="error")
    for training in (False, False, True, True, False, True):
        x = torch.randn(3, 2, 6, 6)
        assert_like_eager(twin.train(training), lambda x=x: (x,), compiled=jitted.train(training))
        torch.testing.assert_close(jitted.state_dict(), twin.state_dict())


def test_a_table_that_is_filled_on_first_use():
    tables = {}

    def function(x):
        if "waves" not in tables:
            tables["waves"] = torch.arange(4.0).sin()
        return x + tables["waves"]

    counted = Counted(function)
    assert [counted(torch.randn(4)) for _ in range(4)] == [1, 2, 2, 2]


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    value: torch.Tensor
    notes: list


def test_results_keep_their_structure():
    def function(box):
        x = box.value
        return Pair({"box": Box(x + 1, ["a"])}, x.max(0)), torch.distributions.Normal(x, 2, validate_args=False)

    jitted = fusee.jit(function)
    jitted(Box(torch.zeros(3), []))[0].first["box"].notes.append("b")
    x = torch.randn(3)
    pair, normal = jitted(Box(x, []))
    assert pair.first["box"].notes == ["a"]
    torch.testing.assert_close((pair.first["box"].value, pair.second.values, normal.mean), (x + 1, x.max(), x))


def test_an_array_that_a_tensor_wraps_is_read_on_each_call():
    array = numpy.ones(3, "float32")
    counted = Counted(lambda x: x + torch.from_numpy(array))
    counted(torch.ones(3))
    array += 1
    assert counted(torch.ones(3)) == 1


def test_errors_are_those_of_eager():
    jitted = fusee.jit(lambda x, i: x[i] + 1)
    for _ in range(2):
        with pytest.raises(IndexError):
            jitted(torch.ones(3), torch.tensor([3]))
        assert jitted(torch.ones(3), torch.tensor([2])).tolist() == [2]
    with pytest.raises(TypeError, match="takes a module or a function"):
        fusee.jit(3)
    with pytest.raises(ValueError, match="max_variants cannot be '0'"):
        fusee.jit(torch.exp, max_variants=0)


def test_a_fallback_runs_in_pytorch():
    jitted = fusee.jit(lambda x: twice(x + 1).exp())
    with pytest.warns(UserWarning, match="runs these in PyTorch: fusee_test.twice"):
        jitted(torch.ones(3))
    torch.testing.assert_close(jitted(torch.zeros(3)), torch.full((3,), 2.0).exp())


def attention_block(x, heads=2):
    batch, length, width = x.shape
    q = (x + torch.arange(length)[:, None]).view(batch, length, heads, -1).transpose(1, 2) / 9
    mixed = F.scaled_dot_product_attention(q, q, q, is_causal=True).transpose(1, 2).reshape(batch * length, width)
    return mixed[: length - 1].relu_(), x.sum(1) / length


def shifted_in_place(x):
    x[:, 1:] += x[:, : x.shape[1] - 1].clone()
    return x.sum()


@pytest.mark.parametrize("function", [attention_block, shifted_in_place])
def test_an_axis_that_has_varied_needs_no_more_code(function, graphs):
    jitted = fusee.jit(function, fallback="error")
    counts = []
    for shape in [(2, 5), (2, 7), (2, 12), (3, 4), (5, 9), (4, 4), (2, 30), (2, 5)]:
        for _ in range(2):
            assert_like_eager(function, lambda shape=shape: (torch.randn(*shape, 8),), compiled=jitted)
        counts.append(len(graphs))
    assert counts == [1, 2, 2, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: min(len(x), 6) - 1] * 2,
        lambda x: x[1:] + torch.ones(len(x) % 3 + 1, 1),
        lambda x: x[:5].sum() + x[-4:].mean() * (len(x) ** 2 // 7),
        lambda x: torch.cat([part + 1 for part in x.split(4)]),
        lambda x: x[2:] * torch.ones(5 if len(x) == 3 else len(x) - 2),
    ],
)
def test_a_wrong_guess_about_sizes_is_caught(function):
    counted = Counted(function)
    for length in (4, 5, 6, 3, 9, 2, 16, 7):
        assert counted(torch.randn(length)) == counted(torch.randn(length))


def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) / 256


def test_variants_share_their_packed_weights():
    model = nn.Linear(4096, 4096)  # 64 MB
    jitted = fusee.jit(lambda x, gain: model(x) * gain, freeze=True)
    x = torch.randn(4, 4096)
    jitted(x, 1.0)
    jitted(x, 1.0)
    before = resident_megabytes()
    for gain in (2.0, 3.0, 4.0, 5.0):
        torch.testing.assert_close(jitted(x, gain), jitted(x, gain), atol=1e-3, rtol=1e-3)
        jitted(x, -gain)  # This one is never replayed.
    assert resident_megabytes() < before + 64


def test_a_wrapped_module_stands_for_its_module():
    class Net(nn.Sequential):
        def encode(self, x):
            return self.forward(x) + self(x)

    model, x = Net(*mlp()), torch.randn(4, 8)
    jitted = fusee.jit(model)
    runs = count_recordings(jitted.__call__.__self__)
    jitted.label = "a"
    assert isinstance(jitted, Net)
    assert (model.label, jitted[0], jitted.state_dict().keys()) == ("a", model[0], model.state_dict().keys())
    encoded = [jitted.encode(x) for _ in range(2)]
    assert len(runs) == 1
    torch.testing.assert_close(encoded, [2 * model(x)] * 2)
    torch.testing.assert_close(jitted[:2](x), model[:2](x))
    copy.copy(jitted).training = False
    assert model.training
    model.register_forward_hook(lambda _, __, y: y * 2)
    torch.testing.assert_close(jitted.encode(x), model.encode(x))

    model = mlp()
    jitted = fusee.jit(model)
    outer = fusee.jit(nn.Sequential(jitted, nn.Tanh()))
    for other in (copy.deepcopy(jitted), pickle.loads(pickle.dumps(jitted)), torch.compile(jitted, backend="eager")):
        torch.testing.assert_close(other(x), model(x))
    torch.testing.assert_close([outer(x), outer(-x)], [model(x).tanh(), model(-x).tanh()])


def test_a_part_that_is_under_torch_compile():
    model = mlp()
    compiled = torch.compile(model, backend="fusee")
    compiled(torch.randn(4, 8))
    counted = Counted(lambda x: compiled(x) + 1)
    if internals.can_suspend_dynamo():
        assert [counted(torch.randn(4, 8)) for _ in range(2)] == [1, 1]
    else:
        with pytest.warns(UserWarning, match="runs it in eager.*calls code under torch.compile"):
            assert [counted(torch.randn(4, 8)) for _ in range(3)] == [1, 2, 2]


class Decorated(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = mlp()

    @fusee.jit(effort="none")
    def forward(self, x):
        return self.inner(x)


def test_a_decorated_method_serves_each_instance():
    first, x = Decorated(), torch.randn(4, 8)
    first(x)
    for model in (first, Decorated(), copy.deepcopy(first)):
        model.inner[2].bias.add_(1)
        torch.testing.assert_close([model(x), model(-x)], [model.inner(x), model.inner(-x)])


def test_a_deleted_model_is_freed():
    model = mlp()
    model.fast = fusee.jit(model.forward, freeze=True)
    model.fast(torch.randn(4, 8))
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


def test_eight_threads_make_the_first_call_at_once(graphs):
    model, inputs, results = mlp(), torch.randn(8, 4, 8), {}
    counted, barrier = Counted(model, freeze=True), threading.Barrier(8)

    def work(i):
        barrier.wait()
        with torch.no_grad():
            results[i] = counted.jitted(inputs[i])

    threads = [threading.Thread(target=work, args=(i,)) for i in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(torch.stack([results[i] for i in range(8)]), model(inputs))
    assert counted(inputs[0]) == len(graphs) == 1


def test_it_needs_neither_dynamo_nor_sympy():
    source = """
        import sys, torch, fusee
        model = fusee.jit(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(True)).requires_grad_(False))
        model(torch.ones(2, 4))
        print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])
    """
    assert run_python(source).strip() == "[]"
