"""The onnx package's own tests."""

import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from backend_checks import fusee

# The exact answer is outside their tolerance. docs/onnx.md has the figures.
OUTSIDE_TOLERANCE = {"test_dft_inverse", "test_dft_inverse_opset19"}


def test_the_node_tests_pass_or_are_refused_by_name():
    script = Path(__file__).parent.parent / "conformance/onnx_nodes.py"
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=1200).stdout
    failures = re.findall(r"^(?:wrong|faulted) +(\S+):", output, re.MULTILINE)
    assert set(failures) <= OUTSIDE_TOLERANCE
    total, passed = map(int, re.search(r"(\d+) eligible tests: (\d+) passed", output).groups())
    assert passed >= 0.96 * total > 1000


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v1"])
def test_a_light_cnn_runs(name):
    file = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    assert "[0.001, 0.001, " in fusee("run", file, "--effort", "none").stdout
