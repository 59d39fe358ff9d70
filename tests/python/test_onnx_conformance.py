"""The onnx package's own tests."""

import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from backend_checks import fusee

# docs/onnx.md gives the reason for each.
OUTSIDE_TOLERANCE = re.compile(
    r"test_(logsoftmax_small_log_probability_.*_expanded(_ver18)?|dft_inverse(_opset19)?"
    r"|attention_4d_causal_fp16_expanded|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)


def test_the_node_tests_pass_or_are_refused_by_name():
    script = Path(__file__).parent.parent / "conformance/onnx_nodes.py"
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=1200).stdout
    failures = re.findall(r"^(?:wrong|faulted) +(\S+):", output, re.MULTILINE)
    assert [name for name in failures if not OUTSIDE_TOLERANCE.fullmatch(name)] == []
    total, passed = map(int, re.search(r"(\d+) eligible tests: (\d+) passed", output).groups())
    assert passed >= 0.96 * total > 1000


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v1"])
def test_a_light_cnn_runs(name):
    file = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    assert "[0.001, 0.001, " in fusee("run", file, "--effort", "none").stdout
