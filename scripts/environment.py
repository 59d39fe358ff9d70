"""Sets up a virtual environment that sees a torch and has this checkout installed. Compiles nothing.

torch takes gigabytes, so it is never installed in the checkout: a .pth file borrows it from another environment.
"""

import argparse
import fcntl
import json
import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_TORCH = "2.11"
DEFAULT_TORCH = "2.16"

# Lies beside a torch for as long as its installation has not finished.
UNFINISHED = "fusee-unfinished"

# Reads metadata only, as importing torch takes seconds.
PROBE = f"""
import importlib.metadata, importlib.util, json, os, sys, sysconfig
torch = next(iter(importlib.metadata.distributions(name="torch")), None)
finished = torch is not None and not os.path.exists(torch.locate_file("{UNFINISHED}"))
print(json.dumps(dict(
    python_version="%d.%d" % sys.version_info[:2],
    torch_version=torch.version if finished else None,
    has_pip=importlib.util.find_spec("pip") is not None,
    own_packages=sysconfig.get_path("purelib"),
    all_packages=[path for path in sys.path if path.endswith(("site-packages", "dist-packages"))],
)))
"""


def release(version: str) -> list[int]:
    """[2, 15] for "2.15.0+cpu"."""
    return [int(part) for part in version.split(".")[:2]]


@dataclass(frozen=True)
class Environment:
    python: Path
    python_version: str
    torch_version: str | None
    has_pip: bool
    own_packages: str
    all_packages: list[str]

    def has_torch(self, wanted: str | None) -> bool:
        """Whether it sees the wanted release of torch, or with None any that Fusee supports."""
        if self.torch_version is None:
            return False
        if wanted is None:
            return release(self.torch_version) >= release(OLDEST_TORCH)
        return release(self.torch_version) == release(wanted)

    def pip_install(self, *arguments: str) -> list[str]:
        return [str(self.python), "-m", "pip", "install", "--disable-pip-version-check", *arguments]


def probe(python: Path) -> Environment:
    output = subprocess.check_output([python, "-E", "-c", PROBE], cwd=python.parent)
    return Environment(python, **json.loads(output))


def say(message: str) -> None:
    print(message, flush=True)


def create_venv(folder: Path, base: Path, *flags: str) -> Environment:
    subprocess.run([base, "-m", "venv", *flags, folder], check=True)
    return probe(folder / "bin/python")


def open_venv(folder: Path) -> Environment:
    # venv writes the activation scripts last.
    if not (folder / "bin/activate").exists():
        say(f"Creating {folder}")
        return create_venv(folder, Path(sys.executable))
    if not (folder / "bin/python").exists():
        sys.exit(f"The Python that {folder} was made from is gone. Remove that folder, and try again.")
    venv = probe(folder / "bin/python")
    if not venv.has_pip:
        subprocess.run([venv.python, "-m", "ensurepip"], check=True)
    return venv


def cached_torch(version: str, borrower: Environment) -> Environment:
    """The environment in the user's cache that holds this release of torch, installed on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fusee"
    folder = cache / f"torch-{version}-py{borrower.python_version}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / f"{folder.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python = folder / "bin/python"
        if python.exists() and (found := probe(python)).has_torch(version):
            return found
        say(f"Installing torch {version} and NumPy with pip, once, in {folder} (several gigabytes)")
        venv = create_venv(folder, borrower.python, "--clear")
        marker = Path(venv.own_packages, UNFINISHED)
        marker.touch()
        subprocess.run(venv.pip_install(f"torch=={version}.*", "numpy"), check=True)
        marker.unlink()
        return probe(python)


def find_lender(borrower: Environment, wanted: str | None) -> Environment:
    """Prefers the environment that runs this script, then the Python that it was made from, then the cache."""
    for python in (Path(sys.executable), Path(sys.executable).resolve()):
        lender = probe(python)
        if lender.python_version == borrower.python_version and lender.has_torch(wanted):
            return lender
    return cached_torch(wanted or DEFAULT_TORCH, borrower)


def borrow_torch(venv: Environment, wanted: str | None) -> None:
    if venv.has_torch(wanted):
        return
    lender = find_lender(venv, wanted)
    Path(venv.own_packages, "fusee-torch.pth").write_text("".join(f"{path}\n" for path in lender.all_packages))
    if not (result := probe(venv.python)).has_torch(wanted):
        sys.exit(f"{venv.own_packages} holds torch {result.torch_version}, which will not do: upgrade or uninstall it")
    say(f"Using torch {lender.torch_version} of {lender.python}")


def install_requirements(venv: Environment, requirements: list[str]) -> None:
    # Without an index, pip succeeds only if there is nothing to fetch.
    if subprocess.run(venv.pip_install("--no-index", *requirements), capture_output=True).returncode != 0:
        say(f"Installing with pip in {venv.python.parent.parent}: {' '.join(requirements)}")
        subprocess.run(venv.pip_install("--quiet", *requirements), check=True)


def install_checkout(venv: Environment, pyproject: str) -> None:
    """Registers the entry point and puts python/ on the path. CMake writes the extension there."""
    stamp = Path(venv.own_packages, "fusee-checkout.stamp")
    state = "\n".join([str(ROOT), pyproject, (ROOT / "CMakeLists.txt").read_text()])
    if stamp.exists() and stamp.read_text() == state:
        return
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    settings = ["--config-settings=wheel.cmake=false", "--config-settings=editable.mode=inplace"]
    subprocess.run(venv.pip_install(*offline, *settings, "--editable", str(ROOT)), check=True)
    stamp.write_text(state)


def main() -> None:
    pyproject = (ROOT / "pyproject.toml").read_text()
    project = tomllib.loads(pyproject)
    groups = project["dependency-groups"]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the environment, which is created if need be")
    parser.add_argument("--group", action="append", default=[], choices=groups, help="also install these tools")
    parser.add_argument("--torch", metavar="X.Y", help=f"this release of torch, not any from {OLDEST_TORCH} on")
    parser.add_argument("--only-torch", action="store_true", help="install neither Fusee nor any tool")
    arguments = parser.parse_args()

    venv = open_venv(arguments.folder.absolute())
    borrow_torch(venv, arguments.torch)
    if not arguments.only_torch:
        tools = [requirement for group in arguments.group for requirement in groups[group]]
        install_requirements(venv, project["build-system"]["requires"] + tools)
        install_checkout(venv, pyproject)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"This command failed: {' '.join(map(str, error.cmd))}")
