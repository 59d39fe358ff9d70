import os

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch, tmp_path_factory):
    """Each test starts with nothing compiled or tuned, a known seed and Fusee's default options."""
    for name in list(os.environ):
        if name.startswith("FUSEE_") and name not in ("FUSEE_ISA", "FUSEE_DEVICE", "FUSEE_CUDA", "FUSEE_CUDA_DRIVER"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("FUSEE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    torch.compiler.reset()
    # torch 2.11 has one such override for all threads, which calls with fullgraph=True leave set if they overlap. It
    # would then compile nothing after a graph break.
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_eval_frame_override"):
        frames.set_eval_frame_override(frames._EvalFrameOverride.NONE)
    torch.manual_seed(0)


@pytest.fixture
def export_folder(tmp_path, monkeypatch):
    """For tests that export a model: an empty working directory, no tuning and no gradients."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad():
        yield


@pytest.fixture
def graphs(monkeypatch):
    """The boxed functions that have been compiled, each with its FX graph."""
    from fusee._backend import pipeline

    compiled = []
    original = pipeline.compile_graph

    def record(module, *rest, **keywords):
        compiled.append((original(module, *rest, **keywords), module.graph))
        return compiled[-1][0]

    monkeypatch.setattr(pipeline, "compile_graph", record)
    return compiled
