"""The ops that only a graph from before dispatch holds, through .pt2 files."""

import pytest
import torch
import torch.nn.functional as F

from op_tables import Table, all_pairs, aten, check, noise, runs_of
from test_ops_layers import WIDE, heads, image, image_and_statistics, whole_numbers
from test_ops_movement import block, block_and_indices


def by_name(names, *arguments):
    return [getattr(aten, name)(*arguments) for name in names.split()]


def matrices(dtype, n):
    return [whole_numbers(dtype, *shape) for shape in ((2, 3, n, 4), (5, 4), (5,), (3, 4, 2))]


def image_and_filters(dtype, n):
    return whole_numbers(dtype, 2, 4, n, 10), whole_numbers(dtype, 4, 2, 3, 2), whole_numbers(dtype, 4)


def sequence_and_weights(dtype, n):
    return noise(dtype, 20, n, 3), noise(dtype, 12, 6) / 2


def layer_weights(w, gates, layers, directions):
    """For 3 inputs and 3 hidden units."""
    w = w[: 3 * gates]
    widths = [3 * directions if layer else 3 for layer in range(layers) for _ in range(directions)]
    return [part for i, width in enumerate(widths) for part in (w[:, :width] + i / 8, w[:, 3:], w[:, i], -w[:, 1])]


def resized(x, mode, **options):
    return F.interpolate(x, scale_factor=1.5, mode=mode, **options), F.interpolate(x, 7, mode=mode, **options)


attention = F.scaled_dot_product_attention
COMPARISONS = "less less_equal greater greater_equal not_equal"

TABLES = [
    Table(
        "reshaping",
        block,
        [
            lambda x: (x.reshape(2, -1), x.view_as(x.flatten()), x.reshape_as(x.mT), x.ravel(), x.flatten(1)),
            lambda x: (
                x.unflatten(2, (-1, 3)),
                x[0, 0, 0].flatten(),
                x[:1].expand_as(x),
                x.broadcast_to(2, -1, -1, -1),
            ),
            lambda x: (x.movedim(0, -1), x.movedim((0, 1), (2, 0)), x.moveaxis(2, 0), x.moveaxis((1,), (0,))),
            lambda x: (x.swapaxes(0, 1), x.swapdims(1, 2), x[0].T, x[0].H, x.mH, x.adjoint(), x.mT.contiguous()),
            lambda x: (
                x.narrow(1, -3, 2),
                x.chunk(3, 2),
                x.chunk(4, 2),
                x.unsafe_chunk(2),
                aten.split.sizes(x, [1, 3]),
            ),
            lambda x: (x.tensor_split(4, 2), x.tensor_split([1, 3, 2, 9]), x.tile(2), x.tile(2, 1, 1, 2)),
            lambda x: (x.repeat_interleave(2), x.repeat_interleave(3, 1), torch.broadcast_tensors(x[:, :1], x[0])),
            lambda x: (aten.meshgrid([x[0, 0], x[0, :, 0]]), torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy")),
            lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x.permute(1, 0, 2), 2)),
            lambda x: (
                torch.concat([x, x]),
                torch.concatenate([x, x], 1),
                torch.hstack([x, x]),
                torch.vstack([x[0, 0]]),
            ),
            lambda x: (F.pad(x, (1, 2), value=2), F.pad(x, (1, 2), "circular"), F.pad(x, (1, 2, 3, 1), "reflect")),
            lambda x: (x.diff(), x.diff(2, 1, prepend=x[:, :1], append=x), (x > 0).diff(dim=0)),
            lambda x: (x.double(), x.to("cpu", torch.int32), aten.to.other(x, x > 0), x.type_as(x.long())),
            lambda x: (aten.to.dtype_layout(x, dtype=torch.int16), by_name("positive resolve_conj resolve_neg", x)),
        ],
        (torch.float32, torch.uint8),
        exact=True,
        symbolic=True,
        exported=True,
    ),
    Table(
        "taking",
        block_and_indices,
        [
            lambda x, i, j: (x.take(j), F.one_hot(i, 5), x.take_along_dim(i), x.take_along_dim(x.argsort(), 2)),
            lambda x, *_: (
                x.argsort(1, True),
                x.argsort(stable=True),
                aten.count_nonzero(x, [1]),
                aten.count_nonzero.default(x),
            ),
        ],
        exact=True,
        exported=True,
    ),
    Table(
        "spellings",
        all_pairs,
        [
            lambda x, y: [by_name(f"{COMPARISONS} subtract multiply divide true_divide", x, z) for z in (y, 2)],
            lambda x, _: [op.Scalar(x, 2) for op in (aten.subtract, aten.multiply, aten.divide, aten.true_divide)],
            lambda x, y: x.divide(y.abs() + 1, rounding_mode="floor"),
            lambda x, _: aten.divide.Scalar_mode(x, 2, rounding_mode="trunc"),
            lambda x, y: [by_name("__and__ __or__ __xor__", x.to(torch.int8), z) for z in (y > 0, 6)],
            lambda x, y: (torch.max(x, y), torch.min(x, y), x.clip(-1, 2), x.clip(y), x.isfinite(), x.square()),
            lambda x, y: (torch.where(x > y, x, 2), torch.where(x > y, 2, x), torch.where(x > y, 1, 2.0)),
            lambda x, _: by_name("absolute negative special_erf special_expit relu6 selu log_sigmoid", x),
        ],
        (torch.float32, torch.bfloat16),
        exported=True,
    ),
    Table(
        "products",
        matrices,
        [
            lambda x, w, b, _: (F.linear(x, w, b), F.linear(x, w), F.linear(x[0, 0, 0], w, b), F.linear(x, w[0])),
            lambda x, w, b, v: (x @ v, x @ w[0], w[0] @ v, w @ v, b @ b, torch.linalg.matmul(x, w.T), b.outer(w[0])),
            lambda x, w, _, v: (torch.einsum("abnk,bkj->anj", x, v), torch.einsum("...k,ok,ok", x, w, w)),
        ],
        (torch.float32, torch.bfloat16, torch.int64),
        symbolic=True,
        exported=True,
    ),
    Table(
        "windows",
        image_and_filters,
        [
            lambda x, w, b: (F.conv2d(x, w, b, 2, (1, 0), groups=2), F.conv2d(x[0], w, padding="same", groups=2)),
            lambda x, w, b: [F.conv1d(x[..., 0], w[..., 0], b, padding=p, dilation=2, groups=2) for p in (1, "same")],
            lambda x, w, _: [F.conv3d(x[:, :, None], w[:, :, None], padding=p, groups=2) for p in (1, "valid")],
            lambda x, w, b: (F.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2, (1, 2)), F.conv_transpose2d(x[0], w)),
            lambda x, w, _: (
                F.conv_transpose1d(x[..., 0], w[..., 0], stride=3),
                F.conv_transpose3d(x[:, :, None], w[:, :, None]),
            ),
            lambda x, *_: (F.unfold(x, (2, 3)), F.unfold(x[0], 2, dilation=(2, 1), padding=1, stride=(1, 3))),
            lambda x, *_: (F.max_pool1d(x[0], 3, 2, 1), F.max_pool2d(x, 2), F.max_pool3d(x, 2), F.avg_pool1d(x[0], 3)),
            lambda x, *_: (F.adaptive_avg_pool1d(x[0], 3), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool3d(x, 2)),
            lambda x, *_: F.adaptive_max_pool1d(x[0], 4, return_indices=True),
        ],
        symbolic=True,
        exported=True,
    ),
    Table(
        "resizing",
        image,
        [
            lambda x: [resized(y, mode) for y in (x[0], x, x[None]) for mode in ("nearest", "nearest-exact")],
            lambda x: (
                resized(x[0], "linear"),
                resized(x, "bilinear", align_corners=True),
                resized(x[None], "trilinear"),
            ),
            lambda x: (resized(x, "bicubic"), aten.upsample_bicubic2d(x, (5, 23), True)),
        ],
        (torch.float64,),
        symbolic=True,
        exported=True,
    ),
    Table(
        "norms",
        image_and_statistics,
        [
            lambda x, *_: (
                F.layer_norm(x, (10,), x[0, 0, 0]),
                F.rms_norm(x, (10,)),
                F.rms_norm(x, (10,), x[0, 0, 0], 1),
            ),
            lambda x, w, b, *_: (F.group_norm(x, 2, w, b), F.instance_norm(x, weight=w, bias=b), F.prelu(x, w)),
            lambda x, w, b, m, v: (F.batch_norm(x, m, v, w, b), F.instance_norm(x, m, v, use_input_stats=False)),
            lambda x, *_: (torch._weight_norm(x, x[:, :1, :1, :1]), F.cosine_similarity(x, x[0] + 1), F.normalize(x)),
            lambda x, *_: (x.softmax(2), x.log_softmax(0), torch.linalg.norm(x), torch.linalg.norm(x, 1, -1)),
            lambda x, *_: (aten.var.default(x), aten.std.default(x, False), aten.var.dim(x, [1]), aten.std.dim(x, [2])),
            lambda x, *_: by_name("dropout feature_dropout alpha_dropout feature_alpha_dropout", x, 0.5, False),
        ],
        WIDE,
        symbolic=True,
        exported=True,
    ),
    Table(
        "recurrent",
        sequence_and_weights,
        [
            lambda x, w: aten.lstm(x, [x[:4], -x[:4]], layer_weights(w, 4, 2, 2), True, 2, 0.0, False, True, False),
            lambda x, w: aten.gru(x, x[None, :, 0], layer_weights(w, 3, 1, 1)[:2], False, 1, 0.0, False, False, True),
            lambda x, w: [
                op(x, x[:2], layer_weights(w, 1, 2, 1), True, 2, 0.5, False, False, False)
                for op in (aten.rnn_tanh, aten.rnn_relu)
            ],
            lambda x, w: (
                aten.lstm_cell(x[0], [x[1], x[2]], *layer_weights(w, 4, 1, 1)),
                aten.gru_cell(x[0], x[1], w[:9, :3], w[3:, 3:]),
            ),
            lambda x, w: by_name("rnn_tanh_cell rnn_relu_cell", x[0], x[1], *layer_weights(w, 1, 1, 1)),
        ],
        WIDE,
        exported=True,
    ),
    Table(
        "attention",
        heads,
        [
            lambda q, k, v, mask: (attention(q, k, v, mask), attention(q, k, v, mask > 0), attention(q[0], k[0], v[0])),
            lambda q, k, v, _: (attention(q, k[:, :2], v[:, :2], enable_gqa=True), attention(q, k[:1], v[:1, ..., :3])),
            lambda q, k, v, _: attention(q[None], k[None], v[None], is_causal=True, scale=0.5),
        ],
        symbolic=True,
        exported=True,
    ),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    if table.name == "recurrent" and torch.__version__ < "2.13":
        pytest.skip("this release's torch.export gives an LSTM's last states one axis too many")
    check(table, dtype, symbolic)
