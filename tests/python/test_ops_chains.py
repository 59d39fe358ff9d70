"""Faults that show only across several ops, or only at extreme values: those of a simplifier or of a short formula."""

import torch
import torch.nn.functional as F

from op_tables import FLOATS, INF, Table, all_pairs, check, noise, runs_of


def repeated(*values):
    return lambda dtype, _: [torch.tensor(values * 7, dtype=dtype)]


def scores_and_mask(dtype, n):
    hidden = noise(torch.bool, 6, n)
    hidden[:, 0], hidden[1] = False, True
    return [noise(dtype, 2, 3, 6, 8), noise(dtype, 2, 3, n, 8), hidden]


def pooled(x):
    return F.avg_pool2d(x, 3, (2, 3), 1, ceil_mode=True)


TABLES = [
    Table(
        "zeros",
        all_pairs,
        [lambda x, y: [z.reciprocal() for z in (x.round(), x + 0.0, 0.0 - x, -(x - y), x * 0, x.ceil().abs(), x - x)]],
        FLOATS,
        exact=True,
    ),
    Table(
        "wrapping",
        all_pairs,
        [
            lambda x, y: ((x * 5).double(), (x + y).long(), (x - y).abs().sum(), (-x).long()),
            lambda x, y: (x + 2 > x, x - 1 < x, x * x >= 0, x.abs() < 0, x * 8 // 8, (x + y) // 2, (x << 3) >> 3),
        ],
        (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64),
        exact=True,
    ),
    Table(
        "casts",
        repeated(0.4, -0.7, 3.999, -3.5, 130.5, 300.25, -200.0, 1027.0, 1e-9),
        [
            lambda x: (x.long().bool(), x.int().to(x.dtype), x.bool().int(), x.to(torch.uint8), x.to(torch.int8)),
            lambda x: [(x.to(half).to(x.dtype) - x) * 1e4 for half in (torch.float16, torch.bfloat16)],
            lambda x: (x.float().double(), (x * 0 + 7) // (x * 0 + 0.7), x.floor() // 0.1),
        ],
        (torch.float32, torch.float64),
        exact=True,
    ),
    Table(
        "large",
        repeated(3e38, -2e25, 7e12, -5e3, 60.0, -88.5, 87.0),
        [
            lambda x: (x.asinh(), x.abs().acosh(), x.tanh(), x.sigmoid(), x.atan(), x.erf(), x.sin()),
            lambda x: (F.softplus(x), F.silu(x), F.mish(x), F.gelu(x / 2, approximate="tanh"), F.logsigmoid(x)),
            lambda x: (x.clamp(-88, 88).sinh(), x.clamp(-88, 88).cosh(), x.hypot(x / 2), x.logsumexp(0)),
        ],
    ),
    Table(
        "masked_rows",
        scores_and_mask,
        [
            lambda q, k, hidden: [(q @ k.mT).masked_fill(hidden, low).softmax(-1) @ k for low in (-INF, -3.4e38)],
            lambda q, k, hidden: F.scaled_dot_product_attention(q, k, k, ~hidden),
        ],
        symbolic=True,
    ),
    Table(
        "tails",
        lambda dtype, n: [noise(dtype, 2, n, 13), noise(dtype, 2, 14, n + 3)],
        [
            lambda x, y: (F.pad(x.mT, (1, 2, 0, 1), value=-1.0) * y).sum(-1),
            lambda x, _: (pooled(x), torch.func.grad(lambda x: pooled(x).sin().sum())(x)),
        ],
    ),
    Table(
        "long_sums",
        lambda dtype, _: [torch.full((3001,), 0.7, dtype=dtype)],
        [lambda x: [each.float() for each in ((x[:, None] * x).mean(), (x[:, None] + x).mean(0))]],
    ),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    check(table, dtype, symbolic)
