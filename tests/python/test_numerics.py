"""Long sums, the range of variances, the reach of values that are not finite, and the floating-point mode."""

import contextlib
import ctypes
import itertools
import platform

import numpy
import onnx
import pytest
import torch
import torch.nn.functional as F

import fusee
from backend_checks import fused, run_python
from onnx_models import save
from op_tables import INF, NAN


def relative_error(actual, exact):
    return ((actual.double() - exact).abs() / exact.abs()).max().item()


def long_sums(a, b):
    image, gradient = a.T.reshape(1, 4, 1, -1), b.T.reshape(1, 4, 1, -1)
    return [
        a.T @ b,
        torch.bmm(a.T.reshape(2, 2, -1), b.expand(2, -1, -1)),
        a.T @ b[:, 0],
        a[:, 0] @ b,
        a.sum(0),
        torch.nn.grad.conv2d_weight(image, (4, 4, 1, 1), gradient),
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2**-8)])
def test_a_long_sum_over_a_symbolic_length_stays_accurate(dtype, tolerance):
    compiled = fused(long_sums, dynamic=True)
    for length in (7, 16_385, 1_000_003):
        a, b = (torch.full((length, 4), value, dtype=dtype) for value in (0.1, 0.3))
        for actual, exact in zip(compiled(a, b), long_sums(a.double(), b.double()), strict=True):
            assert relative_error(actual, exact) < tolerance


def test_a_long_sum_of_float64_stays_accurate():
    x = torch.full((2_000_000, 2), 0.1, dtype=torch.float64)
    sums, products = fused(lambda x: (x.sum(0), x.T @ x), dynamic=True)(x)
    assert relative_error(sums, torch.tensor(2e5, dtype=torch.float64)) < 1e-12
    assert relative_error(products, torch.tensor(2e4, dtype=torch.float64)) < 1e-12


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_over_many_keys_stays_accurate(dynamic):
    query, keys, values = torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 10**6, 4), torch.full((1, 1, 10**6, 4), 0.1)
    actual = fused(F.scaled_dot_product_attention, dynamic=dynamic)(query, keys, values)
    assert relative_error(actual, torch.tensor(0.1, dtype=torch.float64)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_variances_hold_eagers_range(dtype):
    def moments(x):
        return x.std(), x.std(0), x.var(1), torch.var_mean(x, 1), torch.std_mean(x, 1)

    compiled = fused(moments)
    noise = torch.randn(3, 1000, dtype=torch.float64)
    largest = torch.full_like(noise, torch.finfo(dtype).max)
    for wide in (noise * 1e18, noise.abs() * 1e37, noise * 1e-25, noise + 1e6, largest):
        x = wide.to(dtype)
        if wide is largest:
            exact = tuple(moments(torch.zeros_like(noise))[:3]) + ((noise[:, 0] * 0, largest[:, 0]),) * 2
        else:
            exact = moments(x.double())
        expected = torch.utils._pytree.tree_map(lambda y: y.to(dtype), exact)
        torch.testing.assert_close(compiled(x), expected, rtol=max(torch.finfo(dtype).eps, 1e-9), atol=0)


def with_value(x, place, value):
    x = x.clone()
    x[place] = value
    return x


@pytest.mark.parametrize("size", [(7, 7), (18, 13)])
def test_winograd_keeps_an_extreme_value_to_the_outputs_that_it_touches(size):
    layer = torch.nn.Conv2d(35, 40, 3, padding=1).requires_grad_(False)
    layer.weight[3, 5] = 0
    compiled = fused(layer, freeze=True)
    x = torch.randn(2, 35, *size)

    def check(x):
        exact = F.conv2d(F.pad(x.double(), [1] * 4), layer.weight.double(), layer.bias.double())
        torch.testing.assert_close(compiled(x), exact.float(), rtol=1e-5, atol=2e-5, equal_nan=True)

    for value, pixel in itertools.product((NAN, INF, -INF, 3e38, -1e30), ((0, 0), (4, 3), (-1, -1))):
        check(with_value(x, (1, 5, *pixel), value))
    assert len(fusee.reports()[-1].kernels(filter="^winograd").rows) == 1
    for value in (NAN, INF):
        layer.weight[20, 34, 0, 2] = value
        check(x)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("channels", "window", "dilation"), [(21, 3, 1), (32, 5, 2)])
def test_a_depthwise_convolution_multiplies_the_zeros_of_a_pad(channels, window, dilation, frozen):
    weight = torch.nn.Parameter(torch.randn(channels, 1, window, window), requires_grad=False)

    def layer(x):
        return F.conv2d(F.pad(x, (1, 2, 3, 11)), weight, groups=channels, dilation=dilation)

    compiled, x = fused(layer, freeze=frozen), torch.randn(2, channels, 6, 13)
    for value, tap in itertools.product((NAN, INF), (0, 1, -1)):
        weight.normal_()[-1, 0, tap, 1] = value
        torch.testing.assert_close(compiled(x), layer(x), rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(("name", "value"), [("running_var", -1e-5), ("weight", INF), ("weight", -INF)])
def test_a_batch_norm_with_an_infinite_scale_gives_eagers_infinities_or_is_refused(name, value):
    norm = torch.nn.BatchNorm2d(6, eps=1e-5)
    model = torch.nn.Sequential(torch.nn.Conv2d(6, 6, 3), norm).eval().requires_grad_(False)
    norm.running_mean.fill_(0.1)
    frozen, x = fused(model, freeze=True), torch.randn(2, 6, 8, 8)
    torch.testing.assert_close(frozen(x), model(x))

    getattr(norm, name)[1] = value
    with pytest.raises(RuntimeError, match="an infinite scale cannot be folded"):
        frozen(x)
    assert model(x).isinf().any()
    torch.testing.assert_close(fused(model)(x), model(x), equal_nan=True)

    getattr(norm, name)[1] = NAN
    torch.testing.assert_close(frozen(x), model(x), equal_nan=True)


def test_a_file_with_an_infinite_scale_after_a_convolution_is_refused(tmp_path):
    text = "g (float[1, 2, 3] x) => (y) { c = Conv (x, w)  y = Mul (c, s) }"
    path = save(tmp_path / "model.onnx", text, w=numpy.float32([[[2], [-1]]] * 2), s=numpy.float32([[1], [INF]]))
    x = numpy.ones((1, 2, 3), "float32")
    with pytest.raises(RuntimeError, match="an infinite scale cannot be folded"):
        fusee.load(path)(x)
    numpy.testing.assert_array_equal(fusee.load(path, freeze=False)(x)[0].reshape(2, 3), [[1] * 3, [INF] * 3])


def scattered(x, w, stride, padding, output_padding, groups, dilation):
    """A transposed convolution by its definition. Some of eager's kernels multiply a weight with padding."""
    sizes = [
        (n - 1) * s + (k - 1) * d + 1 + extra
        for n, s, k, d, extra in zip(x.shape[2:], stride, w.shape[2:], dilation, output_padding, strict=True)
    ]
    y = x.new_zeros(len(x), groups * w.shape[1], *sizes)
    for tap in itertools.product(*map(range, w.shape[2:])):
        places = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, x.shape[2:], stride, strict=True)
        ]
        weights = w[..., *tap].reshape(*w.shape[:2], *[1] * len(tap))
        y[..., *places] += (x.unsqueeze(2) * weights).unflatten(1, (groups, -1)).sum(2).flatten(1, 2)
    return y[..., *(slice(p, n - p) for p, n in zip(padding, sizes, strict=True))]


# The weight's shape, and then the stride, padding, output padding, groups and dilation.
TRANSPOSED = [
    ((4, 1, 3, 3), (2, 2), (0, 0), (0, 0), 1, (1, 1)),
    ((12, 20, 3, 3), (1, 1), (1, 3), (0, 0), 1, (1, 1)),
    ((12, 5, 4, 5), (2, 3), (1, 2), (1, 2), 2, (1, 1)),
    ((6, 3, 3, 4), (2, 4), (1, 0), (0, 3), 1, (3, 2)),
    ((6, 1, 3, 4), (1, 2), (0, 1), (0, 1), 6, (2, 1)),
    ((32, 32, 3, 5), (1, 2), (1, 0), (0, 0), 1, (1, 1)),
    ((5, 3, 4, 7), (1, 3), (2, 4), (0, 2), 1, (1, 1)),
    ((5, 6, 3, 3), (2, 2), (1, 1), (1, 1), 1, (1, 1)),
    ((9, 2, 2), (5,), (1,), (4,), 1, (1,)),
    ((2, 3, 3, 1, 2), (2, 2, 1), (1, 0, 0), (1, 1, 0), 1, (1, 1, 1)),
]


@pytest.mark.parametrize("case", TRANSPOSED, ids=str)
@pytest.mark.parametrize("frozen", [False, True])
def test_a_transposed_convolution_keeps_an_extreme_value_to_the_outputs_that_it_touches(case, frozen):
    shape, stride, padding, output_padding, groups, dilation = case
    x = torch.randn(2, shape[0], *(7, 8, 3)[: len(stride)])
    weight = torch.nn.Parameter(torch.randn(shape), requires_grad=False)

    def layer(x):
        return torch.convolution(x, weight, None, stride, padding, dilation, True, output_padding, groups)

    compiled = fused(layer, freeze=frozen)
    if frozen:
        torch._dynamo.mark_dynamic(x, 2)

    def check(x):
        exact = scattered(x.double(), weight.double(), *case[1:])
        torch.testing.assert_close(compiled(x), exact.float(), rtol=1e-4, atol=3e-4, equal_nan=True)

    torch.testing.assert_close(compiled(x), layer(x), rtol=1e-4, atol=3e-4)
    for value in (NAN, -INF):
        check(with_value(x, (1, 1, *[2] * len(stride)), value))
    for value, tap in itertools.product((NAN, INF), (0, -1)):
        weight.normal_()[1, 0, *[tap] * len(stride)] = value
        check(x)


@pytest.mark.parametrize("groups", [1, 12])
def test_a_strided_convolutions_gradient_keeps_nan_to_the_inputs_that_it_touches(groups):
    def of_input(weight, gradient):
        return torch.nn.grad.conv2d_input((2, 12, 10, 11), weight, gradient, 2, 1, groups=groups)

    compiled = fused(of_input)
    weight, gradient = torch.randn(12, 12 // groups, 3, 3), torch.randn(2, 12, 5, 6)
    for inputs in (
        (weight, with_value(gradient, (0, 1, 2, 3), NAN)),
        (with_value(weight, (1, 0, 0, 0), NAN), gradient),
    ):
        exact = of_input(*(x.double() for x in inputs))
        torch.testing.assert_close(compiled(*inputs), exact.float(), rtol=1e-4, atol=1e-4, equal_nan=True)


@contextlib.contextmanager
def flushing_denormals():
    assert torch.set_flush_denormal(True)
    try:
        yield
        assert torch.tensor(1e-30) * 1e-10 == 0, "the caller's mode was lost"
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def rounding_upward():
    libm = ctypes.CDLL("libm.so.6")
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    assert libm.fesetround(upward) == 0
    try:
        yield
        assert libm.fegetround() == upward, "the caller's mode was lost"
    finally:
        libm.fesetround(0)


@pytest.mark.parametrize("mode", [flushing_denormals, rounding_upward])
def test_a_graph_that_is_compiled_in_another_mode_serves_the_default_one(mode):
    weight = torch.nn.Parameter(torch.tensor([1e-30, 0.7] * 4), requires_grad=False)

    def function(x):
        return x * (torch.full((8,), 1e-30) * 1e-10), x * 1e-40, x * (torch.full((8,), 0.7) / 3), x * (weight * 1e-10)

    compiled, x = fused(function, freeze=True), torch.ones(8)
    with mode():
        compiled(x)
    torch.testing.assert_close(compiled(x), function(x), rtol=0, atol=0)


@pytest.mark.parametrize("mode", [flushing_denormals, rounding_upward])
def test_a_file_that_is_loaded_in_another_mode_serves_the_default_one(mode, tmp_path):
    weight = numpy.array([1e-30, 0.7], "float32")
    text = """g (float[2] x) => (y, z) {
        small = Constant <value_float = 1e-10> ()
        scaled = Mul (weight, small)
        y = Mul (x, scaled)
        negative = Neg (x)
        z = LeakyRelu <alpha = 1.0> (negative)
    }"""
    path = save(tmp_path / "model.onnx", text, weight=weight)
    proto = onnx.load(path)
    proto.graph.node[-1].attribute[0].f = 1e-40
    onnx.save(proto, path)
    with mode():
        model = fusee.load(path)
    y, z = model(numpy.ones(2, "float32"))
    numpy.testing.assert_array_equal(y, weight * numpy.float32(1e-10))
    numpy.testing.assert_array_equal(z, numpy.float32(-1e-40))


def test_threads_that_a_compile_starts_keep_the_callers_mode():
    """They are torch's threads too, and a thread inherits its mode."""
    source = """
        import numpy, torch, fusee
        torch.set_num_threads(2)
        torch.set_flush_denormal(True)
        weight = torch.nn.Parameter(torch.from_numpy(numpy.full((1024, 1024), 1e-30, "float32")), requires_grad=False)
        torch.compile(lambda x: x @ weight, backend="fusee", options={"freeze": True})(torch.ones(3, 1024))
        print((weight * 1e-10).view(torch.int32).count_nonzero().item())
    """
    assert run_python(source) == "0\n"
