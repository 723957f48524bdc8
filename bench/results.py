"""The files of measured figures, one for each kind of device. docs/benchmark.md has the format."""

import json
from pathlib import Path
from typing import Any

from bench import ROOT

Row = dict[str, Any]

FOLDER = ROOT / "bench/results"


class FormatError(ValueError):
    pass


def _to_six_digits(row: Row) -> Row:
    rounded: Row = json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.6g}"))
    return rounded


class Results:
    """Rows by study: "cases", "towers", "networks", and one for each C program."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            stored = json.loads((path.exists() and path.read_text("utf-8")) or "{}")
            self.studies: dict[str, list[Row]] = {
                study: [{**row} for row in rows] for study, rows in stored.items()
            }
        except (AttributeError, TypeError, ValueError) as error:
            raise FormatError(f"{path} is not a file of results: {error}") from None

    def put_case(self, row: Row, study: str = "cases") -> None:
        """It takes the place of the row with its name, whichever device that was measured on."""
        by_name = {each["name"]: each for each in [*self.studies.get(study, []), row]}
        self.put_study(study, list(by_name.values()))

    def put_study(self, study: str, rows: list[Row]) -> None:
        self.studies[study] = [_to_six_digits(row) for row in rows]
        self.save()

    def save(self) -> None:
        """With a line for each row, so that a diff shows which were measured again."""
        studies = (
            f"{json.dumps(study)}: [\n" + ",\n".join(map(json.dumps, rows)) + "\n]"
            for study, rows in self.studies.items()
        )
        self._path.write_text("{\n" + ",\n".join(studies) + "\n}\n", "utf-8")
