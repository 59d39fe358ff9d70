"""nn.TransformerEncoder zeroes padded positions in eager's inference, and by itself would not when it is compiled."""

import pytest
import torch
from torch import nn

import fusee
from backend_checks import fused, fusee_warnings

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

AT_THE_END = torch.arange(5) >= torch.tensor([[5], [2], [3]])
PADDINGS = [AT_THE_END, AT_THE_END.roll(1, 0), AT_THE_END.flip(1)]  # Eager does not nest the last.


def encoder(**keywords):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **keywords).eval()


def assert_same(function, compiled, paddings=PADDINGS):
    for padding in paddings:
        x = torch.randn(3, 5, 8)
        torch.testing.assert_close(compiled(x, src_key_padding_mask=padding), function(x, src_key_padding_mask=padding))


@torch.no_grad()
@pytest.mark.parametrize("keywords", [{}, {"norm": nn.LayerNorm(8)}, {"enable_nested_tensor": False}])
def test_the_back_end_gives_eagers_padding(keywords):
    model = encoder(**keywords)
    assert_same(model, fused(model))


@torch.no_grad()
def test_a_bound_forward_and_an_unchecked_mask():
    model = encoder(mask_check=False)
    assert_same(model, fused(model.forward), PADDINGS[:2])


@torch.no_grad()
def test_what_the_padding_holds_is_not_read():
    model, x = encoder(), torch.randn(3, 5, 8).masked_fill(AT_THE_END[..., None], torch.nan)
    padding = torch.zeros(3, 5).masked_fill(AT_THE_END, -torch.inf)
    torch.testing.assert_close(fused(model)(x, None, padding), model(x, None, padding))


def test_with_gradients_the_padding_is_computed_as_in_eager():
    model = encoder()
    assert_same(model, fused(model), PADDINGS[:1])


@torch.no_grad()
@pytest.mark.parametrize("prints", [False, True])
def test_jit_gives_eagers_padding_from_the_first_call(prints):
    model = encoder()

    def function(x, src_key_padding_mask):
        if prints:
            print(end="")
        return model(x, src_key_padding_mask=src_key_padding_mask).mean(1)

    with fusee_warnings() as messages:
        assert_same(function, fusee.jit(function), PADDINGS * 2)
    assert len(messages) == 1


@torch.no_grad()
def test_other_back_ends_trace_the_module_as_it_is():
    model, x = encoder(), torch.randn(3, 5, 8)
    fused(model)(x, None, AT_THE_END)
    assert torch.compile(model, backend="eager")(x, None, AT_THE_END)[AT_THE_END].all()
