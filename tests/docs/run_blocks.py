"""Runs each command and code block of the README and docs. docs/development/building.md has the rules."""

import argparse
import importlib
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from pages import PAGES, ROOT, blocks_of

HERE = Path(__file__).resolve().parent
WORDS = {"file", "checkout", "slow", "gpu"}
EMULATOR = ROOT / "build/dev/tests/emulated_gpu/libemulated_gpu.so"


def run_shell(block, _names):
    subprocess.run(
        ["bash", "-euo", "pipefail", "-c", block.code], cwd=ROOT if "checkout" in block.words else None, check=True
    )


def run_console(block, names):
    commands = [line[2:] for line in block.code.splitlines() if line.startswith("$ ")]
    run_shell(block._replace(code="\n".join(commands)), names)


def run_python(block, names):
    file = Path(f"line_{block.line}.py").resolve()
    file.write_text(block.code)
    importlib.invalidate_caches()  # An earlier block may have installed a package.
    exec(compile(block.code, file, "exec"), names)


def run_graph(block, _names):
    Path("block.fir").write_text(block.code)
    subprocess.run(["fusee", "run", "block.fir"], check=True)


RUNNERS = {"sh": run_shell, "console": run_console, "python": run_python, "fir": run_graph, "text": lambda *_: None}


def run_page(page, quick):
    """In this process, and in its working directory."""
    blocks = [block for block in blocks_of(page) if not (quick and "slow" in block.words)]
    names = {"__name__": "__main__"}
    if page.parent.name == "reference" and any(block.language in ("sh", "console", "python") for block in blocks):
        names |= runpy.run_path(str(HERE / "fixtures.py"))
    for block in blocks:
        print(f"-- line {block.line}", flush=True)
        if "file" in block.words:
            Path(block.words["file"]).write_text(block.code)
            continue
        with mock.patch.dict(os.environ, {"FUSEE_CUDA_DRIVER": str(EMULATOR)} if "gpu" in block.words else {}):
            RUNNERS[block.language](block, names)


def passes(page, quick):
    """Runs a page in a process of its own, and prints its output if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        python = Path(sys.executable)
        if page == ROOT / "README.md":
            # Not from this environment, which would lend its Fusee with its torch.
            create = [python.resolve(), ROOT / "scripts/environment.py", f"{folder}/venv", "--only-torch"]
            subprocess.run(create, check=True)
            python = Path(folder, "venv/bin/python")
            Path(folder, "dist").symlink_to(ROOT / "dist")
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = os.pathsep.join([str(python.parent), str(HERE / "bin"), os.environ["PATH"]])
        variables = {"HOME": folder, "XDG_CACHE_HOME": str(cache), "FUSEE_CACHE_DIR": f"{folder}/cache", "PATH": path}
        start = time.perf_counter()
        command = [python, __file__, "--here", page, *(["--quick"] if quick else [])]
        result = subprocess.run(
            command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    verdict = "FAILED" if result.returncode else "passed"
    print(result.stdout if result.returncode else "", end="")
    print(f"{verdict} in {time.perf_counter() - start:.0f} s: {page.relative_to(ROOT)}", flush=True)
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=lambda name: Path(name).resolve(), default=PAGES)
    parser.add_argument("--quick", action="store_true", help="leave out the blocks that are marked as slow")
    parser.add_argument("--here", action="store_true", help="run one page in this process and folder")
    arguments = parser.parse_args()
    if arguments.here:
        return run_page(arguments.pages[0], arguments.quick)
    verdicts = [passes(page, arguments.quick) for page in arguments.pages]
    if arguments.quick:
        print(f"left out: {sum('slow' in b.words for page in arguments.pages for b in blocks_of(page))} slow blocks")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
