"""`interpolate` reads the elements that eager reads, on every way into the compiler."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import exported
import fusee
from backend_checks import assert_like_eager, fused, fusee_warnings

aten = torch.ops.aten

MODES = {1: ("linear",), 2: ("bilinear", "bicubic"), 3: ("trilinear",)}
# At a factor of 1.1 an axis of up to 9 keeps its size, and at 2.2 one of up to 4 doubles it.
SIZES = [(12, 13, 11), (8, 4, 9), (4, 17, 3), (9, 70, 4)]


def in_every_mode(x, factor):
    modes = ("nearest", "nearest-exact", *MODES[x.dim() - 2])
    return [F.interpolate(x, scale_factor=factor, mode=mode) for mode in modes]


def in_every_rank(line, image, volume):
    return [y for x in (line, image, volume) for factor in (1.1, 2.2) for y in in_every_mode(x, factor)]


def inputs_of(depth, height, width):
    """In float64, where the rounding of a position does not show."""
    shapes = [(width,), (height, width), (depth, 5, width)]
    return [torch.randn(2, 2, *shape, dtype=torch.float64) for shape in shapes]


def with_infinities(x):
    return x.masked_fill(torch.rand(x.shape) < 0.02, torch.inf)


def check_sizes(compiled, sizes):
    for size in sizes:
        inputs = list(map(with_infinities, inputs_of(*size)))
        torch.testing.assert_close(compiled(*inputs), in_every_rank(*inputs), equal_nan=True)


@pytest.fixture(autouse=True)
def untuned(fresh_compiler, monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")


def test_fixed_sizes():
    check_sizes(fused(in_every_rank, dynamic=False), SIZES[1:2])


def test_symbolic_sizes(graphs):
    compiled = fused(in_every_rank, dynamic=True)
    check_sizes(compiled, SIZES)
    assert len(graphs) == 1


def test_jit():
    with fusee_warnings() as messages:
        check_sizes(fusee.jit(in_every_rank), [size for size in SIZES for _ in range(2)])
    assert not messages


def test_jit_of_a_function_that_must_be_traced():
    def function(x):
        return in_every_mode(x.add_(1), 1.1)

    jitted = fusee.jit(function)
    for _ in range(2):
        assert_like_eager(function, lambda: (torch.randn(1, 2, 8, 4, dtype=torch.float64),), compiled=jitted)


def test_a_file(tmp_path):
    model = fusee.load(exported.save(tmp_path / "resize.pt2", in_every_rank, inputs_of(*SIZES[1])))
    check_sizes(lambda *inputs: exported.call(model, *inputs), SIZES[1:2])


@pytest.mark.parametrize("decompose", [False, True])
def test_a_file_with_a_factor_and_symbolic_sizes(tmp_path, decompose):
    def function(x):
        return in_every_mode(x, 1.1) + in_every_mode(x, 0.7)

    # In float64, 90 * 0.7 is just under 63.
    images = [inputs_of(1, *size)[1] for size in ((12, 13), (20, 9), (10, 90))]
    path = exported.save(tmp_path / "resize.pt2", function, images[:1], images[1:2], decompose)
    model = fusee.load(path, effort="none")
    for x in images[1:]:
        torch.testing.assert_close(exported.call(model, x), function(x))


def test_a_file_with_symbolic_sizes(tmp_path):
    def function(x):
        sizes = [size * 11 // 10 for size in x.shape[2:]]
        return [aten.upsample_nearest2d(x, sizes, 1.1, 1.1), aten.upsample_bilinear2d(x, sizes, False, 1.1, 1.1)]

    images = [inputs_of(*size)[1] for size in SIZES]
    model = fusee.load(exported.save(tmp_path / "resize.pt2", function, images[:1], images[1:2]))
    for x in images:
        torch.testing.assert_close(exported.call(model, x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(dynamic):
    compiled = fused(in_every_rank, dynamic=dynamic)
    for size in SIZES[:3] if dynamic else SIZES[1:2]:
        inputs = [x.requires_grad_() for x in inputs_of(*size)]
        actual, expected = compiled(*inputs), in_every_rank(*inputs)
        torch.testing.assert_close(actual, expected)
        given = [torch.randn_like(y) for y in expected]
        torch.testing.assert_close(*(torch.autograd.grad(each, inputs, given) for each in (actual, expected)))


def test_layout_and_channels_choose_between_eagers_two_rules(tmp_path):
    def function(*images):
        return [F.interpolate(x, scale_factor=1.1) for x in images]

    def make_inputs():
        images = [torch.randn(1, channels, 8, 150) for channels in (3, 4)] + [torch.randn(1, 4, 8, 3, 5)]
        return [*images, *(x.movedim(1, -1).contiguous().movedim(-1, 1) for x in images)]

    assert_like_eager(function, make_inputs, dynamic=False)
    assert_like_eager(function, make_inputs, dynamic=True)
    inputs = make_inputs()
    model = fusee.load(exported.save(tmp_path / "layouts.pt2", function, inputs))
    torch.testing.assert_close(exported.call(model, *inputs), function(*inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_position_on_the_edge_of_an_element(dtype):
    def function(x, sizes):
        return [F.interpolate(x, size, mode=mode) for size in sizes for mode in ("nearest", "nearest-exact")]

    compiled = fused(function, dynamic=True)
    for length in range(2, 40):
        for size in range(3, 120, 2):
            x = torch.arange(length, dtype=dtype)[None, None]
            arguments = [(x, [size]), (x[None], [(1, size)])]
            for each in arguments:
                assert all(map(torch.equal, compiled(*each), function(*each))), (length, size)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_smooth_resizing_of_bytes_runs_in_pytorch(mode):
    assert_like_eager(
        lambda x: F.interpolate(x, (13, 7), mode=mode),
        lambda: (torch.randint(256, (1, 3, 9, 11), dtype=torch.uint8),),
        falls_back=[f"upsample_{mode}2d"],
    )


def test_other_tracers_still_get_pytorchs_decomposition():
    def function(x):
        return F.interpolate(x, scale_factor=1.5)

    x = torch.randn(1, 1, 4, 4)
    fused(function, dynamic=True)(x)
    assert "upsample" not in make_fx(function, tracing_mode="symbolic")(x).code
