import copy
import gc
import re
import weakref

import pytest
import torch
from torch import nn

import fusee
from backend_checks import fused, fusee_warnings, twice
from fusee import _native

X = torch.linspace(-1, 1, 4 * 24).view(4, 24)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(24, 17)
        self.norm = nn.BatchNorm1d(17)
        self.eval()

    def forward(self, x):
        return self.norm(self.linear(x))


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def packings(call, times=3):
    with _native.Timeline() as timeline:
        for _ in range(times):
            call()
    return sum(event.name == "prepare weights" for event in timeline.events())


def frozen_inputs(folder):
    return min(folder.glob("graph_0/*.fir")).read_text().count("frozen")


def swap(net):
    torch.utils.swap_tensors(net.linear.weight, nn.Parameter(torch.randn(17, 24)))


def replace_data_twice(net):
    """The second tensor may well get the address that the first one freed."""
    for _ in range(2):
        net.linear.weight.data = torch.randn(17, 24)


CHANGES = {
    "reload": lambda net: net.load_state_dict(Net().state_dict()),
    "assign": lambda net: net.load_state_dict(Net().state_dict(), assign=True),
    "in_place": lambda net: net.linear.weight.mul_(2),
    "through_a_view": lambda net: net.linear.weight[3].zero_(),
    "buffer": lambda net: net.norm.running_mean.add_(1),
    "new_parameter": lambda net: setattr(net.linear, "weight", nn.Parameter(torch.randn(17, 24))),
    "replace_data": replace_data_twice,
    "round_trip": lambda net: net.bfloat16().float(),
    "swap": swap,
}


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_weights_are_seen(freeze, graphs):
    net = Net()
    compiled = fused(net, freeze=freeze)
    compiled(X)
    for name, change in CHANGES.items():
        change(net)
        torch.testing.assert_close(compiled(X), net(X), msg=name)
    assert [region.prepared_count for region, _ in graphs] == [1]


def fused_step(net):
    with torch.enable_grad():
        net(X).square().sum().backward()
    torch.optim.AdamW(net.parameters(), lr=0.1, fused=True).step()


def update_statistics(net):
    net.train()(5 * X + 3)
    net.eval()


def prune(net):
    weight = net.linear.weight.data
    weight.mul_(weight.abs() > weight.abs().median())


def gather_into(net):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        torch.distributed.all_gather([net.linear.weight.detach()], torch.randn(17, 24))
    finally:
        torch.distributed.destroy_process_group()


UNCOUNTED_CHANGES = {
    "ema": lambda net: net.linear.weight.data.lerp_(torch.randn(17, 24), 0.01),
    "signs": lambda net: net.linear.weight.data.neg_(),
    "two_rows_swapped": lambda net: net.linear.weight.data.copy_(net.linear.weight[[1, 0, *range(2, 17)]]),
    "fused_step": fused_step,
    "statistics": update_statistics,
    "prune": prune,
    "collective": gather_into,
    "numpy": lambda net: net.linear.weight.detach().numpy()[5].fill(1),
}


@pytest.mark.parametrize("wrap", [fused, fusee.jit])
def test_changes_that_leave_the_version_alone_are_seen(wrap):
    net = Net()
    compiled = wrap(net, freeze=True)
    for name, change in UNCOUNTED_CHANGES.items():
        compiled(X)
        assert packings(lambda: compiled(X), times=2) <= 1
        change(net)
        torch.testing.assert_close(compiled(X), net(X), msg=name)
    assert packings(lambda: compiled(X)) == 0


def test_a_change_to_a_part_of_a_large_weight_is_seen():
    net, x = nn.Linear(768, 768), torch.randn(1, 768)
    compiled = fused(net, freeze=True, effort="none", threads=1)
    for head in range(12):
        compiled(x)
        net.weight.data[64 * head : 64 * (head + 1)] = 0
        torch.testing.assert_close(compiled(x), net(x))
    net.weight.data[300, 300] = 1
    assert packings(lambda: compiled(x), times=2000) == 1  # Each reads seven of the 8,191 combs, or more.
    torch.testing.assert_close(compiled(x), net(x))


def test_a_weight_that_is_read_in_place_is_always_current_and_never_packed_again():
    net, ids = nn.Sequential(nn.Embedding(5000, 24), nn.Linear(24, 17)), torch.tensor([7, 1234])
    compiled = fused(net, freeze=True)
    compiled(ids)
    net[0].weight.data[1234] = 1
    net[0].weight[7] = 2
    assert packings(lambda: torch.testing.assert_close(compiled(ids), net(ids))) == 0


def test_without_freeze_even_a_hidden_write_is_seen():
    net = Net()
    compiled = fused(net)
    compiled(X)
    net.linear.weight.data.mul_(2)
    torch.testing.assert_close(compiled(X), net(X))


def test_weights_are_packed_once_for_each_instance(graphs, tmp_path):
    nets = [Net() for _ in range(10)]
    compiled = [fused(net, freeze=True, dump=tmp_path) for net in nets]

    def call_all():
        for net, call in zip(nets, compiled, strict=True):
            torch.testing.assert_close(call(X), net(X))

    assert packings(call_all) == len(nets)
    assert len(graphs) == 1
    assert frozen_inputs(tmp_path) == 6


def test_a_deleted_model_frees_its_weights_packed_or_not(graphs):
    def run(net, x):
        return net(x)

    compiled = fused(run, freeze=True)
    nets = [Net(), Net()]
    weights = [weakref.ref(net.linear.weight.untyped_storage()) for net in nets]
    for index in range(2):
        compiled(nets[index], X)
    ((region, _),) = graphs
    assert region.prepared_count == 2
    nets.clear()
    gc.collect()
    assert region.prepared_count == 0
    assert [weight() for weight in weights] == [None, None]


def test_a_buffer_that_the_graph_writes_is_not_frozen(tmp_path):
    class Counter(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.calls.add_(1)

    net = Counter(24, 17)
    net.register_buffer("calls", torch.zeros(17))
    reference = copy.deepcopy(net)
    compiled = fused(net, freeze=True, dump=tmp_path)
    assert packings(lambda: torch.testing.assert_close(compiled(X), reference(X))) == 1
    assert frozen_inputs(tmp_path) == 2


def test_a_write_by_another_graph_is_seen():
    net = Net()
    compiled = fused(net, freeze=True)
    compiled(X)
    with fusee_warnings():
        fused(net.train(), freeze=True, fallback="allow")(X)
    net.eval()
    assert net.norm.running_mean.any()
    torch.testing.assert_close(compiled(X), net(X))


def test_weights_that_need_a_gradient_are_not_frozen(tmp_path):
    net = nn.Sequential(nn.Linear(24, 17).requires_grad_(False), nn.Linear(17, 3))
    with torch.enable_grad():
        compiled = fused(net, freeze=True, dump=tmp_path)
        compiled(X)
        net[1].weight.data.mul_(2)
        torch.testing.assert_close(compiled(X), net(X))
    assert frozen_inputs(tmp_path) == 2


def test_weights_stay_frozen_beyond_a_fallback():
    first, second = Net(), Net()

    def function(x):
        return twice(first(x)) + second(x)

    compiled = fused(function, freeze=True, fallback="allow")
    with fusee_warnings():
        compiled(X)
    assert packings(lambda: torch.testing.assert_close(compiled(X), function(X))) == 0


def test_an_effect_does_not_shift_which_inputs_are_frozen(tmp_path):
    net = Net()

    def function(x):
        torch.ops.aten._print("AOTAutograd passes a token for this, before the other inputs")
        return net(x)

    with fusee_warnings():
        torch.testing.assert_close(fused(function, freeze=True, fallback="allow", dump=tmp_path)(X), net(X))
    assert frozen_inputs(tmp_path) == 6


@pytest.mark.parametrize("first_is_ordinary", [False, True])
def test_inference_tensors_can_be_reloaded(first_is_ordinary):
    ordinary = Net()
    with torch.inference_mode():
        if first_is_ordinary:
            fused(ordinary, freeze=True)(X)
        net = Net()
        compiled = fused(net, freeze=True)
        compiled(X)
        net.load_state_dict(ordinary.state_dict())
        torch.testing.assert_close(compiled(X), ordinary(X))


def test_ordinary_weights_are_frozen_in_inference_mode(tmp_path):
    net = Net()
    compiled = fused(net, freeze=True, dump=tmp_path)
    with torch.inference_mode():
        assert packings(lambda: compiled(X)) == 1
        net.linear.weight.mul_(2)
        torch.testing.assert_close(compiled(X), net(X))
    assert frozen_inputs(tmp_path) == 6


@pytest.mark.parametrize("size", [(7, 7), (18, 13)])
def test_winograd_follows_batch_norm_and_is_near_the_exact_result(size):
    model = nn.Sequential(nn.Conv2d(40, 50, 3, padding=1), nn.BatchNorm2d(50), nn.ReLU()).eval()
    model[1].running_var.uniform_(0.5, 2)
    x = torch.randn(1, 40, *size)
    actual = fused(model, freeze=True)(x)
    assert len(fusee.reports()[-1].kernels(filter="^winograd").rows) == 1
    exact = copy.deepcopy(model).double()(x.double())
    assert (actual - exact).abs().max() < 1e-5 * exact.abs().max()


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_weights_reach_their_products_narrow(freeze, autocast):
    layers = nn.Sequential(nn.Linear(70, 48), nn.ReLU(), nn.Linear(48, 20)).eval()
    x = torch.randn(2, 9, 70)
    if not autocast:
        layers, x = layers.bfloat16(), x.bfloat16()
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        torch.testing.assert_close(fused(layers, freeze=freeze)(x), layers(x), atol=1e-2, rtol=2e-2)
    products = str(fusee.reports()[-1].kernels(filter="^matmul"))
    assert "bf16[" in products
    assert not re.search(r"f32\[\d+, ", products)  # A frozen bias is widened once.
