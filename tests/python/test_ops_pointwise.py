import torch
import torch.nn.functional as F

from op_tables import ALL, FLOATS, INF, INTEGERS, NAN, Table, all_pairs, aten, check, edges, noise, runs_of

# Older releases run a clamp to NaN in PyTorch, which test_overrides.py checks.
ODD_BOUND = NAN if torch.__version__ >= "2.14" else INF


def nonzero_divisors(dtype, n):
    x, y = all_pairs(dtype, n)
    return x, y if dtype.is_floating_point else y.masked_fill(y == 0, 5)


def one_of_each_kind(_, n):
    dtypes = torch.bool, torch.uint8, torch.int8, torch.int32, torch.float16, torch.bfloat16, torch.float64
    return [noise(dtype, n) for dtype in dtypes]


TABLES = [
    Table(
        "unary",
        all_pairs,
        [
            lambda x, _: (x.abs(), -x),
            lambda x, _: (x.sign(), x.sgn(), x.signbit()),
            lambda x, _: (x.floor(), x.ceil(), x.trunc(), x.round()),
            lambda x, _: x.frac(),
            lambda x, _: ~x,
            lambda x, _: (x.logical_not(), x.isnan(), x.isinf(), x.isposinf(), x.isneginf()),
            lambda x, _: (x.nan_to_num(), x.nan_to_num(1.0, 2.0, -3.0)),
            lambda x, _: (x.relu(), F.relu6(x), F.threshold(x, 1, 5)),
            lambda x, _: F.hardtanh(x.float()),
            lambda x, _: (F.hardshrink(x), F.leaky_relu(x, 0.3)),
            lambda x, _: (x.bool(), x.half(), x.bfloat16(), x.double()),
            lambda x, _: x.clamp(-50, 100).nan_to_num().to(torch.uint8) if x.is_floating_point() else x.short(),
        ],
        ALL,
        exact=True,
    ),
    Table(
        "special",
        lambda dtype, n: [edges(dtype) if dtype.is_floating_point else noise(dtype, n)],
        [
            lambda x: (x.reciprocal(), x.sqrt(), x.rsqrt()),
            lambda x: (x.exp(), x.exp2(), x.expm1()),
            lambda x: (x.log(), x.log2(), x.log10(), x.log1p()),
            lambda x: (x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan()),
            lambda x: (x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.acosh(), x.atanh()),
            lambda x: (x.erf(), x.erfc(), x.sigmoid(), x.deg2rad(), x.rad2deg()),
        ],
        (*FLOATS, torch.int32),
    ),
    Table(
        "activations",
        lambda dtype, n: [torch.cat([edges(dtype), noise(dtype, 4 * n + 1) * 3]).view(-1, 2)],
        [
            # Contiguous input would go to oneDNN, whose AVX-512 code alone gives NaN for infinity.
            lambda x: (F.gelu(x.T), F.gelu(x, approximate="tanh")),
            lambda x: (F.silu(x), F.mish(x), F.logsigmoid(x), F.glu(x)),
            lambda x: (F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0)),
            lambda x: (F.softplus(x), F.softplus(x, 2, 3)),
            lambda x: (F.hardsigmoid(x), F.hardswish(x), F.softshrink(x, 0.3)),
            lambda x: F.prelu(x, x[3]),
        ],
        FLOATS,
    ),
    Table(
        "binary",
        all_pairs,
        [
            lambda x, y: (x + y, x * y, x / y),
            lambda x, y: (x - y, torch.rsub(x, y), torch.sub(x, y, alpha=2)),
            lambda x, y: (x == y, x != y, x < y, x <= y, x > y, x >= y),
            lambda x, y: (x.logical_and(y), x.logical_or(y), x.logical_xor(y)),
            lambda x, y: (x & y, x | y, x ^ y),
            lambda x, y: (x << y, x >> y, x.bitwise_left_shift(y), x.bitwise_right_shift(y)),
            lambda x, y: x.copysign(y.nan_to_num()),
            lambda x, y: (torch.where(x > y, x, y), x.masked_fill(y > 0, 1), x.masked_fill(y > 0, x[3])),
            # Adding 0 clears the sign of a zero, which eager's loops do not agree on here.
            lambda x, y: (x.maximum(y) + 0, x.minimum(y) + 0, x.fmax(y) + 0, x.fmin(y) + 0),
            lambda x, y: (x.clamp(y, y + 2) + 0, x.clamp_min(y + 1) + 0, x.clamp_max(y + 1) + 0),
        ],
        ALL,
        exact=True,
    ),
    Table(
        "division",
        nonzero_divisors,
        [
            lambda x, y: (x // y, x.div(y, rounding_mode="floor"), x.div(y, rounding_mode="trunc")),
            lambda x, y: (x % y, x.fmod(y), 7 % y),
            lambda x, _: (x // 3, x % 3, x.fmod(3), x // 0.1, x % -0.7, x.div(0.3, rounding_mode="trunc")),
        ],
        (*FLOATS, *INTEGERS),
        exact=True,
    ),
    Table(
        "numbers",
        all_pairs,
        [
            lambda x, _: (x + 0.1234, x * 0.1234, x / 0.1234, x + 300, x * True),
            lambda x, _: (0.1234 - x, x - 0, x + -0.0),
            lambda x, _: (x == 0.3, x != 1, x < -1, x <= 0.3, x > 300, x >= 0),
            lambda x, _: (x.clamp(1, 5), x.clamp(max=2.5), x.clamp_min(1), x.clamp_max(2), x.clamp(min=ODD_BOUND)),
            lambda x, y: (x.copysign(-1), torch.where(y > 0, x, -INF)),
            lambda x, _: (x & 6, x | 6, x ^ 6, x << 2, x >> 2),
            lambda x, _: (torch.bitwise_and(6, x), torch.bitwise_or(6, x), torch.bitwise_xor(6, x)),
            lambda x, _: (x.bitwise_left_shift(2), x.bitwise_right_shift(2)),
            lambda x, _: (torch.bitwise_left_shift(9, x), torch.bitwise_right_shift(9, x)),
            lambda x, _: (aten.add.Scalar(x, 2, 4), aten.sub.Scalar(x, 2), aten.mul.Scalar(x, 3)),
            lambda x, _: (aten.div.Scalar(x, 3), aten.floor_divide.Scalar(x, 3)),
            lambda x, _: aten.div.Scalar_mode(x, 3, rounding_mode="floor"),
        ],
        (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.uint8),
        exact=True,
    ),
    Table(
        "formulas",
        all_pairs,
        [
            lambda x, _: (x**0, x**1, x**2, x**3, x**4, x**5),
            lambda x, _: (x**0.5, x**-0.5, x**-1.0, x**-2.0, x**1.7),
            lambda x, y: (x**y, 2**y, 1**y),
            lambda x, y: (x.atan2(y), x.xlogy(y), x.xlogy(2), torch.xlogy(2, y)),
            lambda x, y: (x.hypot(y), x.logaddexp(y)),
            lambda x, y: (x.lerp(y, 0.25), x.lerp(y, 0.75), x.lerp(y, x.nan_to_num().sign())),
            lambda x, y: x.addcmul(y, x, value=2),
            lambda x, y: x.addcdiv(y, x, value=2),
        ],
        (*FLOATS, torch.int32, torch.uint8),
    ),
    Table(
        "promotion",
        one_of_each_kind,
        [
            lambda b, u8, i8, i32, *_: (b + u8, u8 + i8, i8 * i32, u8 < i8, b + 1, b + 1.5, b + True),
            lambda b, u8, i8, i32, f16, bf16, f64: (f16 + bf16, i32 * f16, f64 - bf16, i32 / i8, torch.cat([u8, i8])),
            lambda b, u8, i8, i32, f16, bf16, f64: (u8 + i32[0], f16 + f64[0], f16 * f64[0], f64[0] * f16, i8 + f64[0]),
            lambda b, u8, i8, i32, f16, bf16, f64: (b + i8[0], u8[0] + i8[0], f16[0] * 2.5, i32[0] * 2.5),
            lambda b, u8, i8, i32, f16, bf16, f64: (torch.where(b, i32, f16), i8.clamp(f16, f64[0]), i8.clamp(0.5)),
            lambda b, *_: torch.ops.prims.convert_element_type(b, torch.int16),
        ],
        exact=True,
    ),
    Table(
        "sizes_as_numbers",
        lambda dtype, n: [noise(dtype, n, 3)],
        [
            lambda x: (x * x.shape[0], x / x.numel(), x + (3 - x.shape[0]), x > x.shape[0] - 11),
            lambda x: (x.clamp(max=x.shape[0] - 10), x.masked_fill(x > 0, x.shape[0])),
            lambda x: x[:, None] - x[None, :, :1],
        ],
        symbolic=True,
    ),
]


@runs_of(TABLES)
def test_matches_eager(table, dtype, symbolic):
    check(table, dtype, symbolic)
