"""What Fusee assumes of the release of torch that is installed."""

import subprocess
import sys
import textwrap

import pytest
import torch
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary

import fusee
from fusee._torch import internals


def test_every_name_that_is_imported_on_demand_exists():
    assert [name for name in internals.IMPORTED_ON_DEMAND if getattr(internals, name) is None] == []
    assert not hasattr(internals, "no_such_name")


def test_too_old_a_torch_is_refused_in_one_line(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1+cpu'")
    program = """
        import importlib.metadata, sys
        import fusee

        (backend,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="fusee")
        for use in (backend.load, lambda: fusee.jit(abs)):
            try:
                use()
            except ImportError as error:
                print(error)
        open("double.fir", "w").write(sys.argv[1])
        print(fusee.load("double.fir", effort="none")([1.0, 2.0])[0].tolist())
    """
    graph = "fir 1\nx = parameter f32[2]\ny = add x, x\noutput y\n"
    command = [sys.executable, "-c", textwrap.dedent(program), graph]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    refusal = "Fusee needs torch 2.11 or newer, but this is torch 2.9.1+cpu"
    assert result.stdout.splitlines() == [refusal, refusal, "[2.0, 4.0]"], result.stderr


def scaled_by_first(x):
    if has_torch_function_unary(x):
        return handle_torch_function(scaled_by_first, (x,), x)
    return torch.nn.functional.relu(x) * x.tolist()[0]


@pytest.mark.parametrize("redispatch", [internals.redispatch, internals._redispatch_by_profile_hook])
def test_redispatch_skips_only_the_functions_own_check(redispatch):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            if function is not scaled_by_first:
                return function(*args, **(kwargs or {}))
            with self:
                return redispatch(function, types, args, {})

    x = torch.tensor([2.0, -1.0])
    with Mode():
        result = scaled_by_first(x)
    assert result.tolist() == [4.0, 0.0]
    assert seen == ["scaled_by_first", "relu", "tolist", "mul"]
    assert sys.getprofile() is None


@pytest.mark.filterwarnings("ignore:Fusee cannot replay")
def test_a_first_call_under_a_profiler_is_right_and_keeps_the_profiler():
    def profiler(frame, event, argument):
        pass

    jitted = fusee.jit(scaled_by_first, effort="none")
    sys.setprofile(profiler)
    try:
        first = jitted(torch.tensor([2.0, -1.0]))
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)
    assert first.tolist() == [4.0, 0.0]
    assert jitted(torch.tensor([3.0, 1.0])).tolist() == [9.0, 3.0]
