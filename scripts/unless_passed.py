"""Runs a check, unless it has passed before on the same inputs, with the same tools, on the same kind of CPU.

Passes are remembered in the user's cache under a key that holds no path of the checkout, so all clones share them.
"""

import argparse
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fusee/passed"
# They decide how every check is built and run.
ALWAYS = [".ci", "Makefile", "CMakeLists.txt", "cmake", "pyproject.toml", "scripts"]


def files_under(paths: list[str]) -> list[Path]:
    """Those that git tracks or would, for its pathspecs."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted(Path(name) for name in names if (ROOT / name).is_file())


def describe_machine() -> str:
    """The CPU's features, and the version of every system package and Python package."""
    features = re.findall(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    system = subprocess.check_output(["dpkg-query", "--show"], text=True)
    packages = sorted(f"{package.name} {package.version}" for package in importlib.metadata.distributions())
    return "\n".join([*features, system, sys.version, *packages])


def key_of(command: list[str], inputs: list[str]) -> str:
    # A check may build the last commit, so a pass with uncommitted changes does not count once they are committed.
    uncommitted = subprocess.check_output(["git", "status", "--porcelain", "--", *inputs], cwd=ROOT, text=True)
    key = hashlib.sha256(f"{command}\n{uncommitted}\n{describe_machine()}".encode())
    for file in files_under(ALWAYS) + files_under(inputs):
        key.update(f"{file}\0".encode() + hashlib.sha256((ROOT / file).read_bytes()).digest())
    return key.hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", required=True, help="git pathspecs, with spaces between them")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    if not shutil.which("dpkg-query"):  # Nothing tells whether the tools have changed.
        return subprocess.call(arguments.command)

    entry = CACHE / key_of(arguments.command, arguments.inputs.split())
    if entry.exists():
        print(f"Skipped, as it has passed on the same inputs: {' '.join(arguments.command)}")
        return 0
    if status := subprocess.call(arguments.command):
        return status
    CACHE.mkdir(parents=True, exist_ok=True)
    entry.touch()
    return 0


if __name__ == "__main__":
    sys.exit(main())
