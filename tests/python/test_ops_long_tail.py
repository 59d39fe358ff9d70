"""Special functions, searches, order statistics, samplers, losses and distances."""

import pytest
import torch
import torch.nn.functional as F
from torch import special

from backend_checks import fused
from op_tables import INF, NAN, Table, aten, check, edges, noise, runs_of

WIDE = (torch.float32, torch.float64)


def wide_range(dtype, _):
    steps = torch.logspace(-8, 1.9, 200, dtype=dtype)
    return [torch.cat([edges(dtype), steps, -steps[::3] - 0.013])]


def with_ties(dtype, n):
    x = (noise(torch.float32, 5, n) * 2).round().to(dtype)
    if dtype.is_floating_point:
        x[0, 3] = x[0, 5] = x[1] = NAN
    return [x]


def starts(x):
    return torch.tensor([0, 2, 2, 7]), x.flatten().argsort()[:9] % 4


def onednn_lstm(x, reverse):
    weights = x[:8, :5], x[:8, 3:].cos(), x[:8, 0], x[:8, 1]
    state = x[None, :3, :2].contiguous()
    settings = reverse, [], 2, 2, 1, True, False, False, False
    inputs = x[:9].reshape(3, 3, 5), *(w.contiguous() for w in weights), state, state.sin()
    return aten.mkldnn_rnn_layer(*inputs, *settings)[:3]


TABLES = [
    Table(
        "special",
        wide_range,
        [
            lambda x: (x.lgamma(), x.digamma(), x.polygamma(0)),
            lambda x: [x[15:].double().polygamma(n) for n in (1, 2, 5)],
            lambda x: (special.zeta(x, x.flip(0).abs()), special.zeta(3, x), special.zeta(x, 2.5)),
            lambda x: (
                x.erfinv(),
                special.ndtri(x),
                special.ndtri(x.abs() ** 4),
                special.erfcx(x.double()),
                special.log_ndtr(x),
            ),
            lambda x: (x[15:].i0(), special.i1(x[15:]), special.i0e(x), special.i1e(x)),
            lambda x: (special.modified_bessel_i0(x[15:]), special.modified_bessel_i1(x[15:])),
            lambda x: (special.spherical_bessel_j0(x), x.angle(), x.round(decimals=2), x.round(decimals=-1)),
        ],
        WIDE,
    ),
    Table(
        "divisors",
        lambda dtype, n: [noise(dtype, n, 1) * 6, noise(dtype, 7)],
        [lambda a, b: (a.gcd(b), a.lcm(b))],
        (torch.int64, torch.uint8),
        exact=True,
        symbolic=True,
    ),
    Table(
        "ranks",
        with_ties,
        [
            lambda x: (x.median(), x[2:].median(), x.nanmedian(), x.median(1), x.median(0, True), x[2:].nanmedian(1)),
            lambda x: (x.nanmedian(1)[0], x.kthvalue(3)[0], x[2:].mode()[0], x[2:].double().mode(0, True)[0]),
            lambda x: (x.cummax(1), x.cummin(0), x[3, 3].cummax(0)),
            lambda x: (torch.searchsorted(x[2].sort()[0], x), torch.searchsorted(x[3].sort()[0], 1, side="right")),
            lambda x: torch.searchsorted(x[2:], x[:3, :4].contiguous(), sorter=x[2:].argsort(), out_int32=True),
            lambda x: (torch.bucketize(x, x[2].sort()[0], right=True), torch.bucketize(0.5, x[2].sort()[0])),
            lambda x: (torch.nonzero_static(x, size=4), torch.nonzero_static(x[2:] > 2, size=30, fill_value=7)),
            lambda x: aten.repeat_interleave(x[2, :4].argsort(), output_size=6),
        ],
        (torch.float32, torch.int64),
        symbolic=True,
    ),
    Table(
        "counts and scans",
        lambda dtype, n: [noise(dtype, 5, n)],
        [
            lambda x: (x.histc(7), x.histc(4, -1, 1.5), x[0, 0].histc(3)),
            lambda x: (x.logcumsumexp(1), (x * 200).logcumsumexp(0), x.masked_fill(x > 0, -INF).logcumsumexp(1)),
        ],
        WIDE,
    ),
    Table(
        "placing",
        lambda dtype, n: [noise(dtype, n, 5)],
        [
            lambda x: [
                x.index_reduce(0, starts(x)[0], x[:4] + 1, kind, include_self=False) for kind in ("mean", "amax")
            ],
            lambda x: (x.put(starts(x)[0], x[0, :4], True), x.put(torch.tensor([[-1], [3]]), x[1, :2])),
            lambda x: x.index_put((x[:, 0].argsort() < 3,), x[:3] * 2),
            lambda x: F.max_unpool2d(*F.max_pool2d(x[None], 2, return_indices=True), 2, output_size=x.shape),
            lambda x: F.max_unpool3d(*F.max_pool3d(x[None, None, :, :4], (1, 1, 2), return_indices=True), (1, 1, 2)),
            lambda x: F.embedding_bag(starts(x)[1], x, starts(x)[0], mode="sum", per_sample_weights=x[:9, 0]),
            lambda x: F.embedding_bag(starts(x)[1], x, starts(x)[0], padding_idx=1),
        ],
        WIDE,
        symbolic=True,
    ),
    Table(
        "layers",
        lambda dtype, n: [noise(dtype, n, 5)],
        [
            lambda x: (
                x.dist(x[0], 3),
                torch.cdist(x, x[:3].sin(), 1),
                aten._euclidean_dist(x, x + 9),
                F.pdist(x, 1.5),
            ),
            lambda x: aten._batch_norm_with_update_functional(x, x[0], x[1], x[2], x[3].abs(), 0.1, 1e-5),
            lambda x: torch.addbmm(x[0, :2], x[:6].view(2, 3, 5), x[:4].view(2, 5, 2), beta=2),
            lambda x: F.bilinear(x, x[:, :2], x[:6].view(3, 5, 2), x[0, :3]),
            lambda x: F.binary_cross_entropy(x.sigmoid(), (x > 1).to(x.dtype), x[0]),
            lambda x: F.multi_margin_loss(x, x.argmin(1), reduction="none"),
            lambda x: F.multilabel_margin_loss(x, x.argsort(1) - 1),
            lambda x: [
                F.grid_sample(x[None, None], x[None, None, :, :2], mode, padding, align_corners=mode == "nearest")
                for mode in ("bilinear", "nearest", "bicubic")
                for padding in ("zeros", "border", "reflection")
            ],
            lambda x: F.grid_sample(x[:8].view(1, 2, 2, 2, 5), x[None, None, None, :, :3] / 2, align_corners=False),
        ],
        (torch.float64,),
        symbolic=True,
    ),
    Table("lstm", lambda dtype, n: [noise(dtype, n, 5)], [lambda x: [onednn_lstm(x, r) for r in (False, True)]]),
]


@runs_of(TABLES)
def test_table(table, dtype, symbolic):
    if table.name == "layers" and symbolic and torch.__version__ < "2.14":
        pytest.skip("this release's Dynamo cannot trace binary_cross_entropy with a weight and symbolic sizes")
    check(table, dtype, symbolic)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.binary_cross_entropy(x, x.sigmoid()),
        lambda x: x.bernoulli(),
        lambda x: torch.multinomial(x, 2),
        lambda x: torch.normal(x, x),
        lambda x: x.log().histc(),
        lambda x: x.index_put((x > 0,), x[:3]),
        lambda x: aten.repeat_interleave(x.long(), output_size=3),
    ],
)
def test_a_value_that_eager_refuses_is_an_error(function):
    x = torch.tensor([0.5, -1, 2, 0])
    with pytest.raises((RuntimeError, IndexError)):
        function(x)
    with pytest.raises(RuntimeError, match="a value is outside the allowed range"):
        fused(function)(x)
