import copy
import itertools

import pytest
import torch
import torch._inductor.config
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from backend_checks import fused, run_python, twice


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 19), nn.GELU(), nn.LayerNorm(19), nn.Linear(19, 5))


def cnn():
    layers = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(54, 5))


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 32, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Flatten(2), layer, nn.Flatten(), nn.Linear(3 * 64, 5))


@torch._inductor.config.patch(fallback_random=True)
@pytest.mark.parametrize(("make", "freeze"), [(mlp, False), (mlp, True), (cnn, True), (transformer, False)])
def test_steps_match_eager(make, freeze):
    model = make()
    reference = copy.deepcopy(model)
    compiled = fused(model, freeze=freeze)
    for batch in (4, 4, 7):  # The new size makes the graphs symbolic.
        x, labels = torch.randn(batch, 3, 8, 8), torch.randint(5, (batch,))
        for call in (compiled, reference):
            torch.manual_seed(batch)
            functional.cross_entropy(call(x), labels).backward()
            torch.optim.SGD(call.parameters(), lr=0.01).step()
        torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])
        torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
        lambda parameters: torch.optim.Adam(parameters, lr=0.01, foreach=True, amsgrad=True),
        lambda parameters: torch.optim.SGD(parameters, lr=0.01, momentum=0.9, foreach=True),
    ],
    ids=["adamw", "adam", "sgd"],
)
def test_an_optimiser_step_is_compiled(make, graphs):
    ours = [torch.randn(5, 3, requires_grad=True), torch.randn(7, requires_grad=True)]
    theirs = copy.deepcopy(ours)
    optimiser = make(ours)
    steps = torch.compile(optimiser.step, backend="fusee", options={"fallback": "error"}), make(theirs).step
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for step in steps:
            step()
    torch.testing.assert_close(ours, theirs)
    assert 1 <= len(graphs) <= 2


def test_batch_norm_in_a_half_type_updates_its_statistics():
    model, x = nn.BatchNorm1d(4).bfloat16(), torch.randn(9, 4).bfloat16()
    reference = copy.deepcopy(model).float()
    torch.testing.assert_close(fused(model)(x), reference(x.float()).bfloat16())
    torch.testing.assert_close(model.state_dict(), reference.bfloat16().state_dict())


def test_the_backward_graph_is_compiled_too(graphs):
    def function(x, w):
        return (x @ w).tanh().sum()

    x, w = torch.randn(3, 5, requires_grad=True), torch.randn(5, 4, requires_grad=True)
    actual = torch.autograd.grad(fused(function)(x, w), (x, w))
    torch.testing.assert_close(actual, torch.autograd.grad(function(x, w), (x, w)))
    assert len(graphs) == 2


def test_a_result_that_is_a_view_can_be_written():
    def function(x):
        return x.exp().t()

    x = torch.randn(3, 5, requires_grad=True)
    actual, expected = (torch.autograd.grad(f(x * 1).sin().mul_(2).sum(), x) for f in (fused(function), function))
    torch.testing.assert_close(actual, expected)
    fused(lambda x: (x + 1).t())(x).mul_(3).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 3))


@pytest.mark.parametrize("freeze", [False, True])
def test_autocast(freeze):
    model, x = nn.Sequential(nn.Linear(24, 17), nn.ReLU()), torch.randn(4, 24)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        actual = fused(model, freeze=freeze)(x)
        assert actual.dtype == torch.bfloat16
        torch.testing.assert_close(actual, model(x))


def test_batch_norm_in_a_half_type_keeps_its_statistics_in_inference():
    def function(x, mean, variance):
        return torch._native_batch_norm_legit(x, None, None, mean, variance, False, 0.1, 1e-5)[0]

    inputs = torch.randn(3, 2, 5).half(), torch.randn(2).half(), torch.rand(2).half()
    torch.testing.assert_close(fused(function)(*inputs), function(*inputs))


def saved_by(call, x):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        return call(x), saved


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_tensor_is_saved_between_convolutions_with_its_channels_last(dynamic):
    model = nn.Sequential(nn.Conv2d(3, 10, 3), nn.BatchNorm2d(10), nn.Tanh(), nn.Conv2d(10, 4, 3, 2)).double()
    x = torch.randn(2, 3, 9, 11).double()
    result, saved = saved_by(fused(model, dynamic=dynamic), x)
    assert [tensor.stride(1) for tensor in saved if tensor.shape == (2, 10, 7, 9)] == [1]
    assert result.is_contiguous()
    actual, expected = (torch.autograd.grad(y.sin().sum(), [*model.parameters()]) for y in (result, model(x)))
    torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore:Fusee runs")
def test_pytorch_sees_a_saved_tensor_with_its_usual_strides():
    def function(x, w):
        y = functional.conv2d(x, w)
        return twice(y.sin()).flatten(1).cumprod(1).sum() + y.cos().sum()

    x, w = torch.randn(2, 3, 4, 4).double(), torch.randn(5, 3, 3, 3).double().requires_grad_()
    compiled = fused(function, fallback="allow", verify=True)
    torch.testing.assert_close(*(torch.autograd.grad(f(x, w), w) for f in (compiled, function)))


def test_checkpointing_saves_less():
    block, x = nn.Sequential(nn.Linear(8, 99), nn.GELU(), nn.Linear(99, 8)), torch.randn(40, 8)
    result, saved = saved_by(fused(lambda x: checkpoint(block, x, use_reentrant=False)), x)
    assert (40, 99) not in [tensor.shape for tensor in saved]
    assert (40, 99) in [tensor.shape for tensor in saved_by(fused(block), x)[1]]
    torch.testing.assert_close(*(torch.autograd.grad(y.mean(), [*block.parameters()]) for y in (result, block(x))))


def test_a_loss_curve_follows_eagers():
    model = transformer()
    reference = copy.deepcopy(model)
    x, labels = torch.randn(200, 16, 3, 8, 8), torch.randn(3 * 8 * 8, 5)
    curves = []
    for call in (fused(model), reference):
        optimiser = torch.optim.SGD(call.parameters(), lr=0.02)
        curves.append([])
        for batch in x:
            loss = functional.cross_entropy(call(batch), (batch.flatten(1) @ labels).argmax(1))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            curves[-1].append(loss.item())
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)
    assert sum(curves[0][-20:]) < 0.7 * sum(curves[0][:20])


def test_two_ranks_match_one_process(tmp_path):
    program = f"""
        import copy, os
        import torch
        from torch import distributed, nn

        rank = int(os.fork() == 0)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        distributed.init_process_group("gloo", "file://" + {str(tmp_path / "store")!r}, rank=rank, world_size=2)
        torch.manual_seed(0)

        class Model(nn.Sequential):
            def forward(self, x):  # Dynamo begins no frame in PyTorch's own code.
                return super().forward(x)

        model, x = Model(nn.Linear(9, 600), nn.GELU(), nn.Linear(600, 600), nn.Linear(600, 3)), torch.randn(8, 9)
        whole = copy.deepcopy(model)
        shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        compiled = torch.compile(shared, backend="fusee", options={{"fallback": "error", "effort": "none"}})
        for _ in range(3):
            for call, batch in ((compiled, x[rank::2]), (whole, x)):
                call.zero_grad()
                call(batch).square().mean().backward()
                torch.optim.SGD(call.parameters(), lr=0.1).step()
        torch.testing.assert_close(model.state_dict(), whole.state_dict())
        distributed.destroy_process_group()
        if rank == 0:
            import fusee
            print(os.wait()[1], len(fusee.reports()) > 0)
    """
    assert run_python(program) == "0 True\n"


def test_saved_tensors_are_freed_while_the_gradients_are_made():
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(1024, 1024), nn.Tanh())))
    x, compiled = torch.randn(1024, 1024), fused(model, effort="none")
    actual, expected = (torch.autograd.grad(f(x).sum(), [*model.parameters()]) for f in (compiled, model))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-2)

    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(compiled(x).sum(), [*model.parameters()])
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    assert 6 * x.nbytes < peak < 10 * x.nbytes  # Six are saved, and six are gradients.


@pytest.mark.filterwarnings("ignore:Fusee runs these in PyTorch")
def test_the_gradient_of_a_filled_value_counts_each_distinct_index():
    value = torch.tensor(2.0, requires_grad=True)
    fill = torch.compile(lambda x, index: x.index_fill(1, index, value), backend="fusee", fullgraph=True)
    fill(torch.randn(5, 5), torch.tensor([1, 1, 3, 4, 3])).sum().backward()
    assert value.grad == 15
