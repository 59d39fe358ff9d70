import pytest
import torch
import torch.nn.functional as F

from op_tables import INF, NAN, Table, aten, check, noise, runs_of

WIDE = (torch.float32, torch.float64)


def whole_numbers(dtype, *shape):
    """Their products and sums are exact, so that half types can be compared whatever the order of summation."""
    return torch.randint(-2, 3, shape).to(dtype)


def image(dtype, n):
    return [noise(dtype, 2, 4, n, 10)]


def image_with_edges(dtype, n):
    x = whole_numbers(dtype, 2, 4, n, 10)
    if dtype.is_floating_point:
        x[0, 0, 1, 1] = x[0, 0, 1, 2] = NAN
        x[0, 1, :4] = -INF
    return [x]


def image_and_statistics(dtype, n):
    return *image(dtype, n), noise(dtype, 4), noise(dtype, 4), noise(dtype, 4), noise(dtype, 4).abs() + 0.5


def image_and_filters(dtype, n):
    weight = whole_numbers(dtype, 8, 4, 3, 2)
    torch._dynamo.mark_static(weight)
    return whole_numbers(dtype, 2, 4, n, 10), weight, whole_numbers(dtype, 8)


def heads(dtype, n):
    mask = noise(dtype, 5, n)
    mask[2] = mask[3, :4] = -INF
    return noise(dtype, 2, 4, 5, 8), noise(dtype, 2, 4, n, 8), noise(dtype, 2, 4, n, 8), mask


def sequences(dtype, n):
    padding = torch.arange(n) >= torch.tensor([[n], [4], [0]])
    return noise(dtype, 3, n, 16), padding, torch.ones(n, n, dtype=torch.bool).triu(1)


def for_inference(module):
    """Such a module runs as one op. Its biases would all start at zero."""
    generator = torch.Generator().manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(0, 0.3, generator=generator)
    return module.eval()


def trained_batch_norm(x, weight, bias, mean, variance):
    mean, variance = mean.clone(), variance.clone()
    return F.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance


attention = F.scaled_dot_product_attention
flash = aten._scaled_dot_product_flash_attention_for_cpu
multi_head = for_inference(torch.nn.MultiheadAttention(16, 4, batch_first=True))
post_norm = for_inference(torch.nn.TransformerEncoderLayer(16, 4, 24, batch_first=True))
pre_norm = for_inference(
    torch.nn.TransformerEncoderLayer(16, 2, 8, activation="gelu", batch_first=True, norm_first=True)
)


def multi_head_op(x, *options):
    return aten._native_multi_head_attention(x, x + 1, -x, 16, 4, *multi_head.parameters(), *options)


RESIZING = [
    lambda x: (F.interpolate(x, scale_factor=2.0), F.interpolate(x, (7, 23)), F.interpolate(x[0], 30)),
    lambda x: (F.interpolate(x[None], (3, 9, 20)), F.interpolate(x[None], 5, mode="nearest-exact")),
    lambda x: (F.interpolate(x, 13, mode="nearest-exact"), F.interpolate(x[0], 7, mode="nearest-exact")),
    lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    lambda x: F.interpolate(x, (1, 17), mode="bilinear", align_corners=True),
    lambda x: F.interpolate(x[0], scale_factor=1.75, mode="linear"),
    lambda x: F.interpolate(x[None], (4, 6, 15), mode="trilinear"),
]

TABLES = [
    Table(
        "products",
        lambda dtype, n: [whole_numbers(dtype, 3, n, 5), whole_numbers(dtype, 3, 5, n)],
        [
            lambda a, b: (a @ b, a[0] @ b[0], a @ b[0], a[0] @ a[1, 0], a[0, 0] @ a[1, 0], a[0, 0].vdot(a[1, 0])),
            lambda a, b: (F.linear(a, a[0], b[0, 0]), torch.addmm(a[0, :, :1], a[1], b[1], beta=2, alpha=3)),
            lambda a, b: (torch.baddbmm(b[0, 0], a, b, alpha=-1), torch.addmv(b[0, 0], a[0], a[1, 0])),
            lambda a, b: torch.addmm(b[0, 0] * NAN, a[0], b[0], beta=0),
        ],
        (*WIDE, torch.bfloat16, torch.int32),
        symbolic=True,
    ),
    Table(
        "byte_products",
        lambda dtype, n: [whole_numbers(dtype, n, 8), whole_numbers(dtype, 8, 5)],
        [lambda a, b: (torch._int_mm(a, b), torch._int_mm(a[:, :7].contiguous(), b[:7]))],
        (torch.int8,),
        exact=True,
        symbolic=True,
    ),
    Table(
        "convolution",
        image_and_filters,
        [
            lambda x, w, b: (F.conv2d(x, w), F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1)), F.conv2d(x[0], w, b)),
            lambda x, w, b: (F.conv2d(x, w[:, :2], b, groups=2), F.conv2d(x, w[:4, :1], padding=1, groups=4)),
            lambda x, w, b: (F.conv1d(x[..., 0], w[..., 0], b, 2, 1), F.conv3d(x[:, None], w[:, None], b, padding=1)),
        ],
        (*WIDE, torch.bfloat16),
        symbolic=True,
    ),
    Table(
        "attention",
        heads,
        [
            lambda q, k, v, _: (attention(q, k, v), attention(q, k, v, is_causal=True, scale=0.2)),
            lambda q, k, v, mask: (attention(q, k, v, mask), attention(q, k, v, (mask > 0)[None, None])),
            lambda q, k, v, mask: attention(q, k[:, :2], v[:, :2], mask, enable_gqa=True),
            lambda q, k, v, mask: (
                attention(q[0], k[0], v[0], mask, scale=0.25),
                attention(q, k, v[..., :3], scale=0.25),
            ),
            lambda q, k, v, mask: (flash(q, k[:, :2], v[:, :2], attn_mask=mask), flash(q, k, v, 0.0, True)),
        ],
        WIDE,
        symbolic=True,
    ),
    Table(
        "norms",
        image_and_statistics,
        [
            lambda x, *_: (F.layer_norm(x, x.shape[2:]), F.layer_norm(x, (10,), x[0, 0, 0], x[0, 0, 1], 0.1)),
            lambda x, *_: (aten.native_layer_norm(x, [10], None, x[0, 0, 0], 1e-5), F.rms_norm(x, (10,), x[0, 0, 0])),
            lambda x, w, b, *_: (F.group_norm(x, 2, w, b), F.group_norm(x[..., 0], 4), F.instance_norm(x, weight=w)),
            lambda x, w, b, m, v: (F.batch_norm(x, m, v, w, b), F.batch_norm(x[..., 0, 0], m, v)),
            lambda x, w, b, m, v: aten._native_batch_norm_legit_no_training(x, w, None, m, v, 0.1, 1e-3),
            lambda x, w, b, *_: aten._native_batch_norm_legit(x, w, b, True, 0.1, 1e-5),
            lambda x, w, b, m, v: aten._native_batch_norm_legit_functional(x, w, b, m, v, True, 0.1, 1e-5),
            trained_batch_norm,
        ],
        WIDE,
        symbolic=True,
    ),
    Table(
        "half_norms",
        image_and_statistics,
        [
            lambda x, *_: F.layer_norm(x, (10,), x[0, 0, 0], x[0, 0, 1]),
            lambda x, w, b, m, v: (F.batch_norm(x, m, v, w, b), F.batch_norm(x, m.float(), v.float())),
            lambda x, w, b, *_: F.group_norm(x, 2, w.float(), b.float()),
        ],
        (torch.float16, torch.bfloat16),
    ),
    Table(
        "max_pooling",
        image_with_edges,
        [
            lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, return_indices=True), F.max_pool1d(x[0], 3, 2)),
            lambda x: F.max_pool2d(x[0], (2, 3), (3, 2), (0, 1), (1, 2), ceil_mode=True, return_indices=True),
            lambda x: F.max_pool3d(x, 2, padding=1, ceil_mode=True, return_indices=True),
            lambda x: (F.adaptive_max_pool2d(x, (4, 3), True), F.adaptive_max_pool3d(x, (2, 1, 5), True)),
        ],
        (torch.float32, torch.bfloat16, torch.int8),
        exact=True,
        symbolic=True,
    ),
    Table(
        "average_pooling",
        image,
        [
            lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool1d(x[0], 3, 1, 1, False, False)),
            lambda x: (F.avg_pool2d(x, (4, 3), (3, 2), (1, 0), True), F.avg_pool2d(x, 3, 2, 1, True, False)),
            lambda x: (F.avg_pool2d(x, 3, divisor_override=2), F.avg_pool3d(x, 2, 2, 1, True)),
            lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (4, 13)), F.adaptive_avg_pool1d(x[0], 5)),
            lambda x: (F.adaptive_avg_pool3d(x, (3, 2, 5)), aten._adaptive_avg_pool2d(x, (1, 1))),
        ],
        WIDE,
        symbolic=True,
    ),
    Table(
        "transformers",
        sequences,
        [
            lambda x, padding, future: (post_norm(x), pre_norm(x, future), post_norm(x, None, padding)),
            lambda x, padding, _: (multi_head_op(x), multi_head_op(x, padding, True, False, 1)),
            lambda x, _, future: multi_head_op(x, future, False, True, 0)[0],
        ],
        symbolic=True,
    ),
    Table("resizing", image, RESIZING),
    Table("resizing_entries", image, RESIZING, WIDE, recorded=True),
    Table("resizing_edges", image_with_edges, [lambda x: F.interpolate(x, (11, 20), mode="bilinear")], recorded=True),
    Table("batch_norm_entry", image_and_statistics, [lambda x, w, b, m, v: F.batch_norm(x, m, v, w, b)], recorded=True),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    if table.name == "transformers" and symbolic and torch.__version__ < "2.13":
        pytest.skip("this release's Dynamo cannot trace _transformer_encoder_layer_fwd with symbolic sizes")
    check(table, dtype, symbolic)
