"""A decoder of one layer, with the inputs and outputs that ONNX Runtime GenAI's builder gives its files."""

import numpy

from onnx_models import normal, save

VOCABULARY = 50
POSITIONS = 100

TEXT = """g (int64[B, S] input_ids, int64[B, T] attention_mask, int64[B, S] position_ids,
             float[B, 2, P, D] "past_key_values.0.key", float[B, 2, P, D] "past_key_values.0.value")
    => (float[B, S, 50] logits, float[B, 2, T, D] "present.0.key", float[B, 2, T, D] "present.0.value") {
    count = ReduceSum <keepdims = 0> (attention_mask, one)  end = Sub(count, one)  last = Cast <to = 6> (end)
    shape = Shape(attention_mask)  columns = Gather(shape, second)  total = Cast <to = 6> (columns)
    words = Gather(table, input_ids)  places = Gather(position_table, position_ids)  x = Add(words, places)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (x, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total)
    logits = MatMul(y, head) }"""


def save_decoder(path):
    weights = {"table": normal(VOCABULARY, 128), "position_table": normal(POSITIONS, 128), "head": normal(64, 50)}
    return save(path, TEXT, one=numpy.int64([1]), second=numpy.int64(1), **weights)
