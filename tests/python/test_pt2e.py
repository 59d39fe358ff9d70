"""The quantize and dequantize ops of PT2E quantisation, in .pt2 files and under torch.compile."""

import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # This registers the ops.
import torch.nn.functional as F

import exported
import fusee
from op_tables import Table, check, noise, runs_of

Q = torch.ops.quantized_decomposed
I8 = (-128, 127, torch.int8)
RANGES = (I8, (0, 255, torch.uint8), (-8, 7, torch.int8), (-(2**15), 2**15 - 1, torch.int16))


def values_and_parameters(dtype, n):
    return noise(dtype, n, 4, 3) * 4, torch.rand(4) / 8 + 0.01, torch.randint(8, (4,))


def round_trip(quantize, dequantize, x, *form, **options):
    codes = quantize(x, *form)
    return codes, dequantize(codes, *form, **options)


def by_tensor(x, *form, overload="default", **options):
    ops = (getattr(op, overload) for op in (Q.quantize_per_tensor, Q.dequantize_per_tensor))
    return round_trip(*ops, x, *form, **options)


def by_channel(x, *form, **options):
    return round_trip(Q.quantize_per_channel, Q.dequantize_per_channel, x, *form, **options)


CASES = [
    lambda x, *_: [by_tensor(x, 0.037, zero, *codes) for zero in (0, 5) for codes in RANGES],
    lambda x, *_: by_tensor(x, 1e-4, 0, -(2**31), 2**31 - 1, torch.int32),
    lambda x, *_: [by_tensor(x, 0.037, 5, *I8, out_dtype=dtype) for dtype in (torch.bfloat16, torch.float64)],
    lambda x, s, z: by_tensor(x, s[:1].double(), z[0], *I8, overload="tensor"),
    lambda x, s, z: by_tensor(x, s[0], z[0], z[1] - 20, z[2] + 9, torch.int8, overload="tensor2"),
    lambda x, s, z: [by_channel(x, scales, z, 1, *codes) for scales in (s, s.double()) for codes in RANGES],
    lambda x, s, z: by_channel(x, s[:3], z[:3].to(torch.int8), -1, *I8, out_dtype=torch.float16),
    lambda x, s, _: Q.dequantize_per_channel(x.to(torch.int8), s, None, 1, *I8),
    lambda x, *_: by_tensor(x, *Q.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8), *I8, overload="tensor"),
    lambda x, *_: [Q.choose_qparams_symmetric.tensor(x, low, high, 1e-7, dtype) for low, high, dtype in RANGES[:2]],
]
DTYPES = (torch.float32, torch.bfloat16)


@runs_of(
    [
        Table("compiled", values_and_parameters, CASES, DTYPES, exact=True),
        Table("exported", values_and_parameters, CASES, DTYPES, exact=True, symbolic=True, exported=True),
    ]
)
def test_matches_eager(table, dtype, symbolic):
    check(table, dtype, symbolic)


class Layer(torch.nn.Module):
    def __init__(self, function, *shape):
        super().__init__()
        self.function = function
        self.register_buffer("codes", torch.randint(-127, 128, shape, dtype=torch.int8))
        self.register_buffer("scales", (torch.rand(shape[0]) + 1) / 128 / self.codes[0].numel() ** 0.5)
        self.register_buffer("zeros", torch.zeros(shape[0], dtype=torch.int64))
        self.register_buffer("bias", torch.randn(shape[0]) / 4)

    def forward(self, x):
        weight = Q.dequantize_per_channel(self.codes, self.scales, self.zeros, 0, -127, 127, torch.int8)
        return self.function(x, weight, self.bias)


STEP = 0.031


def observed(x, zero=3):
    return by_tensor(x, STEP, zero, *I8)[1]


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = Layer(lambda *operands: F.conv2d(*operands, padding=1), 16, 8, 3, 3)
        self.depthwise = Layer(lambda *operands: F.conv2d(*operands, padding=1, groups=16), 16, 1, 3, 3)
        self.head = Layer(F.linear, 10, 16)

    def forward(self, x):
        x = observed(self.stem(observed(x)).relu(), -128)
        x = observed(x + observed(self.depthwise(x)))
        x = observed(F.adaptive_avg_pool2d(observed(F.max_pool2d(x, 2)), 1))
        return observed(self.head(x.flatten(1)))


@pytest.mark.parametrize("route", ["file", "compile"])
def test_a_network_multiplies_in_integers(route, tmp_path):
    network, x, dump = Network(), torch.randn(4, 8, 12, 12), tmp_path / "dump"
    if route == "file":
        (actual,) = exported.call(fusee.load(exported.save(tmp_path / "m.pt2", network, (x,)), dump=str(dump)), x)
    else:
        actual = torch.compile(network, backend="fusee", options={"fallback": "error", "dump": str(dump)})(x)
    # Exact sums can round to the next code where eager's float sums do not.
    torch.testing.assert_close(actual, network(x), rtol=0, atol=STEP * 1.01)
    assert (actual == network(x)).float().mean() > 0.9
    graph = next(dump.rglob("*_run.fir")).read_text()
    dtypes = dict(re.findall(r"^(v\d+): (\w+)", graph, re.MULTILINE))
    products = re.findall(r'= (conv|matmul) (v\d+), (v\d+).* in="(?:stem|head)"', graph)
    assert [(op, dtypes[a], dtypes[b]) for op, a, b in products] == [("conv", "u8", "i8"), ("matmul", "u8", "i8")]
    if route == "file":  # There the weights' zero points are known to be 0, so no sum corrects for them.
        assert not re.search(r'= reduce .* in="(stem|head)"', graph)


def test_zero_points_that_the_program_updates_are_kept(tmp_path):
    class Drifting(Layer):
        def forward(self, x):
            self.zeros += 1
            return super().forward(x)

    layer, x = Drifting(F.linear, 4, 8), torch.randn(3, 8)
    model = fusee.load(exported.save(tmp_path / "m.pt2", layer, (x,)))
    layer.zeros.zero_()
    torch.testing.assert_close(exported.call(model, x, layer.zeros.clone())[0], layer(x))
