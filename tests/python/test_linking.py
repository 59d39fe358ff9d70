"""What the linker must get right."""

import re
import subprocess

import pytest

from backend_checks import FUSEE
from fusee import _native


@pytest.mark.parametrize("binary", [FUSEE, _native.__file__], ids=["command", "extension"])
def test_an_exception_can_pass_through_every_function(binary):
    """The unwinder finds one entry for an address, so that of an empty function would hide the next function's."""
    frames = subprocess.run(["readelf", "--debug-dump=frames", binary], capture_output=True, check=True).stdout
    starts = re.findall(rb" FDE cie=\w+ pc=(\w+)\.\.", frames)
    assert len(starts) == len(set(starts)) > 1000
