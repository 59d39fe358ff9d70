"""Scatters and searches whose indices and updates are computed inside their kernels."""

import pytest
import torch
import torch.nn.functional as F

import fusee
from backend_checks import assert_like_eager, fused


def kernel_table():
    return str(fusee.reports()[-1].kernels())


def messages(x, source, target):
    """As a graph network passes them."""
    return torch.zeros_like(x).index_add(0, target, x[source] * 2)


def by_elements(x, index):
    return torch.zeros_like(x[:5]).scatter_add(0, index % 5, x + 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int8])
def test_scatters_compute_their_operands(dtype, dynamic):
    def both(x, source, target, index):
        return messages(x, source, target), by_elements(x, index), by_elements(x[:, 0], index[:, 0])

    compiled = fused(both, dynamic=dynamic, effort="none")
    for rows, columns in [(7, 3), (261, 275)]:

        def inputs(rows=rows, columns=columns):
            edges = (torch.randint(rows, (rows + 9,)) for _ in range(2))
            return torch.randint(-1, 2, (rows, columns)).to(dtype), *edges, torch.randint(99, (rows, columns))

        assert_like_eager(both, inputs, compiled=compiled)


def test_messages_along_edges_are_never_stored():
    fused(messages)(torch.ones(9, 32), torch.randint(9, (500,)), torch.randint(9, (500,)))
    assert "f32[9, 32]" in kernel_table()
    assert "500, 32]" not in kernel_table()


def test_updates_may_read_the_tensor_that_they_update():
    def twice(x, index):
        once = torch.zeros_like(x).index_add(0, index, x)
        return once.index_add(0, index, once.flip(0) + 1)

    assert_like_eager(twice, lambda: (torch.randint(9, (40, 16)).float(), torch.randint(40, (40,))))


@pytest.mark.parametrize("bad", ["source", "target"])
def test_a_computed_operand_checks_its_indices(bad):
    edges = {"source": torch.arange(9), "target": torch.arange(9)}
    edges[bad][8] = 9
    with pytest.raises(IndexError, match="9"):
        fused(messages)(torch.ones(9, 4), **edges)


@pytest.mark.parametrize(("sizes", "dynamic"), [([0, 1, 16, 300], False), (range(2, 70), True)])
def test_a_search_probes_where_eager_does(sizes, dynamic):
    """Only the same probes give the same places in a sequence that is not sorted."""

    def search(sequence, values):
        return torch.searchsorted(sequence, values), torch.searchsorted(sequence, values, right=True)

    compiled = fused(search, dynamic=dynamic, effort="none")
    values = torch.cat([torch.arange(-1.0, 101), torch.tensor([torch.nan])])
    for size in sizes:
        ordered = torch.randint(100, (size,)).float().sort().values
        for sequence in (ordered, ordered[torch.randperm(size)], ordered.masked_fill(ordered % 7 == 0, torch.nan)):
            torch.testing.assert_close(compiled(sequence, values), search(sequence, values))


def test_the_gradient_of_a_multilabel_margin_stores_no_pairs_of_classes():
    x, target = torch.randn(3, 70, requires_grad=True), torch.randint(-1, 70, (3, 70))
    gradients = [
        torch.autograd.grad(f(x, target), x) for f in (fused(F.multilabel_margin_loss), F.multilabel_margin_loss)
    ]
    torch.testing.assert_close(*gradients)
    assert "f32[3, 70]" in kernel_table()
    assert "70, 70]" not in kernel_table()
