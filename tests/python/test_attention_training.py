"""The gradient of attention, which is computed by blocks, with and without dropout."""

import pytest
import torch
import torch.nn.functional as F

import fusee
from backend_checks import fused

attend = F.scaled_dot_product_attention


def operands(queries, keys, groups=4, depth=24, width=40, dtype=torch.float32):
    shapes = (2, 4, queries, depth), (2, groups, keys, depth), (2, groups, keys, width)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def result_and_gradients(function, inputs, **options):
    result = function(*inputs, **options)
    given = torch.arange(result.numel()).sin().view(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, given)


def padding_mask(queries, keys):
    mask = torch.arange(keys) < torch.tensor([keys, keys // 3]).view(2, 1, 1, 1)
    return mask & (torch.arange(queries)[:, None] != 1)  # The second query sees nothing.


@pytest.mark.parametrize("kind", ["plain", "causal", "masked", "grouped"])
def test_several_blocks_give_eagers_gradients(kind):
    compiled = fused(attend, dynamic=kind != "plain")
    for queries, keys in (150, 300), (261, 133):
        inputs = operands(queries, keys, 2 if kind == "grouped" else 4, width=24)
        options = {"is_causal": kind in ("causal", "grouped"), "enable_gqa": kind == "grouped"}
        options["attn_mask"] = padding_mask(queries, keys) if kind == "masked" else None
        actual = result_and_gradients(compiled, inputs, **options)
        torch.testing.assert_close(actual, result_and_gradients(attend, inputs, **options))
    assert "attention_gradient" in str(fusee.reports()[-1].kernels())


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": padding_mask(70, 140)}])
def test_dropout_drops_the_same_weights_in_both_directions(options):
    """With the identity for its values, attention returns its weights."""
    q, k, _ = operands(70, 140)
    v = torch.eye(140).repeat(2, 4, 1, 1).requires_grad_()
    compiled = fused(attend)
    actual = result_and_gradients(compiled, (q, k, v), dropout_p=0.25, **options)
    assert "attention_gradient" in str(fusee.reports()[-1].kernels())

    stays = actual[0] != 0
    assert stays.sum() / (attend(q, k, v, **options) != 0).sum() == pytest.approx(0.75, abs=0.02)
    expected = result_and_gradients(lambda q, k, x: (attend(q, k, v.detach(), **options) * stays / 0.75) @ x, (q, k, v))
    torch.testing.assert_close(actual, expected)
    assert not torch.equal(compiled(q, k, v, dropout_p=0.25, **options) != 0, stays)


def test_dropout_follows_the_seed_and_agrees_with_its_fallback():
    inputs, compiled = operands(33, 50, groups=2), fused(attend, verify=True)
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append(result_and_gradients(compiled, inputs, dropout_p=0.5, enable_gqa=True))
    assert all(map(torch.equal, *runs))


def test_dropout_keeps_eagers_errors():
    q, k, v = operands(5, 6)
    with pytest.raises(Exception, match=r"(?i)size|shape|dim"):
        torch.compile(attend, backend="fusee")(q, k[..., :7], v, dropout_p=0.5)


@pytest.mark.parametrize("poisoned", [None, 0, 1, 2])
def test_blocks_that_a_mask_hides_still_spread_a_nan(poisoned):
    inputs = operands(300, 400, width=24)
    if poisoned is not None:
        inputs[poisoned].detach()[0, 1, 290, 3] = torch.nan
    mask = torch.ones(300, 400, dtype=torch.bool).tril()
    actual = result_and_gradients(fused(attend), inputs, attn_mask=mask)

    def by_parts(q, k, v):
        return (q @ k.mT / 24**0.5 + torch.where(mask, 0, -torch.inf)).softmax(-1) @ v

    torch.testing.assert_close(actual, result_and_gradients(by_parts, inputs), equal_nan=True)


def test_dropout_with_rows_that_a_finite_mask_lowers_whole():
    inputs, mask = operands(16, 16), torch.zeros(16, 16)
    mask[:4] = torch.finfo(torch.float32).min
    actual, expected = (
        result_and_gradients(function, inputs, attn_mask=mask, dropout_p=1e-12) for function in (fused(attend), attend)
    )
    torch.testing.assert_close(actual, expected)


def test_dropout_under_torch_func():
    q, k, v = (x.detach() for x in operands(5, 6))

    def gradient(q):
        return torch.func.grad(lambda q: attend(q, k, v, dropout_p=1e-12).sum())(q)

    torch.testing.assert_close(fused(gradient)(q), gradient(q))
