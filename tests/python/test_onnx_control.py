"""Branches, loops and recurrent layers of ONNX files, against ONNX Runtime, and how often they compile."""

import numpy
import pytest

import fusee
from onnx_models import compiles_for, dumped_run_graph, expect_one_compile, normal, save

YES, NO = numpy.array(True), numpy.array(False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def layer(path, op, attributes="", length="T", inputs=""):
    gates, directions = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 2 if "bidirectional" in attributes else 1
    states = "hc" if op == "LSTM" else "h"
    outputs = ", ".join(f"float[?, B, 20] {state}" for state in states)
    ports = {"": "", "n": ", int32[B] n", "n, s, s, p": f", int32[B] n, float[{directions}, B, 20] s"}[inputs]
    weights = {"w": normal(directions, gates * 20, 5), "r": normal(directions, gates * 20, 20) / 5}
    weights |= {"b": normal(directions, gates * 40), "p": normal(directions, 60)}
    return save(
        path,
        f"""g (float[{length}, B, 5] x{ports}) => (float[?, ?, B, 20] y, {outputs}) {{
            y, {", ".join(states)} = {op} <hidden_size = 20{attributes}> (x, w, r, b{inputs and ", "}{inputs}) }}""",
        **weights,
    )


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", ', direction = "reverse"'),
        ("GRU", ""),
        ("GRU", ', linear_before_reset = 1, direction = "bidirectional"'),
        ("LSTM", ", clip = 0.7"),
    ],
)
def test_a_recurrent_layer_compiles_once_for_all_lengths(path, op, attributes):
    sizes = ((7, 2), (1, 1), (40, 3), (2, 70), (300, 1))
    expect_one_compile(layer(path, op, attributes), *[(normal(*size, 5),) for size in sizes])


def test_an_lstm_takes_lengths_states_and_peepholes(path):
    file = layer(path, "LSTM", ', direction = "bidirectional"', inputs="n, s, s, p")
    lengths = ([9, 3], [1], [30, 30, 2])
    expect_one_compile(file, *[(normal(max(n), len(n), 5), numpy.int32(n), normal(2, len(n), 20)) for n in lengths])


@pytest.mark.parametrize("length", [3, 500])
def test_the_input_of_a_layer_is_projected_once(path, length):
    (report,) = compiles_for(layer(path, "LSTM", length=length), (normal(length, 2, 5),))
    assert sum(row["calls"] for row in report.kernels(filter="^matmul").rows) == 1 + length


def test_tuning_and_threads_change_no_bit_of_a_loop(path):
    file, x = layer(path, "GRU"), normal(12, 400, 5)
    (expected, _) = fusee.load(file, effort="none", threads=1)(x)
    numpy.testing.assert_array_equal(fusee.load(file, tune_seconds=0.5, threads=3)(x)[0], expected)


def test_a_scan_compiles_once_for_all_lengths(path):
    file = save(
        path,
        """g (float[n] first, float[T, n] x, float[n, T] z) => (float[n] last, float[n, T] all) {
            last, all = Scan <num_scan_inputs = 2, scan_input_axes = [0, 1], scan_input_directions = [0, 1],
                              scan_output_axes = [1], scan_output_directions = [1],
                body = body (float[n] s, float[n] a, float[n] b) => (float[n] t, float[n] row) {
                    p = Mul(s, a)  q = Add(p, b)  t = Tanh(q)  row = Sub(t, first) }> (first, x, z) }""",
    )
    expect_one_compile(file, *[(normal(n), normal(t, n), normal(n, t)) for t, n in ((5, 3), (1, 4), (60, 17))])


def test_a_loop_over_a_size_stacks_its_rows(path):
    file = save(
        path,
        """g (float[T, 3] x) => (float[3] last, float[T, 3] all) {
            shape = Shape(x)  zero = Constant <value_int = 0> ()  trips = Gather(shape, zero)
            last, all = Loop <body = body (int64 i, bool go, float[3] s) => (bool on, float[3] t, float[3] row) {
                on = Identity(go)  a = Gather(x, i)  t = Add(s, a)  row = Neg(t) }> (trips, yes, first) }""",
        first=normal(3), yes=YES,
    )  # fmt: skip
    expect_one_compile(file, *[(normal(length, 3),) for length in (4, 1, 0, 33)])


def test_a_loop_with_a_count_and_a_condition_on_data_holds_a_branch_and_a_loop(path):
    file = save(
        path,
        """g (float[n] x, int64 trips, bool start) => (float[n] y) {
            y = Loop <body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
                two = Constant <value_int = 2> ()  rest = Mod(i, two)  odd = Cast <to = 9> (rest)
                b = If <else_branch = e () => (float[n] q) { q = Add(a, x) },
                        then_branch = t () => (float[n] p) {
                            p = Loop <body = inner (int64 j, bool g, float[n] u) => (bool h, float[n] v) {
                                h = Identity(g)  v = Add(u, u) }> (i, "", a) }> (odd)
                size = ReduceL1 <keepdims = 0> (b)  limit = Constant <value_float = 500.0> ()  on = Less(size, limit)
            }> (trips, start, x) }""",
    )
    cases = ((3, 4, YES), (8, 0, YES), (8, -2, YES), (5, 2**62, YES), (1, 7, NO))
    expect_one_compile(file, *[(normal(n), numpy.array(trips), start) for n, trips, start in cases])


def test_a_while_loop_needs_no_count(path):
    file = save(
        path,
        """g (float x) => (float y) {
            y = Loop <body = body (int64 i, bool go, float a) => (bool on, float b) {
                b = Add(a, a)  limit = Constant <value_float = 1000.0> ()  on = Less(b, limit) }> ("", yes, x) }""",
        yes=YES,
    )
    expect_one_compile(file, *[(numpy.array(x, "float32"),) for x in (1, 1e-20, 5000)])


@pytest.mark.parametrize("trips", ["five", "fifty", "count", '""'])
def test_a_loop_with_no_first_condition_obeys_that_of_its_body(path, trips):
    file = save(
        path,
        f"""g (float x, int64 count) => (float y) {{
            y = Loop <body = body (int64 i, bool go, float a) => (bool on, float b) {{
                b = Add(a, a)  limit = Constant <value_float = 100.0> ()  on = Less(b, limit)
            }}> ({trips}, "", x) }}""",
        five=numpy.array(5), fifty=numpy.array(50),
    )  # fmt: skip
    assert len(compiles_for(file, *[(numpy.array(x, "float32"), numpy.array(6)) for x in (1, 30, 500)])) == 1


@pytest.mark.parametrize(("trips", "stop"), [(5, 2), (20, 11)])
def test_an_index_has_the_rank_that_the_body_declares_and_may_end_its_rows(path, trips, stop):
    file = save(
        path,
        """g (float x) => (y, all) {
            y, all = Loop <body = body (int64[1] i, bool[1] go, float a) => (bool[1] on, float b, int64[1] row) {
                b = Add(a, a)  on = Less(i, stop)  row = Identity(i) }> (trips, "", x) }""",
        trips=numpy.array(trips), stop=numpy.array(stop),
    )  # fmt: skip
    compiles_for(file, (numpy.array(1, "float32"),))


def test_only_the_branch_that_is_taken_runs(path):
    file = save(
        path,
        """g (float[n, 8] x, int64 k, bool flag) => (float[n, 8] y) {
            shape = Shape(x)
            y = If <then_branch = t () => (float[n, 8] p) { row = Gather(w, k)  p = Add(x, row) },
                    else_branch = e () => (float[n, 8] q) { a = MatMul(x, w)  q = Reshape(a, shape) }> (flag) }""",
        w=normal(8, 8),
    )
    cases = ((3, 2, YES), (5, 99, NO), (40, -1, YES))
    expect_one_compile(file, *[(normal(n, 8), numpy.array(k), flag) for n, k, flag in cases])
    with pytest.raises(IndexError, match=r"Gather.*index 99"):
        fusee.load(file)(normal(3, 8), 99, True)


def branches(path, then, otherwise, after="y = Identity(z)", **weights):
    return save(
        path,
        f"""g (float[n] x, bool flag) => (float[?] y) {{
            z = If <then_branch = t () => (p) {{ {then} }}, else_branch = e () => (q) {{ {otherwise} }}> (flag)
            {after} }}""",
        **weights,
    )


BOTH_WAYS = [(normal(n), flag) for n in (4, 6) for flag in (YES, NO)]


def test_branches_of_different_shapes_compile_once(path):
    file = branches(path, "p = Concat <axis = 0> (x, x)", "q = Neg(x)")
    expect_one_compile(file, *BOTH_WAYS)


def test_a_shape_inside_a_branch_may_depend_on_values(path):
    file = branches(
        path, "a = NonZero(x)  b = Cast <to = 1> (a)  c = ReduceSum <keepdims = 0> (b)  p = Add(x, c)", "q = Neg(x)"
    )
    expect_one_compile(file, (normal(4), NO), (normal(4) + 1, YES), (normal(5), NO), (normal(4), YES))


def test_sizes_need_only_fit_the_branch_that_is_taken(path):
    then = "a = Gather(x, two)  p = Add(x, a)"
    file = branches(path, then, "q = Neg(x)", two=numpy.array(2))
    compiles_for(file, (normal(4), YES), (normal(1), NO), (normal(3), YES))


def test_a_shape_may_come_out_of_a_branch(path):
    after = "y = ConstantOfShape(z)"
    file = branches(path, "p = Shape(x)", "a = Shape(x)  q = Add(a, a)", after)
    expect_one_compile(file, *BOTH_WAYS)


def test_a_shape_may_come_out_of_a_loop(path):
    file = save(
        path,
        """g (int64 trips) => (float[?] y) {
            size = Loop <body = body (int64 i, bool go, int64[1] a) => (bool on, int64[1] b) {
                on = Identity(go)  b = Add(a, i) }> (trips, "", one)
            y = ConstantOfShape(size) }""",
        one=numpy.int64([1]),
    )
    expect_one_compile(file, *[(numpy.array(trips),) for trips in (4, 0, 12, 4)])


def test_a_state_may_grow(path):
    file = save(
        path,
        """g (float[n] x, int64 trips) => (float[?] y) {
            y = Loop <body = body (int64 i, bool go, float[?] a) => (bool on, float[?] b) {
                on = Identity(go)  b = Concat <axis = 0> (a, x) }> (trips, "", x) }""",
    )
    expect_one_compile(file, *[(normal(n), numpy.array(trips)) for n, trips in ((2, 3), (5, 0), (0, 4), (7, 2000))])


def test_rows_may_go_up_to_a_condition_on_data(path):
    file = save(
        path,
        """g (float x) => (float y, float[?] all) {
            y, all = Loop <body = body (int64 i, bool go, float a) => (bool on, float b, float row) {
                b = Add(a, a)  limit = Constant <value_float = 100.0> ()  on = Less(b, limit)  row = Neg(b)
            }> (most, yes, x) }""",
        most=numpy.array(2**63 - 1), yes=YES,
    )  # fmt: skip
    expect_one_compile(file, *[(numpy.array(x, "float32"),) for x in (1, 30, 1e-20)])


def test_a_loop_that_carries_its_weights_and_counts_for_itself_multiplies_its_inputs_before_it(path):
    """As tf2onnx writes a recurrent layer. The loop's scratch values must not take the memory of its rows."""
    file = save(
        path,
        """g (float[T, 2, 24] x) => (float[?, 2, 24] y) {
            s = Shape <end = 1> (x)  n = Squeeze(s)  go = Less(zero, n)
            t, last, kept, all = Loop <body = body (int64 i, bool c, int64 at, float[2, 24] h, float[24, 24] own)
                                                   =>
                                                   (bool again, int64 next, float[2, 24] h2, float[24, 24] same,
                                                   float[2, 24] row) {
                now = Gather(x, at)  a = MatMul(now, own)  b = MatMul(h, own)  z = Add(a, b)  h2 = Tanh(z)
                same = Identity(own)  row = Neg(h2)  next = Add(at, one)  again = Less(next, n) }> ("", go, zero, h0, w)
            y = Add(all, x) }""",
        zero=numpy.array(0), one=numpy.array(1), h0=normal(2, 24), w=normal(24, 24) / 9,
    )  # fmt: skip
    expect_one_compile(file, *[(normal(n, 2, 24),) for n in (12, 1, 70)])
    assert "packed_columns" in (run := dumped_run_graph(file, normal(5, 2, 24)))
    assert run.index("= matmul") < run.index("= gather")


def test_a_side_that_the_example_does_not_fit_is_compiled_for_other_sizes(path):
    """As a model with a side for each sampling rate."""
    side = "{0}1 = Reshape(x, {1})  {0} = ReduceSum <keepdims = 0> ({0}1, zero)"
    file = branches(path, side.format("p", "wide"), side.format("q", "narrow"), zero=numpy.int64([0]),
                    wide=numpy.int64([3, 2]), narrow=numpy.int64([5, 1]))  # fmt: skip
    compiles_for(file, (normal(6), YES), (normal(5), NO))
    with pytest.raises(RuntimeError, match="Reshape"):
        fusee.load(file)(normal(6), NO)
