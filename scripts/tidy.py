"""Runs clang-tidy on C++ sources, and skips those that passed before with the same contents.

Passes are remembered in the user's cache under a key that holds no path of the checkout, so all clones share them.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fusee/tidy"
# The newer one skips system headers, and so takes less than half the time.
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy-19"

# For sources that CMake hands to a cross compiler, which the compilation database leaves out.
DEFAULT_FLAGS = ["-std=c++20", "-DFMT_HEADER_ONLY=1", f"-I{ROOT / 'src'}", f"-I{ROOT / 'tests'}"]


def parsing_flags(command: str) -> list[str]:
    """The flags that decide how a source is read. Of the others, clang does not know all that GCC does."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith(("-I", "-D", "-U", "-std=")):
            flags.append(word)
    return flags


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    output = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
    return next(line for line in output.splitlines() if "version" in line)


def cache_key(source: Path, flags: list[str]) -> str:
    """Hashes whole files, since the preprocessor's output lacks the comments and macros that some checks read."""
    rule = subprocess.check_output(["c++", "-M", "-MG", *flags, source], text=True)
    included = [Path(name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    configs = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = [f"{file} {digest(file)}" for file in included + configs if file.exists()]
    text = "\n".join([tool_version(), *flags, *files]).replace(f"{ROOT}/", "")
    return hashlib.sha256(text.encode()).hexdigest()


def check(source: Path, flags: list[str]) -> str:
    """Returns "cached", "clean" or "failed"."""
    entry = CACHE / cache_key(source, flags)
    if entry.exists():
        return "cached"
    result = subprocess.run([CLANG_TIDY, "--quiet", str(source), "--", *flags], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return "failed"
    entry.touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    database = json.loads((arguments.build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).resolve(): parsing_flags(entry["command"]) for entry in database}
    sources = [source.resolve() for source in arguments.sources]
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check(source, flags.get(source, DEFAULT_FLAGS)), sources))
    print(f"clang-tidy: {len(results)} files, {results.count('cached')} cached, {results.count('failed')} with faults")
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main())
