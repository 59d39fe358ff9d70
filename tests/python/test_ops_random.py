"""Random ops have eager's distributions, and follow PyTorch's seed."""

import pytest
import torch
import torch.nn.functional as F

from backend_checks import assert_like_eager, fused
from op_tables import Table, aten, compile_recorded

N = 20000
CASES = [
    lambda x: torch.rand(N),
    lambda x: torch.rand_like(x, dtype=torch.bfloat16),
    lambda x: aten.uniform(x.double(), -3, 5),
    lambda x: torch.randn(N, dtype=torch.float64),
    lambda x: torch.randn_like(x),
    lambda x: aten.normal_functional(x, 2, 3),
    lambda x: torch.normal(x, 0.3),
    lambda x: torch.normal(1.0, x),
    lambda x: torch.normal(-x, x),
    lambda x: torch.normal(1.0, 2.0, (N,)),
    lambda x: aten.log_normal(x),
    lambda x: aten.exponential(x, 3),
    lambda x: aten.cauchy(x, 1, 2),
    lambda x: aten.geometric(x, 0.2),
    lambda x: torch.randint(7, (N,)),
    lambda x: torch.randint(-(2**61), 2**62, (N,)),
    lambda x: torch.randint_like(x, 5),
    lambda x: torch.randint_like(x, -3, 5, dtype=torch.int8),
    lambda x: aten.random.to(x, 9),
    lambda x: torch.randperm(N).diff(),
    lambda x: x.bernoulli() * x,
    lambda x: aten.bernoulli.p(x, 0.3),
    lambda x: aten.bernoulli.Tensor(x, x * x) * x,
    lambda x: aten.native_dropout(x, 0.3, True)[0],
    lambda x: aten.rrelu_with_noise_functional(x - 0.9, x, 0.1, 0.9, True)[0],
    lambda x: torch.multinomial(x[::2000], N, True),
    lambda x: torch.multinomial(x[::2000].expand(N, -1), 1).flatten(),
    lambda x: torch.multinomial(x[::2000].expand(N, -1), 7)[:, 6],
]
TABLES = [Table("random", lambda dtype, _: [torch.linspace(0, 1, N, dtype=dtype)], CASES)]


def largest_gap(a, b):
    """Between two samples' distribution functions: the statistic of Kolmogorov and Smirnov."""
    a, b = a.double().sort()[0], b.double().sort()[0]
    both = torch.cat([a, b])
    return (torch.searchsorted(a, both, right=True) - torch.searchsorted(b, both, right=True)).abs().max() / N


def test_distributions_are_those_of_eager():
    def run(x):
        return [case(x) for case in CASES]

    inputs = TABLES[0].inputs(torch.float32, N)
    for i, (ours, theirs) in enumerate(zip(compile_recorded(run, inputs)(*inputs), run(*inputs), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert largest_gap(ours, theirs) < 0.025, i  # Chance gives more four times in a million.


def two_draws(x):
    return torch.rand_like(x), torch.rand_like(x).t()


def test_the_seed_decides_and_the_threads_do_not():
    x = torch.empty(300, 300)
    draws = []
    for seed, threads in ((1, 1), (1, 3), (2, 1)):
        compiled = fused(two_draws, threads=threads)
        torch.manual_seed(seed)
        draws.append(torch.stack([*compiled(x), *compiled(x)]).flatten(1))
    assert torch.equal(draws[0], draws[1])
    streams = torch.cat([draws[0], draws[2], draws[0].roll(1, 1)])
    assert (streams.corrcoef() - torch.eye(12)).abs().max() < 0.02


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_gradient_has_the_mask_of_dropout(checkpointed):
    def layer(x):
        return F.dropout(x.exp(), 0.25) * 3

    def function(x):
        return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False) if checkpointed else layer(x)

    x = torch.randn(N, requires_grad=True)
    y = fused(function)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)
    assert 0.23 < (y == 0).float().mean() < 0.27


def test_fallback_random_gives_the_numbers_of_eager():
    with torch._inductor.config.patch(fallback_random=True):
        assert_like_eager(lambda x: (torch.rand_like(x + 1) - torch.rand(8), F.dropout(x)), lambda: [torch.ones(6, 8)])
