import torch

from op_tables import FLOATS, INF, NAN, Table, aten, check, noise, runs_of

SPLIT_AXIS = 0 if torch.__version__ >= "2.14" else 1  # The Dynamo of older releases cannot split an empty axis.


def block(dtype, n):
    return [noise(dtype, 4, n, 6)]


def rows_with_edges(dtype, n):
    x = noise(dtype, 7, n)
    x[0, 0] = x[1, 3] = x[1, 7] = NAN
    x[2] = -INF
    x[3, 2] = x[3, 9] = INF
    x[4, 5] = -INF
    x[5] = 2
    return [x]


TABLES = [
    Table(
        "sums",
        block,
        [
            lambda x: (x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.sum(1, dtype=torch.float64)),
            lambda x: (x[0, 0].prod(), x[:2].prod(0), x[0, 0, 0].sum(0), x[0, 0, 0].prod(-1, keepdim=True)),
            lambda x: (x.mean(), x.mean(1), x.mean((0, 2), keepdim=True)),
            lambda x: x.mean(-1, dtype=torch.float64),
            lambda x: (x.cumsum(1), x[:2].cumprod(0), x.cumsum(-1, dtype=torch.float64), x[0, 0, 0].cumsum(0)),
            lambda x: (x.var(), x.var(1, correction=0), x.std((0, 2), keepdim=True), x[:1].var(0)),
            lambda x: (torch.var_mean(x, 1), torch.std_mean(x, 2, correction=2)),
            lambda x: (x.norm(dim=1), x.norm(1, dim=0), x.norm(0, dim=2), x.norm(INF), x.norm(-INF), x.norm(3, dim=1)),
        ],
        (*FLOATS, torch.int8, torch.bool),
        symbolic=True,
    ),
    Table(
        "extremes",
        lambda dtype, n: rows_with_edges(dtype, n) if dtype.is_floating_point else [noise(dtype, 7, n)],
        [
            lambda x: (x.max(), x.min(), x.amax(1), x.amin(0, keepdim=True), x[3:].amax(), x.aminmax(dim=1)),
            lambda x: (x.max(1), x.min(1), x.max(0, keepdim=True), x[6, 0].max(0)),
            lambda x: (x.argmax(1), x.argmin(1), x.argmax(), x[2:].argmin(keepdim=True), x[6, 0].argmax()),
            lambda x: (x.any(), x.all(), x.any(1), x.all(0, keepdim=True), (x > 0).any((0, 1)), x.all(())),
        ],
        (torch.float32, torch.float16, torch.int64, torch.uint8, torch.bool),
        exact=True,
        symbolic=True,
    ),
    Table(
        "softmax",
        rows_with_edges,
        [
            lambda x: (x.softmax(1), x[5:].softmax(0), x.softmax(-1, dtype=torch.float64), x[6, 0].softmax(0)),
            lambda x: x.float().log_softmax(1),
            lambda x: aten._safe_softmax(x, 1),
            lambda x: (x.double().logsumexp(1), x.double().logsumexp((0, 1), keepdim=True)),
        ],
        FLOATS,
        symbolic=True,
    ),
    Table(
        "empty",
        lambda dtype, n: [noise(dtype, 0, n)],
        [
            lambda x: (x.sum(0), x.sum(1), x.prod(0), x.mean(0), x.var(0), x.norm(dim=0), x.logsumexp(0)),
            lambda x: (x.any(0), x.all(0), x.amax(1), x.argmax(1), x.cumsum(0), x.softmax(0), x.softmax(1)),
            lambda x: (x.t() @ x, x @ x.t(), x.roll(1, 0), x.flip(0), x.tril(), x.repeat(2, 2), x.split(2, SPLIT_AXIS)),
        ],
    ),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    check(table, dtype, symbolic)
