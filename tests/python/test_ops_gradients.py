"""The ops of backward graphs. A case calls an op, and gives its gradients for all its arguments."""

import torch
import torch.nn.functional as F

from op_tables import FLOATS, Table, all_pairs, aten, check, noise, runs_of

WIDE = (torch.float32, torch.float64)


def gradients(function, *inputs):
    def loss(*arguments):
        y = function(*arguments)
        return (y * torch.arange(y.numel(), dtype=y.dtype).sin().view(y.shape)).sum()

    return torch.func.grad(loss, tuple(range(len(inputs))))(*inputs)


def images(dtype, n):
    return noise(dtype, 2, 4, n, 7), noise(dtype, 6, 4, 3, 3) / 4, noise(dtype, 6)


def volume(x):
    return x.unflatten(1, (2, 2))


def labels(x):
    return torch.arange(x.shape[0]) % 3


def group_norm_gradients(x, weight):
    sizes = 2, 4, x[0, 0].numel(), 2
    _, mean, scale = aten.native_group_norm(x, weight, None, *sizes, 1e-5)
    return aten.native_group_norm_backward(x.sin(), x, mean, scale, weight, *sizes, [True] * 3)


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, **options)


TABLES = [
    Table(
        "convolution",
        images,
        [
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, padding=1), x, w, b),
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, stride=2, padding=(1, 0)), x, w, b),
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, stride=(2, 3)), x, w[:, :, :1, :2]),
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, stride=2, dilation=2, padding=3), x, w),
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, stride=2, groups=2), x, w[:, :2], b),
            lambda x, w, b: gradients(lambda *a: F.conv2d(*a, stride=2, padding=1, groups=4), x, w[:4, :1]),
            lambda x, w, b: gradients(lambda *a: F.conv1d(*a, stride=3), x[..., 0], w[..., 0], b),
            lambda x, w, b: gradients(F.conv3d, volume(x), w.view(6, 2, 2, 3, 3)),
            lambda x, w, b: gradients(lambda *a: F.conv_transpose2d(*a, 2, 1, 1), x, w.transpose(0, 1), b),
            lambda x, w, b: gradients(lambda *a: F.conv_transpose2d(*a, None, 1, 0, 1, 2, 2), x, w[:4]),
        ],
        (torch.float64,),
        symbolic=True,
    ),
    Table(
        "norms and attention",
        images,
        [
            lambda x, w, b: gradients(lambda x, w, b: F.layer_norm(x, (6,), w, b), x[..., :6], b.cos(), b),
            lambda x, w, b: gradients(lambda x: F.layer_norm(x, x.shape[2:]), x),
            lambda x, w, b: group_norm_gradients(x, b[:4]),
            lambda x, w, b: gradients(lambda x, w, b: F.batch_norm(x, None, None, w, b, True), x, b[:4], b[2:]),
            lambda x, w, b: gradients(lambda x, w: F.batch_norm(x, b[:4], b[2:].exp(), w), x, b[:4]),
            lambda x, w, b: aten._weight_norm_interface_backward(
                w.sin(), w, *b.abs().expand(2, 6).reshape(2, 6, 1, 1, 1), 0
            ),
            lambda x, w, b: gradients(attend, x, x.sin(), x.cos()),
            lambda x, w, b: gradients(lambda *a: attend(*a, is_causal=True, enable_gqa=True), x, x[:, :2], x[:, 2:]),
            lambda x, w, b: gradients(
                lambda *a: attend(*a, attn_mask=x[0, 0, :, :5] > 1), x, x[:, :, :5], x[:, :, 5:10]
            ),
        ],
        (torch.float64,),
        symbolic=True,
    ),
    Table(
        "pooling and sampling",
        lambda dtype, n: [noise(dtype, 2, 4, n, 7)],
        [
            lambda x: gradients(lambda x: F.max_pool2d(x, 3, 2, 1), x),
            lambda x: gradients(lambda x: F.max_pool3d(volume(x), 2, ceil_mode=True), x),
            lambda x: gradients(lambda x: F.adaptive_max_pool2d(x, 3) + F.adaptive_max_pool3d(x, (4, 3, 3)), x),
            lambda x: gradients(lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), x),
            lambda x: gradients(lambda x: F.avg_pool2d(x[..., :10, :6], 2), x),
            lambda x: gradients(lambda x: F.avg_pool3d(x, 2, ceil_mode=True), x),
            lambda x: gradients(lambda x: F.avg_pool2d(x, (5, 2), (2, 3), (2, 1), True, divisor_override=3), x),
            lambda x: gradients(lambda x: F.avg_pool2d(x[0], (4, 3), (1, 2), (1, 0), True, False), x),
            lambda x: gradients(lambda x: F.adaptive_avg_pool2d(x, (5, 16)), x),
            lambda x: gradients(lambda x: F.adaptive_avg_pool2d(x[:0], (5, 16)), x),
            lambda x: gradients(lambda x: F.adaptive_avg_pool2d(x, 3) + F.adaptive_avg_pool3d(x, (4, 3, 3)), x),
            lambda x: gradients(lambda x: F.pad(x[0], (2, 1), "replicate"), x),
            lambda x: gradients(lambda x: F.pad(F.pad(x, (2, -1, 0, 3), "replicate"), (1,) * 6, "replicate"), x),
            lambda x: gradients(lambda x: F.grid_sample(x, x[..., 1:3] / 2, align_corners=False), x),
            lambda x: gradients(lambda x: F.grid_sample(x, x[..., :2], "bicubic", "reflection", True), x),
            lambda x: gradients(lambda x: F.grid_sample(volume(x), volume(x)[..., :3], "bilinear", "border", True), x),
            lambda x: gradients(lambda x: x.masked_scatter(x > 0, x.flip(0)), x),
        ],
        (torch.float64,),
        symbolic=True,
    ),
    Table(
        "resizing",
        lambda dtype, n: [noise(dtype, 2, 3, 4, 6, n)],
        [
            lambda x: aten.upsample_nearest1d_backward(x[0, 0], [11], [4, 6, 4]),
            lambda x: aten.upsample_nearest2d_backward(x[0], [6, 11], [3, 4, 3, 5]),
            lambda x: aten.upsample_nearest3d_backward(x, [4, 6, 11], [2, 3, 2, 7, 4]),
            lambda x: aten._upsample_nearest_exact1d_backward(x[0, 0], [11], [4, 6, 4]),
            lambda x: aten._upsample_nearest_exact2d_backward(x[0], [6, 11], [3, 4, 3, 5]),
            lambda x: aten._upsample_nearest_exact3d_backward(x, [4, 6, 11], [2, 3, 2, 7, 4]),
            lambda x: aten.upsample_linear1d_backward(x[0, 0], [11], [4, 6, 4], False),
            lambda x: aten.upsample_bilinear2d_backward(x[0], [6, 11], [3, 4, 6, 5], True),
            lambda x: aten.upsample_bicubic2d_backward(x[0], [6, 11], [3, 4, 3, 5], False),
            lambda x: aten.upsample_trilinear3d_backward(x, [4, 6, 11], [2, 3, 2, 7, 4], False),
        ],
        recorded=True,
    ),
    Table(
        "losses and distances",
        lambda dtype, n: [noise(dtype, n, 5), noise(dtype, n, 5)],
        [
            lambda x, y: gradients(lambda x: F.cross_entropy(x, labels(x), y[0].exp(), ignore_index=1), x),
            lambda x, y: gradients(lambda x: F.nll_loss(x[0], labels(x)[2], reduction="none"), x),
            lambda x, y: gradients(
                lambda x: F.nll_loss(x.t()[None, :, None].contiguous(), labels(x)[None, None], reduction="sum"), x
            ),
            lambda x, y: gradients(lambda x: F.multi_margin_loss(x, labels(x), 2, 0.5, y[0]), x),
            lambda x, y: gradients(lambda x: F.multilabel_margin_loss(x, y.argsort(1) - 1, reduction="none"), x),
            lambda x, y: gradients(lambda x: F.soft_margin_loss(x, y.sign()) + F.smooth_l1_loss(x, y, beta=0.5), x),
            lambda x, y: [gradients(lambda x, y, p=p: torch.cdist(x, y[:4], p), x, y) for p in (0.5, 1, 3, torch.inf)],
            lambda x, y: gradients(F.pdist, x),
            lambda x, y: gradients(lambda x: F.embedding_bag(labels(x), x, labels(x)[:3] * 2, padding_idx=1), x),
        ],
        (torch.float64,),
    ),
    Table(
        "activations",
        all_pairs,
        [
            lambda g, x: (aten.elu_backward(g, 1.5, 1, 1, False, x), aten.elu_backward(g, 1.5, 2, 0.5, True, x)),
            lambda g, x: aten.hardswish_backward(g, x),
            lambda g, x: aten.hardtanh_backward(g, x, -1, 1),
            lambda g, x: (aten.hardshrink_backward(g, x, 0.5), aten.softshrink_backward(g, x, 0.5)),
            lambda g, x: (aten.logit_backward(g, x), aten.logit_backward(g, x, 0.1)),
        ],
        FLOATS,
    ),
    Table(
        "losses at the edges",
        all_pairs,
        [
            lambda g, x: aten.smooth_l1_loss_backward(g, x, x.flip(0), 0, 1.0),
            lambda g, x: aten.soft_margin_loss_backward(g, x, x.flip(0), 0),
        ],
        WIDE,
    ),
]


@runs_of(TABLES)
def test_table(table, dtype, symbolic):
    check(table, dtype, symbolic)
