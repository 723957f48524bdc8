"""The text of the results."""

import statistics
from collections.abc import Sequence
from typing import Any

from bench.comparison import PLANS, Outcome
from bench.programs import Case

COLUMNS = (
    "tuned us",
    "default us",
    "def/tuned",
    "  peer us",
    "           peer",
    "peer/ours",
    "floors",
    "err ours",
    "err torch",
    "work MiB",
)


class Table:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._name_width = max(len("case"), *(len(case.name) for case in cases))

    def _line(self, name: str, cells: Sequence[str]) -> str:
        padded = (cell.rjust(len(title)) for cell, title in zip(cells, COLUMNS, strict=False))
        return "  ".join([name.ljust(self._name_width), *padded])

    def heading(self) -> str:
        return self._line("case", COLUMNS)

    def row(self, outcome: Outcome) -> str:
        times, case = outcome.times_us, outcome.case
        if not times:
            return self._line(case.name, ["FAILED"])
        peer = min((name for name in times if name not in PLANS), key=lambda name: times[name])
        cells = [
            f"{times['tuned']:.1f}",
            f"{times['default']:.1f}",
            f"{times['default'] / times['tuned']:.2f}",
            f"{times[peer]:.1f}",
            peer,
            f"{times[peer] / times['tuned']:.2f}",
            f"{times['tuned'] / case.floor_us:.2f}" if case.floor_us else "-",
            f"{outcome.errors['tuned']:.1e}",
            f"{outcome.errors['eager']:.1e}",
            f"{outcome.workspace_bytes['tuned'] / 2**20:.1f}",
        ]
        return self._line(case.name, cells) + ("  FAILED" if outcome.failures else "")


def _kernel(sku: str) -> str:
    fields = dict(word.split("=", 1) for word in sku.split()[1:])
    return f"{fields['variant']} {fields['config']}"


def kernels(outcomes: Sequence[Outcome]) -> str:
    lines = ["Tuned kernels, with the default where it differs:"]
    for outcome in outcomes:
        if outcome.skus:
            tuned, default = (_kernel(outcome.skus[name]) for name in ("tuned", "default"))
            difference = "" if tuned == default else f"  ({default})"
            lines.append(f"  {outcome.case.name}: {tuned}{difference}")
    return "\n".join(lines)


def overheads(measured: Sequence[dict[str, Any]]) -> str:
    lines = ["Host time of a call, in microseconds:"]
    lines += [
        "  {label}: cached select {select_typed_us:.3f} (by line {select_line_us:.3f}), "
        "run {run_extra_us:.3f} above the bare {bare_us:.3f}".format(**entry)
        for entry in measured
    ]
    return "\n".join(lines)


def scale(measured: Sequence[dict[str, Any]]) -> str:
    lines = ["A context over an exported database, and an uncached select in microseconds:"]
    for entry in measured:
        selects = ", ".join(f"{source} {us:.1f}" for source, us in entry["select_us"].items())
        opening = "{problems} problems: opens in {open_ms:.0f} ms and {peak_mb:.1f} MB"
        lines.append(f"  {opening.format(**entry)}; {selects}")
    return "\n".join(lines)


def tuning_time(cases: Sequence[Case]) -> str:
    seconds = [case.tuning_seconds for case in cases if case.tuning_seconds is not None]
    if not seconds:
        return "Nothing was tuned in this run."
    return (
        f"Tuned {len(seconds)} of {len(cases)} lines: "
        f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s."
    )
