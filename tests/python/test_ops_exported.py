"""The ops that only a graph from before dispatch holds, through .pt2 files."""

import pytest
import torch
import torch.nn.functional as F

from op_tables import FLOATS, Table, all_pairs, aten, check, noise, runs_of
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


def scores_and_classes(dtype, n):
    return noise(dtype, n, 5, 3), noise(dtype, n, 5, 3), torch.randint(5, (n, 3))


def by_reduction(loss, *arguments, **options):
    return [loss(*arguments, reduction=reduction, **options) for reduction in ("none", "mean", "sum")]


def with_gaps(x):
    return x.masked_fill(x > 1, torch.nan)


def after_writing(x, make):
    x = x.clone()
    make(x).add_(1)
    return x


VIEWS_AND_COPIES = [
    lambda x: torch.atleast_3d(x[0]),
    lambda x: torch.atleast_2d(x[0, 0], x[1, 0])[1],
    lambda x: x.dsplit(3)[1],
    torch.linalg.diagonal,
    lambda x: x.real.conj().conj_physical(),
    lambda x: torch.cartesian_prod(x[0, 0]),
    lambda x: x[0].diag(),
    lambda x: x.rot90(0),
    aten.alias_copy,
]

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
        "formulas",
        all_pairs,
        [
            lambda x, _: by_name("arcsin arccos arctan arcsinh arccosh arctanh fix real conj conj_physical isreal", x),
            lambda x, _: by_name("special_exp2 special_expm1 special_log1p special_erfc special_erfinv", x),
            lambda x, _: by_name("special_gammaln special_digamma special_psi special_i0", x.clamp(0.25, 8)),
            lambda x, _: by_name("logit special_logit sinc special_sinc special_entr special_log_ndtr", x),
            lambda x, _: (x.logit(0.1), aten.special_ndtr(x.float()), aten.special_polygamma(2, x.abs() + 1)),
            lambda x, _: by_name("mvlgamma special_multigammaln", x.float().clamp(2, 9), 3),
            lambda x, y: by_name("arctan2 logaddexp2 heaviside isclose", x, y),
            lambda x, y: (x.isclose(y, 0.5, 0.25, True), x.long().isclose(y.long(), 0.5)),
            lambda x, y: [by_name("special_xlogy special_xlog1py float_power", *z) for z in ((x, y), (x, 2), (2, x))],
            lambda x, y: (torch.isin(x, y[3:9]), torch.isin(x, y[y.shape[0] // 2 :].roll(1).abs(), invert=True)),
            lambda x, y: (torch.isin(x, 7), torch.isin(7, y), torch.isin(x, y.clamp(max=3))),
        ],
        (torch.float32, torch.bfloat16),
        exported=True,
    ),
    Table(
        "arranging",
        block,
        [
            lambda x: [by_name("atleast_1d atleast_2d atleast_3d", y) for y in (x[0, 0, 0], [x[0, 0], x[0], x])],
            lambda x: (by_name("dstack column_stack row_stack", [x[0], x[1]]), torch.column_stack([x[0, :, 0], x[1]])),
            lambda x: (by_name("vsplit hsplit dsplit", x, [1, 3]), x.vsplit(2), x[0, 0].hsplit(2), x.dsplit(3)),
            lambda x: (
                by_name("fliplr flipud fft_fftshift fft_ifftshift msort", x),
                [x.rot90(k) for k in range(-1, 3)],
            ),
            lambda x: (x[0].diag(1), x[0, :, 0].diag(-2), x[0, :2].diagflat(1), x.diag_embed(-1, 3, 0)),
            lambda x: (
                torch.linalg.diagonal(x),
                torch.block_diag(x[0], x[0, 0]),
                torch.cartesian_prod(x[0, 0], x[1, 0]),
            ),
            lambda x: [after_writing(x, make) for make in VIEWS_AND_COPIES],
            lambda x: (aten.alias_copy(x), aten.t_copy(x[0]), aten.view_copy(x, [-1]), aten.permute_copy(x, [2, 0, 1])),
            lambda x: (aten.expand_copy(x, [2, -1, -1, -1]), aten.transpose_copy(x, 0, 1), aten.unsqueeze_copy(x, 1)),
            lambda x: (aten.unfold_copy(x, 2, 3, 2), aten.diagonal_copy(x, 1, 0, 2), aten.narrow_copy(x, 0, 1, 2)),
            lambda x: (
                aten.split_with_sizes_copy(x, [1, 3]),
                aten.unbind_copy(x),
                F.pad(x, (-1, 2, 1, -2), "circular"),
            ),
        ],
        (torch.float32, torch.uint8),
        exact=True,
        symbolic=True,
        exported=True,
    ),
    Table(
        "algebra",
        matrices,
        [
            lambda x, w, b, v: (torch.tensordot(w, v, ([1], [1])), w.inner(w), w.kron(v), b.ger(w[0]), w.trace()),
            lambda x, w, b, v: (torch.linalg.multi_dot([w, w.T, w, v[0]]), torch.linalg.vecdot(x, w[0])),
            lambda x, w, b, _: (
                w.addr(b, w[0], beta=2, alpha=3),
                x.cross(x.flip(0), 1),
                torch.linalg.cross(x, -x, dim=1),
            ),
            lambda x, w, b, v: (F.bilinear(x, x[..., :2], v, b[:3]), torch.linalg.vander(w, N=3)),
            lambda x, w, *_: [torch.linspace(*ends, 5) for ends in ((w[0, 0], w[1, 1]), (w[0, 0], 2), (2, w[1, 1]))],
            lambda x, w, *_: (torch.cdist(x, w), torch.cdist(x, w, 2, "use_mm_for_euclid_dist"), F.pdist(x[0, 0], 1)),
            lambda x, w, *_: (F.pairwise_distance(x, w[0]), x.renorm(2, 1, 9), torch.linalg.matrix_norm(x)),
            lambda _, w, *__: [torch.linalg.matrix_norm(w, order, (1, 0)) for order in (1, -1, torch.inf)],
            lambda _, w, *__: torch.linalg.norm(w, "fro"),
            lambda x, *_: (torch.hann_window(12), [torch.hann_window(n, False) for n in (1, 6)]),
        ],
        (torch.float32, torch.int64),
        symbolic=True,
        exported=True,
    ),
    Table(
        "statistics",
        scores_and_classes,
        [
            lambda x, *_: (with_gaps(x).nansum(), with_gaps(x).nanmean(1), by_name("special_logsumexp", x, [1])),
            lambda x, *_: (
                aten.var_mean.default(x),
                aten.std_mean.default(x),
                by_name("var_mean std_mean", x, [1], False),
            ),
            lambda x, y, _: [by_name("quantile nanquantile", with_gaps(x), q, 0) for q in (0.3, y[0, 0].sigmoid())],
            lambda x, *_: (x.quantile(0.4, keepdim=True, interpolation="nearest"), x.quantile(0.9, -1, True)),
            lambda x, y, _: [by_name("trapezoid trapz cumulative_trapezoid", *z) for z in ((x,), (x, y), (x, y[0, 0]))],
            lambda x, *_: by_name("special_softmax special_log_softmax", x, 1),
        ],
        WIDE,
        symbolic=True,
        exported=True,
    ),
    Table(
        "losses",
        scores_and_classes,
        [
            lambda x, y, i: by_reduction(F.cross_entropy, x, i, y[0, :, 0].abs(), ignore_index=2, label_smoothing=0.25),
            lambda x, y, i: (
                F.cross_entropy(x[0, :, 0], i[0, 0]),
                F.cross_entropy(x, y.softmax(1), label_smoothing=0.5),
            ),
            lambda x, _, i: (by_reduction(F.nll_loss, x, i), aten.nll_loss(x[..., 0], i[:, 0])),
            lambda x, y, _: [by_reduction(loss, x, y) for loss in (F.mse_loss, F.l1_loss, F.soft_margin_loss)],
            lambda x, y, _: (F.smooth_l1_loss(x, y, beta=0.5), F.huber_loss(x, y, delta=2.0)),
            lambda x, y, _: F.binary_cross_entropy_with_logits(x, y.sigmoid(), y[0].abs(), pos_weight=y[1, 0].abs()),
            lambda x, y, _: (F.kl_div(x, y.relu(), reduction="sum"), F.poisson_nll_loss(x, y.abs() * 2, full=True)),
            lambda x, y, _: (F.margin_ranking_loss(x, y, y.sign(), 0.5), F.hinge_embedding_loss(x, y.sign())),
            lambda x, y, _: F.cosine_embedding_loss(x[..., 0], y[..., 0], y[:, 0, 1].sign(), 0.1),
            lambda x, y, i: (F.triplet_margin_loss(x, y, -y, swap=True), F.multilabel_margin_loss(x[:, 0], i % 4 - 1)),
        ],
        WIDE,
        symbolic=True,
        exported=True,
    ),
    Table(
        "bags",
        scores_and_classes,
        [
            lambda x, _, i: F.embedding_bag(i, x[0], mode="mean"),
            lambda x, _, i: F.embedding_bag(i.flatten(), x[0], torch.arange(0, 9, 3), mode="sum", padding_idx=-2),
        ],
        FLOATS,
        symbolic=True,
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
            lambda x, *_: F.max_pool1d(x[0], 3, 2, return_indices=True),
            lambda x, *_: F.fold(F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), x.shape[2:], (2, 3), (2, 1), 1, (1, 2)),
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
            lambda x: [
                F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], (2, 4, 5, 6), a), align_corners=a)
                for a in (False, True)
            ],
            lambda x: F.affine_grid(x[:, 0, :3, :4], (2, 1, 3, 1, 4), False),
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
        "sums_and_sequences",
        matrices,
        [
            lambda x, w, b, _: (aten.sum_to_size(x, [3, 1, 4]), aten.sum_to_size(w, [5, 1]), aten.rrelu(w)),
            lambda x, w, b, _: (
                aten.squeeze_copy(w[None, :1]),
                aten.squeeze_copy.dim(w[None], 0),
                aten.squeeze_copy.dims(w[None], [0, 1]),
            ),
            lambda x, w, b, _: (aten.norm.Scalar(w), aten.norm.ScalarOpt_dtype(w, 1, dtype=torch.float64)),
            lambda x, w, b, _: (
                aten.norm.ScalarOpt_dim(x, None, [1]),
                aten.norm.ScalarOpt_dim_dtype(x, 3, [0, 3], True, dtype=torch.float64),
            ),
            lambda x, w, b, _: (
                aten.pad_sequence([w, w[:2], x[0, 0]]),
                aten.pad_sequence([b[:1], b], True, 7.0, *(["left"] if torch.__version__ >= "2.16" else [])),
            ),
        ],
        WIDE,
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
    if torch.__version__ < "2.16" and (table.name == "statistics" or (table.name == "losses" and symbolic)):
        pytest.skip("older releases may not export quantile, and fix the sizes of some losses")
    check(table, dtype, symbolic)
