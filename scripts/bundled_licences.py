"""Copies the licences of the libraries that a portable wheel holds into it."""

import argparse
import importlib.metadata
import json
import shutil
from pathlib import Path

# Linked statically, or copied in by auditwheel. libzip brings bzip2 and OpenSSL.
FROM_CONDA = ["llvmdev", "cli11", "nlohmann_json", "fmt", "xxhash", "libzip", "zstd", "bzip2", "openssl"]
FROM_SYSTEM = ["libprotozero-dev", "libclc-19", "valgrind"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="the conda environment that the wheel was built with")
    parser.add_argument("folder", type=Path, help="the wheel's folder of licences")
    arguments = parser.parse_args()

    records = [json.loads(file.read_text()) for file in (arguments.environment / "conda-meta").glob("*.json")]
    packages = {record["name"]: Path(record["extracted_package_dir"]) for record in records}
    for name in FROM_CONDA:
        shutil.copytree(packages[name] / "info/licenses", arguments.folder / name)
    texts = {name: Path("/usr/share/doc", name, "copyright").read_text() for name in FROM_SYSTEM}
    texts["nanobind"] = importlib.metadata.distribution("nanobind").read_text("licenses/LICENSE") or ""
    for name, text in texts.items():
        (arguments.folder / name).mkdir()
        (arguments.folder / name / "LICENSE").write_text(text)


if __name__ == "__main__":
    main()
