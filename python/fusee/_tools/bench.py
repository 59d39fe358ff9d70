"""The worker of `fusee bench run` for engines that need Python. It answers each request with a line of JSON."""

import json
import platform
import re
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any

from fusee._tools.bench_engines import Job, Subject, subject_of
from fusee._tools.bench_generation import decoder_of

_CHANNEL = 3
_SAMPLE_SECONDS = 0.25
_PACKAGES = ("torch", "numpy", "transformers", "onnxruntime", "openvino")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        if name in sys.modules:
            versions[name] = str(getattr(sys.modules[name], "__version__", None) or metadata.version(name))
    return versions


class _Experiment:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._iterations = 1
        self._subject: Subject

    def start(self) -> dict[str, Any]:
        subject = self._subject = decoder_of(self._job) if self._job["prompt_tokens"] else subject_of(self._job)
        if self._job["reference"]:
            subject.write_reference()
            return {}
        try:
            Path("/proc/self/clear_refs").write_text("5")  # The peak leaves out the reference run and any export.
        except OSError:
            traceback.print_exc()
        start = time.perf_counter()
        subject.compile()
        subject.call()
        subject.wait()
        first = time.perf_counter() - start
        wanted = self._job["iterations"]
        while self._iterations < wanted if wanted else time.perf_counter() - start < first + _SAMPLE_SECONDS:
            subject.call()
            self._iterations += 1
        subject.wait()
        times = {"first_call_time": first, "total_time": time.perf_counter() - start}
        return times | {"iterations": self._iterations, "versions": _versions()}

    def sample(self) -> dict[str, Any]:
        call, wait = self._subject.call, self._subject.wait
        call()  # A warm-up, since the other engines' turns have evicted this one's data from the CPU's caches.
        wait()
        self._subject.untimed_seconds = 0
        start = time.perf_counter()
        for _ in range(self._iterations):
            call()
        wait()
        return {"total_time": time.perf_counter() - start - self._subject.untimed_seconds}

    def finish(self) -> dict[str, Any]:
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return {"peak_memory_bytes": 1024 * int(peak[0])} | self._subject.device_figures() | self._subject.verify()


def _main() -> None:
    experiment = _Experiment(json.loads(sys.argv[1]))
    with open(_CHANNEL, "r+b", buffering=0) as channel:
        for request in channel:
            try:
                answer = getattr(experiment, request.decode().strip())()
            except ModuleNotFoundError as error:
                answer = {"error": f"the package {error.name} is missing: {error}"}
            except Exception as error:
                cause = str(error) if type(error) is ValueError else "".join(traceback.format_exception_only(error))
                answer = {"error": cause.strip()[-2000:] or type(error).__name__}
            channel.write(json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    _main()
