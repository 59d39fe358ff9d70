"""Compares the plans and machine code that this checkout generates with those of another commit, on every ISA.

A refactoring should show no change. Each model is compiled to a .fusee file by both commands, and only a model whose
files differ is dumped and compared in detail. The exit code is 1 if anything has changed.
"""

import argparse
import difflib
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/replay"
ISAS = ["avx512-bf16", "avx512-vnni", "avx512", "avx2-vnni", "avx2", "baseline", "neon-i8mm", "neon-dot", "neon"]
# Nothing that is stored or measured may decide the code.
FLAGS = ["--effort=none", "--cache-megabytes=0", "--threads=4", *(f"--isa={isa}" for isa in ISAS)]


def run(*command, **keywords):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **keywords).stdout


def build_commit(revision):
    """Returns the folder of a copy of that commit, with its command built."""
    commit = run("git", "rev-parse", f"{revision}^{{commit}}", cwd=ROOT, text=True).strip()
    source = WORK / commit
    if not (source / "build/dev/src/cli/fusee").exists():
        print(f"Building {commit} in {source}", flush=True)
        source.mkdir(parents=True, exist_ok=True)
        run("tar", "-x", "-C", source, input=run("git", "archive", commit, cwd=ROOT))
        run("cmake", "-S", source, "-B", source / "build/dev", "-G", "Ninja")
        run("cmake", "--build", source / "build/dev", "--target", "fusee_cli")
    return source


def write_cases(random_graphs):
    """Returns the arguments of `fusee compile` for each case, by its name. The models are exported only once."""
    script = Path(__file__).with_name("write_models.py")
    graphs, models = WORK / "graphs", WORK / f"models-{digest(script)[:12]}"
    shutil.rmtree(graphs, ignore_errors=True)
    graphs.mkdir(parents=True)
    run(ROOT / "build/dev/tests/write_graphs", graphs, str(random_graphs))
    if not models.exists():
        unfinished = WORK / "unfinished"
        unfinished.mkdir(exist_ok=True)
        run(sys.executable, script, unfinished)
        unfinished.rename(models)
    cases = {file.stem: [file] for file in sorted([*models.iterdir(), *graphs.iterdir()])}
    return cases | {f"{file.stem}_unfrozen": [file, "--freeze=off"] for file in sorted(models.iterdir())}


def digest(file):
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compile_case(source, name, arguments, *flags):
    """Returns the digest of the .fusee file, or the error."""
    output = WORK / f"{name}.fusee"
    command = [source / "build/dev/src/cli/fusee", "compile", *arguments, "-o", output, *FLAGS, *flags]
    ended = subprocess.run(command, capture_output=True, text=True)
    result = ended.stderr if ended.returncode else digest(output)
    output.unlink(missing_ok=True)
    return result


def remembered_result(base, name, arguments):
    memory = base / f"build/{name}-{digest(arguments[0])}"
    if not memory.exists():
        memory.write_text(compile_case(base, name, arguments))
    return memory.read_text()


def dumped_code(source, name, arguments):
    """The text of each plan and each kernel's assembly, by its path in the dump."""
    folder = WORK / "changes" / name / ("new" if source == ROOT else "old")
    compile_case(source, name, arguments, f"--dump={folder}")
    # A plan's file starts with the number of its stage, which is no part of the code.
    return {
        str(file.parent.relative_to(folder) / file.name.lstrip("0123456789_")): file.read_text()
        for file in [*folder.rglob("*.plan"), *folder.rglob("*.s")]
    }


def change_in(base, name, arguments):
    """A line about it, or None."""
    results = [remembered_result(base, name, arguments), compile_case(ROOT, name, arguments)]
    if errors := [result.strip() for result in results if not result.isalnum()]:
        return f"{name}: it does not compile on {'both sides' if len(errors) == 2 else 'one side'}: {errors[0]}"
    if results[0] == results[1]:
        return None
    old, new = (dumped_code(source, name, arguments) for source in (base, ROOT))
    changed = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    if not changed:
        return f"{name}: the same listings, but other weights, step sizes or file format"
    with (WORK / "changes" / f"{name}.diff").open("w") as report:
        for path in changed:
            sides = (side.get(path, "").splitlines(keepends=True) for side in (old, new))
            report.writelines(difflib.unified_diff(*sides, f"old/{path}", f"new/{path}"))
    plans = sum(path.endswith(".plan") for path in changed)
    return f"{name}: {plans} plans and {len(changed) - plans} kernels differ; see {report.name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--random-graphs", type=int, default=60)
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    arguments = parser.parse_args()

    base = build_commit(arguments.commit)
    cases = {name: case for name, case in write_cases(arguments.random_graphs).items() if arguments.only in name}
    shutil.rmtree(WORK / "changes", ignore_errors=True)
    changes = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for change in filter(None, pool.map(lambda case: change_in(base, *case), cases.items())):
            print(change, flush=True)
            changes += 1
    print(f"{len(cases)} cases on {len(ISAS)} ISAs against {base.name[:7]}: {changes} changed")
    return int(changes > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main())
