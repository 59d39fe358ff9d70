import torch
import torch.nn.functional as F

from op_tables import INF, NAN, Table, aten, check, noise, runs_of

DTYPES = (torch.float32, torch.bfloat16, torch.uint8)


def block(dtype, n):
    return [noise(dtype, 4, n, 6)]


def block_and_indices(dtype, n):
    return noise(dtype, 4, n, 6), torch.randint(0, 4, (3, n - 2)), torch.randint(-4, 4, (n - 2,))


def block_and_places(dtype, n):
    """Sums of its elements are exact."""
    return torch.randint(1, 4, (4, n, 6)).to(dtype), torch.rand(4, n, 4).argsort(), torch.tensor([3, 0, 1])


def distinct(dtype, n):
    x = torch.randperm(24 * n).view(4, n, 6).to(dtype)
    if dtype.is_floating_point:
        x[0, 1, 2] = NAN
    return [x]


def written_through_views(x):
    y = x.clone()
    y[1:3, 2::3] = 7
    y[:, -1] += x[:, 0]
    y[0, :, 1].zero_()
    y[3].copy_(x[0, 0].long())
    return y


TABLES = [
    Table(
        "views",
        block,
        [
            lambda x: (x.view(-1, 3), x.view(2, 2, -1), x.transpose(0, 2).reshape(-1), x[0, 0, 0].view(1, 1)),
            lambda x: (x[0].t(), x[0, 0].t(), x.transpose(-1, 1), x.permute(2, 0, -2)),
            lambda x: (x[:, :1].expand(2, -1, 5, -1), x.repeat(2, 1, 2, 3), x[0, 0, 0].repeat(2)),
            lambda x: (x[:1, :, :1].squeeze(), x[:1].squeeze(0), x.squeeze(1), x[:1, :1].squeeze((0, 1, 2))),
            lambda x: (x.unsqueeze(-1), x.unsqueeze(1), x[...], x.detach(), aten.alias(x)),
            lambda x: (x[:, 2:], x[:, :-3], x[:, -4:], x[:, 1:-1:3], x[:, 5:2], x[:, -100:100], x[..., ::4]),
            lambda x: (x[:, : x.shape[1] // 2], x[:, x.shape[1] - 2 :], x[:, 3 - x.shape[1] :], x[:, x.shape[1] - 1]),
            lambda x: (x[1], x[:, -2], x.flip(1), x.flip(0, -1), x[0, 0, 0].flip(0)),
            lambda x: (x.split(4, 2), x.split([1, 0, 3]), x.chunk(2, 1), x.unbind(2)),
            lambda x: (x.unsafe_split(3), x.unsafe_split_with_sizes([1, 3])),
            lambda x: (x.unfold(1, 3, 2), x.unfold(-1, 6, 1), x[0, 0, 0].unfold(0, 1, 1)),
            lambda x: (x.diagonal(), x.diagonal(2, 1, 2), x.diagonal(-1, 2, 0), x.diagonal(9, 0, 2)),
        ],
        DTYPES,
        exact=True,
        symbolic=True,
    ),
    Table(
        "joins",
        block,
        [
            lambda x: (torch.cat([x, x[:, :2], x[:, :0]], 1), torch.cat([x.new_empty(0), x, x.long()], -1)),
            lambda x: (torch.stack([x, x + 1], -1), torch.stack([x[0, 0, 0], x[1, 1, 1]]), torch.cat([x[:0], x[:0]])),
            lambda x: (x.roll(2, 1), x.roll((-13, 4), (1, 0)), x.roll(5)),
            lambda x: (x.tril(), x.triu(2), x.tril(-1), x.tril(2**63 - 1), x.triu(1 - 2**63)),
            lambda x: (F.pad(x, (1, 2)), F.pad(x, (-1, 3, 2, -4), value=3), F.pad(x, (0, 0, -2, -2))),
            lambda x: (F.pad(x, (2, 5), "reflect"), F.pad(x, (1, -2, 3, 0), "reflect")),
            lambda x: (F.pad(x, (8, 0), "replicate"), F.pad(x, (-1, 2, 3, 1), "replicate")),
            lambda x: (F.pad(x[None], (1,) * 6, "reflect"), F.pad(x[None], (2,) * 6, "replicate")),
            lambda x: (x.slice_scatter(x[:, :3], 1, 1, 8, 3), x.slice_scatter(x[:, 2:], 1, None, -2)),
            lambda x: (x.select_scatter(x[:, 0], 1, -2), aten.copy(x, x[0, 0].double())),
            lambda x: x.diagonal_scatter(x[:3, :, 0].t(), 3, 0, 2),
            written_through_views,
        ],
        DTYPES,
        exact=True,
        symbolic=True,
    ),
    Table(
        "indexing",
        block_and_indices,
        [
            lambda x, i, _: (F.embedding(i, x[:, 0]), F.embedding(i.int(), x[0], padding_idx=1)),
            lambda x, i, _: (
                x.index_select(1, i[0]),
                x.index_select(-1, i[0, 0]),
                x[0, 0, 0].index_select(0, i[0, 0] * 0),
            ),
            lambda x, i, _: (x.gather(2, i[..., None]), x[..., 0].gather(0, i), x[0, 0].gather(0, i[0, 0])),
            lambda x, i, j: (x[j], x[:, j], x[i, j], x[:, i, j], x[i, :, j], x[j[:, None], :, j.int()], x[:, j[:0]]),
            lambda x, i, _: aten._unsafe_index(x, [None, i]),
        ],
        DTYPES,
        exact=True,
        symbolic=True,
    ),
    Table(
        "scatters",
        block_and_places,
        [
            lambda x, i, _: (
                x.scatter(2, i, x + 1),
                x.scatter(0, i[:2, :3], 3),
                x[0, 0, 0].scatter(0, i[0, 0, 0] * 0, 1),
            ),
            lambda x, i, _: (
                x.scatter_add(1, i, x),
                x.scatter(2, i, x, reduce="add"),
                x.scatter(2, i, 2, reduce="multiply"),
            ),
            lambda x, i, _: [x.scatter_reduce(1, i, x, way, include_self=way < "p") for way in ("sum", "prod", "amax")],
            lambda x, i, _: [x.scatter_reduce(2, i, x, way, include_self=False) for way in ("amin", "mean")],
            lambda x, _, j: (x.index_copy(2, j, x[..., :3]), x.index_add(0, j // 2, x[:3], alpha=2)),
            lambda x, _, j: (x.index_fill(1, -j, 5), x.index_fill(2, j[0], x[0, 0, 0])),
            lambda x, _, j: (x.index_put((j,), x[0]), x.index_put((j // 2, j // 2), x[0, :3], accumulate=True)),
            lambda x, _, j: (
                aten.index_put(x, [j[:, None], None, -j], x[0, :, 0]),
                aten.index_put(x, [None, j], x[0, 0]),
            ),
            lambda x, *_: (x.index_put((x > 0,), x[0, 0, 0]), aten._unsafe_index_put(x, [None, x[0] > 0], x[0, 0, :1])),
            lambda x, *_: x.masked_scatter(x[0] > 0, x + 1),
        ],
        (torch.float32, torch.int64),
        exact=True,
        symbolic=True,
    ),
    Table(
        "sorting",
        distinct,
        [
            lambda x: (x.sort(), x.sort(1, True), x.floor_divide(9).sort(dim=1, stable=True), x[0, 0, 0].sort()),
            lambda x: (x.topk(3), x.topk(2, 1, largest=False), x.topk(0), (x > 9).sort(stable=True, descending=True)),
        ],
        (torch.float32, torch.float16, torch.int64),
        exact=True,
        symbolic=True,
    ),
    Table(
        "steps",
        block,
        [
            lambda x: (
                torch.linspace(-1, 2.5, x.shape[1], dtype=x.dtype),
                torch.linspace(3, 4, 1),
                torch.linspace(0, 1, 0),
            )
        ],
        (torch.float32, torch.float64),
        symbolic=True,
    ),
    Table(
        "factories",
        block,
        [
            lambda x: (torch.zeros(x.shape), torch.ones(2, 0), torch.ones((), dtype=torch.bool)),
            lambda x: (torch.full((2,), 3), torch.full((2,), True), torch.full((2,), -INF), torch.full((), x.shape[1])),
            lambda x: (torch.zeros_like(x), torch.ones_like(x, dtype=torch.int8), torch.full_like(x, 2.7)),
            lambda x: (x.new_zeros(3), x.new_ones(x.shape[1], 2), x.new_full((2,), 5)),
            lambda x: (aten.zero(x), aten.fill(x, 3), aten.fill(x, x[0, 0, 0]), torch.scalar_tensor(3)),
            lambda x: (torch.empty(3).zero_(), torch.empty_like(x).fill_(1), x.new_empty(2).zero_()),
            lambda x: (torch.empty_strided((2, 3), (1, 2)).zero_(), x.new_empty_strided((2, 3), (3, 1)).zero_()),
            lambda x: torch.empty_permuted((2, 3), (1, 0)).zero_(),
            lambda x: (torch.arange(x.shape[1]), torch.arange(3, x.shape[1]), torch.arange(x.shape[1], -4, -3)),
            lambda x: (torch.arange(0, 2, 0.25), torch.arange(4.0), torch.arange(5, dtype=x.dtype), torch.arange(0)),
            lambda x: (torch.eye(3), torch.eye(x.shape[1], 4, dtype=x.dtype)),
            lambda x: (torch.tensor([1, 2]) + x[0, 0, :2], aten.lift_fresh_copy(x)),
        ],
        DTYPES,
        exact=True,
        symbolic=True,
    ),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    check(table, dtype, symbolic)
