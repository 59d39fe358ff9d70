"""Complex arithmetic in .pt2 files, between real inputs and outputs."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import exported
import fusee


def inputs_of(n, dtype=torch.float32):
    return torch.randn(n, 4, 2, dtype=dtype), torch.randn(4, 2, dtype=dtype), torch.randn(n, 4, dtype=dtype)


def of_pairs(case):
    """Passes the first two inputs as complex tensors, and returns complex results as pairs."""

    def function(x, y, r):
        results = tree_leaves(case(torch.view_as_complex(x.clone()), torch.view_as_complex(y), r))
        return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in results]

    return function


def check(path, model, inputs, others, decompose=False):
    loaded = fusee.load(exported.save(path / "m.pt2", model, inputs, others, decompose), effort="none")
    for given in (inputs, others):
        torch.testing.assert_close(exported.call(loaded, *given), tree_leaves(model(*given)), equal_nan=True)


def written(z, w, r):
    row, part = z[0], z.imag
    z *= w
    z[1] = w
    z[:, 2:] += r[:, :2]
    z.real.mul_(2)
    total = torch.zeros_like(z)
    total[:, 1] = 2j
    total[:, 2] = z.imag[:, 0]
    return z, row, part, total, torch.view_as_real(z + 1).mul_(3)


def copies_are_not_views(z, w, r):
    r = r.clone()
    results = z + r, z - 0, torch.complex(r, r), r.to(z.dtype), z.conj_physical(), z.T.reshape(-1)
    r += 1
    z += w
    return results


def in_regions(z, w, r):
    with torch.no_grad():
        turns = torch.polar(torch.ones_like(r), r) * w
    return torch.cond(r.sum() > 0, lambda a, b: a * b, lambda a, b: a - b, (z, turns))


CASES = {
    "parts": lambda z, w, r: (
        z.real,
        z.imag,
        z.abs(),
        z.angle(),
        z.conj(),
        z.mH,
        torch.complex(r, r[0]),
        torch.polar(r.abs(), r[0]),
    ),
    "arithmetic": lambda z, w, r: (z + w, w - z, z * w, z / w, w / z, -z, z.exp(), z.log(), z**2, z.add(w, alpha=2j)),
    "mixed": lambda z, w, r: (
        w + r,
        r - w,
        w * r,
        r / w,
        w / r,
        1 - z,
        2 / z,
        z * (1 + 2j),
        (1j * r).exp(),
        z * (r > 0),
    ),
    "sizes": lambda z, w, r: (z / z.shape[0], z.new_ones(z.shape[0]) * 2, torch.full((2,), 1 - 1j), r[0].expand_as(z)),
    "dtypes": lambda z, w, r: (z.to(torch.complex128) * w, z * r.double(), z * r[0, 0].double(), r.long() + w),
    "extremes": lambda z, w, r: (
        z / (w * 1e25) * 1e25,
        (z * 1e25).abs() / 1e25,
        z / (w * 0),
        (r * 0 + 1000 + 0j).exp(),
    ),
    "products": lambda z, w, r: (z @ w, z.mT @ z, torch.outer(w, w), torch.einsum("nk,k->kn", z, w.conj())),
    "moves": lambda z, w, r: (z.reshape(-1, 2), z[1:, ::2], z[r.argmax(0)], w.expand(3, 4).T, z.flip(0), z.chunk(2, 1)),
    "joins": lambda z, w, r: (torch.cat([z, r, w[None]]), torch.where(r > 0, z, 2), F.pad(z, (1, 2), value=3)),
    "sums": lambda z, w, r: (z.sum(), z.mean(1), z.cumsum(1), z.masked_fill(r > 0, 1j)),
    "writes": written,
    "copies": copies_are_not_views,
    "regions": in_regions,
}


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, tmp_path):
    check(tmp_path, of_pairs(CASES[name]), inputs_of(5), inputs_of(7))


@pytest.mark.parametrize("name", ["arithmetic", "mixed", "moves"])
def test_matches_eager_in_float64_after_decompositions(name, tmp_path):
    check(tmp_path, of_pairs(CASES[name]), inputs_of(5, torch.float64), inputs_of(7, torch.float64), decompose=True)


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(32.0), torch.rand(4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))
        self.gain = torch.nn.Parameter(torch.randn(4, 3, dtype=torch.complex64)[1:].T[0], requires_grad=False)
        self.shift = torch.randn((), dtype=torch.complex128)

    def forward(self, x):
        z = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        turned = z * self.turns[: x.shape[1]].view(1, -1, 1, 4) * self.gain[:, None] + self.shift
        return torch.view_as_real(turned).flatten(3).type_as(x)


@pytest.mark.parametrize("decompose", [False, True])
def test_weights_may_be_complex(decompose, tmp_path):
    check(tmp_path, Rotary(), (torch.randn(2, 5, 3, 8).half(),), (torch.randn(2, 9, 3, 8).half(),), decompose)


def write_through_pairs(x):
    z = torch.view_as_complex(x) * 2
    torch.view_as_real(z)[0] = 1
    return z.abs()


def write_under_a_conjugate(x):
    x = x.clone()
    z = torch.view_as_complex(x).conj()
    x += 1
    return z.angle()


def write_to_an_input(x):
    torch.view_as_real(torch.view_as_complex(x)).add_(1)
    return torch.ones(2)


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3, dtype=torch.complex64))

    def forward(self, x):
        return self.total.add_(x[:, 0]).abs()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (torch.view_as_complex, "complex outputs"),
        (lambda x: torch.view_as_complex(x).sin().real, "aten.sin.default with complex numbers"),
        (lambda x: torch.view_as_complex(x).bool(), "aten.to.dtype with complex numbers"),
        (lambda x: torch.view_as_complex(x).view(torch.float32), "aten.view.dtype with complex numbers"),
        (lambda x: torch.where(torch.view_as_complex(x)), "aten.where.default with complex numbers"),
        (write_through_pairs, "a write that reaches"),
        (write_under_a_conjugate, "a write that reaches"),
        (write_to_an_input, "a write that reaches"),
        (Accumulator(), "a write to a complex buffer"),
    ],
)
def test_refusals(model, reason, tmp_path):
    with pytest.raises(RuntimeError, match=reason):
        fusee.load(exported.save(tmp_path / "m.pt2", model, (torch.randn(3, 2),)))


def test_a_complex_input_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match="complex inputs"):
        fusee.load(exported.save(tmp_path / "m.pt2", torch.abs, (torch.randn(3, dtype=torch.complex64),)))
