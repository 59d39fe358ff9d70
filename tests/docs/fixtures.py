"""The names and files that the reference's blocks take for granted. The files go in the working directory."""

import runpy
import sys
from pathlib import Path

import torch
from pages import ROOT, blocks_of

import fusee  # noqa: F401 (The blocks use it.)

sys.path.append(str(ROOT / "tests/python"))
from tiny_decoder import save_decoder

Path("model.py").write_text(next(b.code for b in blocks_of(ROOT / "docs/reports.md") if "file" in b.words))
Path("graph.fir").write_text(next(blocks_of(ROOT / "docs/reference/fir.md")).code)
Path("infer.py").write_text(
    "import torch\nfrom model import build\nmodel, x = build()\ntorch.compile(model, backend='fusee')(x)\n"
)
model, x = runpy.run_path("model.py")["build"]()
torch.onnx.export(model.eval(), (x,), "model.onnx", dynamo=False)
save_decoder("decoder.onnx")
