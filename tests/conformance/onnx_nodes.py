"""Runs the onnx package's own node tests, at their own tolerances, and counts the outcomes.

A test is eligible if its inputs and outputs are all numeric tensors of the usual dtypes, its ops are outside the
training and ML domains, and its output is not random. An eligible test must pass, unless onnx_exceptions.py lists it.
A random one must give the right types, and any other must be refused by name. The exit code is 1 if a test has another
outcome, or an exception is not needed.
"""

import argparse
import collections
import multiprocessing
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx_exceptions import EXCEPTIONS

import fusee

USUAL = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}  # The values of TensorProto.DataType.
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")


def collect():
    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def is_eligible(case):
    graph = case.model.graph
    return (
        all(port.type.tensor_type.elem_type in USUAL for port in (*graph.input, *graph.output))
        and not any(node.domain.endswith((".ml", ".training")) for node in graph.node)
        and not RANDOM.search(case.name)
    )


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else numpy.asarray(value)


def load_with_onnxruntime(path):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def compare(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{actual.dtype}{actual.shape}"
    if RANDOM.search(case.name):  # It expects the numbers of NumPy's generator.
        return
    rtol = case.rtol
    if expected.dtype.name == "bfloat16":  # As the package's own runner does.
        actual, expected, rtol = actual.astype("float32"), expected.astype("float32"), max(rtol, 2**-6)
    numpy.testing.assert_allclose(actual, expected, rtol=rtol, atol=case.atol)


def outcome(case, engine="fusee"):
    """Returns "passed", "refused", "wrong" or "faulted", and the cause."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(case.model.SerializeToString())
        try:
            model = fusee.load(path, effort="none", threads=1) if engine == "fusee" else load_with_onnxruntime(path)
            for inputs, outputs in case.data_sets:
                for actual, expected in zip(model(*map(as_array, inputs)), outputs, strict=True):
                    compare(numpy.asarray(actual), as_array(expected), case)
        except AssertionError as error:
            return "wrong", " ".join(str(error).split())[:240]
        except Exception as error:
            cause = str(error).replace(f"{path}: ", "")
            by_name = re.search("Fusee (does not|has no|needs|takes|reinterprets)", cause)
            return "refused" if by_name or engine != "fusee" else "faulted", " ".join(cause.split())
    return "passed", ""


def expected_outcome(case):
    """The outcome, and a part of its cause."""
    if case.name in EXCEPTIONS:
        return EXCEPTIONS[case.name].outcome, EXCEPTIONS[case.name].cause
    return "passed" if is_eligible(case) or RANDOM.search(case.name) else "refused", ""


def surprise(case, result, cause):
    """What is unexpected about this outcome, or None."""
    expected, part = expected_outcome(case)
    if result == expected and part in cause:
        return None
    return f"{case.name}: expected {expected}{part and f' ({part})'}, but got {result}{cause and f': {cause}'}"


def _outcome_of(index):
    return outcome(_cases[index], _engine)


def main():
    global _cases, _engine
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the tests' names")
    parser.add_argument("--engine", choices=["fusee", "onnxruntime"], default="fusee", help="only Fusee is judged")
    arguments = parser.parse_args()
    everything = collect()
    _cases, _engine = [case for case in everything if re.search(arguments.filter, case.name)], arguments.engine
    if not _cases:
        parser.error(f"no test matches {arguments.filter}")
    surprises = [f"{name}: there is no such test" for name in EXCEPTIONS.keys() - {case.name for case in everything}]
    counts = {True: collections.Counter(), False: collections.Counter()}
    with multiprocessing.get_context("fork").Pool() as pool:
        for case, (result, cause) in zip(_cases, pool.imap(_outcome_of, range(len(_cases)), 8), strict=True):
            counts[is_eligible(case)][result] += 1
            if result != "passed" and (is_eligible(case) or result != "refused"):
                print(f"{result:<8}{case.name}: {cause}", flush=True)
            if found := surprise(case, result, cause):
                surprises.append(found)
    print(f"onnx {onnx.__version__}, on {arguments.engine}")
    for eligible, counted in counts.items():
        parts = ", ".join(f"{counted[result]} {result}" for result in ("passed", "refused", "wrong", "faulted"))
        share = f" ({counted['passed'] / max(counted.total(), 1):.1%})" if eligible else ""
        print(f"{counted.total()} {'eligible' if eligible else 'other'} tests: {parts}{share}")
    if arguments.engine != "fusee":
        return 0
    for found in surprises:
        print(f"unexpected: {found}")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
