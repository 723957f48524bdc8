"""What a run prints of its cases."""

import statistics
from collections.abc import Sequence

from bench.comparison import sku_fields
from bench.programs import Case
from bench.results import Row

COLUMNS = (
    "tuned us",
    "default us",
    "def/tuned",
    "  peer us",
    "                      peer",
    "peer/ours",
    "floors",
    "err ours",
    "err torch",
    "err ratio",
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

    def line(self, row: Row) -> str:
        if not row["times_us"]:
            return self._line(row["name"], ["FAILED"])
        cells = [
            f"{row['tuned_us']:.1f}",
            f"{row['default_us']:.1f}",
            f"{row['default_us'] / row['tuned_us']:.2f}",
            f"{row['peer_us']:.1f}",
            row["fastest_peer"],
            f"{row['ratio']:.2f}",
            f"{row['floors']:.2f}" if "floors" in row else "-",
            f"{row['errors']['tuned']:.1e}",
            f"{row['errors']['eager']:.1e}",
            f"{row['error_ratio']:.2f}" if "error_ratio" in row else "-",
            f"{row['workspace_mib']:.1f}",
        ]
        return self._line(row["name"], cells) + ("  FAILED" if row["failures"] else "")


def _kernel(sku: str) -> str:
    return "{variant} {config}".format(**sku_fields(sku))


def kernels(rows: Sequence[Row]) -> str:
    lines = ["Tuned kernels, with the default where it differs:"]
    for row in rows:
        if row["skus"]:
            tuned, default = (_kernel(row["skus"][name]) for name in ("tuned", "default"))
            difference = "" if tuned == default else f"  ({default})"
            lines.append(f"  {row['name']}: {tuned}{difference}")
    return "\n".join(lines)


def tuning_time(cases: Sequence[Case]) -> str:
    lines = [line for case in cases for line in case.lines]
    seconds = [line.tuning_seconds for line in lines if line.tuning_seconds is not None]
    if not seconds:
        return "Nothing was tuned in this run."
    return (
        f"Tuned {len(seconds)} of {len(lines)} lines: "
        f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s."
    )
