"""Run by scripts/test_install.sh, in an environment where pip has just installed Fusee."""

import os
import sys

import torch

assert os.environ["PATH"] == ""
assert "fusee" not in sys.modules

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.GELU(), torch.nn.LayerNorm(40)).eval()
x = torch.randn(7, 24)
with torch.no_grad():
    compiled = torch.compile(model, backend="fusee", fullgraph=True, options={"fallback": "error"})
    torch.testing.assert_close(compiled(x), model(x))

location = sys.modules["fusee"].__file__
assert location.startswith(sys.prefix), f"fusee came from {location}"
print("compiled and ran with", location)
