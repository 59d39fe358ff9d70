"""`fusee.reports()`: where the time of calls went, and the kernels and fusions of the graphs compiled last."""

import html
import itertools
import json
import os
import textwrap
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from fusee import _native

_LINE_WIDTH = 120


class Table:
    """Prints as text, and shows as HTML in a notebook. `rows` is what the command's `--json` prints."""

    def __init__(self, listing: _native.Listing) -> None:
        self._listing = listing
        self.rows: list[dict[str, Any]] = json.loads(listing.json)

    def __repr__(self) -> str:
        return self._listing.text.rstrip("\n")

    def _repr_html_(self) -> str:
        return self._listing.html


class Report:
    """The report of one compiled graph. It keeps no tensor alive, and measures on synthetic inputs."""

    def __init__(
        self,
        name: str,
        compilations: Sequence[_native.Compilation],
        fallbacks: Mapping[str, str],
        timelines: Sequence[_native.Timeline] = (),
        copies: Counter[str] | None = None,
        library_ops: Mapping[str, int] | None = None,
        logs: Sequence[_native.CallLog] = (),
    ) -> None:
        self.name = name
        self.fallbacks = dict(fallbacks)
        self.copies = Counter() if copies is None else copies  # Bytes so far, by what was copied. Calls add to it.
        self.library_ops = Counter(library_ops)  # How many of each op a GPU runs in PyTorch's own kernels.
        self._compilations = list(compilations)
        self._timelines = list(timelines)
        self._logs = list(logs)
        self._callers = [logs[0] if logs else None] * len(compilations)  # The log of the calls that run each.
        self._notes: list[str] = []

    def calls(self) -> Table:
        """Where the wall time went, in the calls of the function or model that the graph was compiled for."""
        return Table(_native.list_calls(self._logs))

    def losses(self) -> Table:
        """The three largest parts of those calls outside kernels, each with its cause and a remedy."""
        return Table(_native.list_losses(self._logs))

    def reset_calls(self) -> None:
        """Forgets those calls, such as a warm-up, so that `calls` and `losses` describe only the ones that follow."""
        for log in self._logs:
            log.reset()

    def kernels(self, *, all_configs: bool = False, filter: str = "") -> Table:
        """Times each kernel, as `fusee kernels` does."""
        return Table(_native.list_kernels(self._compilations, filter, all_configs))

    def fusions(self, *, filter: str = "", measure: bool = True) -> Table:
        """Times each fusion candidate that tuning has not timed, as `fusee fusions` does. Without `measure`, only lists
        them."""
        return Table(_native.list_fusions(self._compilations, filter, measure))

    def save(self, path: str | os.PathLike[str], *, all_configs: bool = False) -> None:
        """Measures the kernels and fusions, and writes the page that `fusee report` does."""
        spans = [span for timeline in self._timelines for span in timeline.events()]
        fallbacks = list(self.fallbacks.items())
        notes = [*self._notes, *self._lines_outside_kernels()]
        page = _native.make_page(
            self._compilations, self.name, notes, fallbacks, spans, self._logs, self._callers, all_configs
        )
        try:
            _native.write_file(os.fsencode(path), page)
        except RuntimeError as error:
            raise OSError(str(error)) from None

    def __repr__(self) -> str:
        return f"<fusee report of {self._heading()}>"

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self._call_tables()), self._graph_text()])

    def _repr_html_(self) -> str:
        return "".join([*(table._repr_html_() for table in self._call_tables()), self._graph_html()])

    def _call_tables(self) -> list[Table]:
        return [self.losses(), calls] if (calls := self.calls()).rows else []

    def _graph_text(self) -> str:
        lines = [self._heading(), *self._lines_outside_kernels()]
        heading = "\n".join(textwrap.fill(line, _LINE_WIDTH, break_on_hyphens=False) for line in lines)
        return f"{heading}\n\n{self.kernels()}\n\n{self.fusions(measure=False)}"

    def _graph_html(self) -> str:
        tables = self.kernels(), self.fusions(measure=False)
        copies = "".join(f"<p>{html.escape(line)}</p>\n" for line in self._lines_outside_kernels())
        return f"<h4>{html.escape(self._heading())}</h4>\n{copies}" + "".join(table._repr_html_() for table in tables)

    def _lines_outside_kernels(self) -> list[str]:
        return [
            *(f"in PyTorch's own kernels: {count} of {op}" for op, count in self.library_ops.most_common()),
            *(f"copied so far: {size:,} bytes of {what}" for what, size in self.copies.most_common()),
        ]

    def _heading(self) -> str:
        return f"{self.name}, with {', '.join(self.fallbacks)} in PyTorch" if self.fallbacks else self.name


def _joined(name: str, reports: Sequence[Report]) -> Report:
    """One report of these graphs, and of the calls of every function and model, also those that have no graph."""
    compilations = [compilation for report in reports for compilation in report._compilations]
    fallbacks = {op: reason for report in reports for op, reason in report.fallbacks.items()}
    timelines = dict.fromkeys(timeline for report in reports for timeline in report._timelines)
    counts = {id(report.copies): report.copies for report in reports}  # The graphs of one model file share theirs.
    library_ops = sum((report.library_ops for report in reports), Counter[str]())
    copies = sum(counts.values(), Counter[str]())
    whole = Report(name, compilations, fallbacks, list(timelines), copies, library_ops, _native.live_logs())
    whole._callers = [caller for report in reports for caller in report._callers]
    return whole


class Reports(list[Report]):
    def calls(self) -> Table:
        """Where the wall time went, in the calls of each compiled function and loaded model."""
        return self._whole().calls()

    def losses(self) -> Table:
        """The three largest parts of those calls outside kernels, each with its cause and a remedy."""
        return self._whole().losses()

    def reset_calls(self) -> None:
        """Forgets those calls, such as a warm-up, so that `calls` and `losses` describe only the ones that follow."""
        self._whole().reset_calls()

    def save(self, path: str | os.PathLike[str], *, all_configs: bool = False) -> None:
        """Writes one page for all these graphs."""
        self._whole().save(path, all_configs=all_configs)

    def __str__(self) -> str:
        parts = [*map(str, self._whole()._call_tables()), *(report._graph_text() for report in self)]
        return "\n\n".join(parts) or "Fusee has compiled nothing yet."

    def _repr_html_(self) -> str:
        calls = "".join(table._repr_html_() for table in self._whole()._call_tables())
        return calls + "".join(report._graph_html() for report in self) or f"<p>{self}</p>"

    def _whole(self) -> Report:
        names = [report.name for report in self] or ["no graph"]
        return _joined(", ".join(names) if len(names) <= 2 else f"{names[0]} to {names[-1]}", self)


recent: deque[Report] = deque(maxlen=32)
_numbers = itertools.count()


def record(
    compilations: Sequence[_native.Compilation],
    fallbacks: Mapping[str, str],
    timeline: _native.Timeline,
    copies: Counter[str],
    library_ops: Mapping[str, int] | None = None,
    log: _native.CallLog | None = None,
) -> None:
    """`log` is that of the graph's calls, if this thread is not in one of them."""
    logs = [known] if (known := log or _native.current_log()) else []
    recent.append(Report(f"graph_{next(_numbers)}", compilations, fallbacks, [timeline], copies, library_ops, logs))


def reports() -> Reports:
    """A report for each of the last 32 graphs that were compiled, oldest first."""
    return Reports(recent)
