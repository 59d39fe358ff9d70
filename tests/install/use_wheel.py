"""Run by scripts/test_wheels.sh: uses each native part of an installed wheel, and looks at what that has loaded."""

import re
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import fusee

# All that manylinux promises and Fusee uses.
OF_EVERY_SYSTEM = r"(ld|lib(c|m|dl|rt|pthread|util|gcc_s|z))[-.].*"

Path("graph.fir").write_text("fir 1\nx = parameter f32[4]\ny = exp x\noutput y\n")
command = [Path(sys.executable).with_name("fusee"), "run", "graph.fir"]
assert "output   y: f32[4]" in subprocess.check_output(command, text=True)

loaded = {Path(path) for path in re.findall(r" (/(?:usr/)?lib\S*\.so\S*)", Path("/proc/self/maps").read_text())}
others = [path for path in loaded if not re.fullmatch(OF_EVERY_SYSTEM, path.name)]
assert loaded and not others, others

import torch  # noqa: E402 (It loads libraries of its own.)

warnings.filterwarnings("error", "(?i)fusee")
model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.GELU()).eval()
jitted = fusee.jit(model, freeze=True)
with torch.no_grad():
    for _ in range(3):
        x = torch.randn(7, 24)
        torch.testing.assert_close(jitted(x), model(x))
assert "kernels" in [part["part"] for part in fusee.reports().calls().rows[0]["parts"]]


def scaled(x):
    return x.exp() * scale + x.sin()


def serve_in_eager():
    while scale < 10:
        scaled(x)


# A recording sees each read while another thread runs the same code. Python 3.12 and newer report those in another way.
scale, x = 1, torch.rand(1 << 16)
server = threading.Thread(target=serve_in_eager, daemon=True)
server.start()
while scale < 10:
    jitted = fusee.jit(scaled)
    jitted(x)
    scale += 1
    torch.testing.assert_close(jitted(x), scaled(x))
server.join()


def refuse():
    raise AttributeError


class Settings:
    missing = property(lambda _: refuse())


# Python 3.12 reports a frame that an exception passes through as if it had returned None.
settings = Settings()
torch.testing.assert_close(fusee.jit(lambda x: x * getattr(settings, "missing", 2))(x), x * 2)

print("the command, fusee.jit and the reports work, from", Path(fusee.__file__).parent)
