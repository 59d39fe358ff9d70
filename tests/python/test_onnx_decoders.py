"""The ops of ONNX Runtime's decoders, against ONNX Runtime."""

import numpy
import pytest

import fusee
from onnx_models import compiles, normal, reference, save

# Four heads of 16 in two groups. As in exports, the lengths come from the mask.
LAYER = """g (float[B, S, 128] x, float[B, 2, P, 16] pk, float[B, 2, P, 16] pv, int64[B, T] mask,
              float[B, 1, S, T] bias, int64[B, S] places)
    => (float[B, S, 64] y, float[B, 2, ?, 16] keys, float[B, 2, ?, 16] values) {{
    count = ReduceSum <keepdims = 0> (mask, one)  end = Sub(count, one)  last = Cast <to = 6> (end)
    shape = Shape(mask)  columns = Gather(shape, second)  total = Cast <to = 6> (columns)
    q, k, v = Split <axis = 2> (x, widths)
    y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2{attributes}> ({inputs}) }}"""
USUAL = "q, k, v, pk, pv, last, total"
VARIANTS = {
    "plain": ("", USUAL),
    "packed": (", scale = 0.4", 'x, "", "", pk, pv, last, total'),
    "rotary": (", do_rotary = 1", f"{USUAL}, cos, sin"),
    "packed_interleaved": (", do_rotary = 1, rotary_interleaved = 1", 'x, "", "", pk, pv, last, total, cos, sin'),
    "given_positions": (", do_rotary = 1", f"{USUAL}, cos, sin, places"),
    "window": (", local_window_size = 3", USUAL),
    "both_ways": (", causal = 0", USUAL),
    "bias_and_cap": (", softcap = 1.5", f'{USUAL}, "", "", "", bias'),
    "smooth": (", smooth_softmax = 1", USUAL),
    "unset_switches": (", smooth_softmax = -1, do_rotary = -1", f"{USUAL}, cos, sin"),
    "unset_interleaving": (", do_rotary = 1, rotary_interleaved = -1", f"{USUAL}, cos, sin"),
    "sinks": ("", f'{USUAL}, "", "", "", "", sinks'),
}


def layer(folder, name):
    attributes, inputs = VARIANTS[name]
    weights = {"one": numpy.int64([1]), "second": numpy.int64(1), "widths": numpy.int64([64, 32, 32])}
    weights |= {"cos": numpy.cos(normal(60, 8)), "sin": numpy.sin(normal(60, 8)), "sinks": normal(4)}
    return save(folder / "m.onnx", LAYER.format(attributes=attributes, inputs=inputs), **weights)


def step(new, cache, lengths):
    """The inputs for `new` tokens, after which the members have these lengths."""
    batch, total = len(lengths), max(lengths)
    mask = (numpy.arange(total) < numpy.array(lengths)[:, None]).astype("int64")
    places = numpy.random.default_rng(0).integers(0, 30, (batch, new))
    past = normal(2, batch, 2, cache, 16)
    return normal(batch, new, 128), past[0], past[1], mask, normal(batch, 1, new, total), places


@pytest.mark.parametrize("name", VARIANTS)
def test_group_query_attention(tmp_path, name):
    file = layer(tmp_path, name)
    model = fusee.load(file, effort="none")
    prompts = [(6, 0, [6, 6]), (6, 0, [4, 6]), (4, 7, [11]), (5, 20, [5]), (20, 0, [20, 13]), (11, 9, [20])]
    tokens = [(1, 6, [7, 7]), (1, 8, [9, 3, 6]), (1, 20, [9, 13])]
    for new, cache, lengths in prompts + tokens:
        inputs = step(new, cache, lengths)
        for actual, expected in zip(model(*inputs), reference(file, *inputs), strict=True):
            assert actual.shape == expected.shape
            for member, length in enumerate(lengths):  # What lies past a member's length is unspecified.
                rows = (member, ..., slice(length), slice(None))
                numpy.testing.assert_allclose(actual[rows], expected[rows], atol=2e-5, err_msg=str(lengths))


def test_decoding_compiles_once_with_kernels_for_few_queries_and_many(tmp_path):
    model = fusee.load(layer(tmp_path, "rotary"), effort="none")
    steps = [step(5, 0, [5])] + [step(1, cache, [cache + 1]) for cache in range(5, 9)]
    (report,) = compiles(lambda: [model(*inputs) for inputs in steps])
    names = [row["name"].rpartition("_")[0] for row in report.kernels(filter="^attention").rows]
    assert sorted(names) == ["attention", "attention_chunks"]


def test_a_length_outside_the_cache_is_an_error(tmp_path):
    x, pk, pv, mask, bias, places = step(1, 6, [7])
    with pytest.raises(IndexError):
        fusee.load(layer(tmp_path, "plain"), effort="none")(x, pk, pv, 2 * mask, bias, places)
