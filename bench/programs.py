"""The C programs of a build. visops-tune also reads the workload, so lines have one parser."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FEEDER = r"\.(q|k|v|qk|qkv)$"  # the end of such a line's label


class ProgramError(Exception):
    pass


@dataclass(frozen=True)
class Device:
    name: str  # "cpu" or "cuda:N"
    identity: str
    units: int  # threads, or multiprocessors
    cache_bytes: int  # of the last level

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class Case:
    """A workload line, with what the tuner found."""

    name: str
    problem: str
    operator: str
    keys: dict[str, str]  # all of them, defaults included
    failure: str | None
    tuned_us: float
    floor_us: float
    tuning_seconds: float | None  # None if the database was up to date
    feeders: dict[str, "Case"] = field(default_factory=dict)  # by the operands that they make

    @property
    def lines(self) -> list["Case"]:
        return [*self.feeders.values(), self]


def _environment() -> dict[str, str]:
    """Makes a program load the cuBLASLt that PyTorch brought into this process.

    A tuned cuBLASLt algorithm is valid for one version only, and our plans here will get that one.
    """
    mapped = Path("/proc/self/maps").read_text().splitlines()
    folders = {os.path.dirname(m.split(maxsplit=5)[5]) for m in mapped if "/libcublasLt.so" in m}
    search = [*folders, os.environ.get("LD_LIBRARY_PATH", "")]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, search))}


def _option(name: str, value: object) -> list[str]:
    return [] if value is None else [f"--{name}={value}"]


def _read_case(result: dict[str, Any], operators: list[dict[str, Any]]) -> Case:
    operator, *pairs = result["problem"].split()
    fields = next(entry["keys"] for entry in operators if entry["name"] == operator)
    keys = {field["name"]: field["default"] for field in fields}
    keys |= dict(pair.split("=") for pair in pairs)
    return Case(
        name=result["label"] or result["problem"],
        problem=result["problem"],
        operator=operator,
        # A default such as "as layout" follows another key.
        keys={key: keys[text[3:]] if text[:3] == "as " else text for key, text in keys.items()},
        failure=result.get("message"),
        tuned_us=result.get("median_us") or 0,
        floor_us=result.get("floor_us") or 0,
        tuning_seconds=result["seconds"] if result["status"] == "tuned" else None,
    )


def _with_feeders(lines: Sequence[Case]) -> list[Case]:
    cases = [line for line in lines if not re.search(FEEDER, line.name)]
    for line in lines:
        label, _, fed = line.name.rpartition(".")
        for case in cases if re.search(FEEDER, line.name) else ():
            if case.name == label and case.operator == "attention":
                case.feeders[fed] = line
    if not cases:
        raise ProgramError("no case is left to measure")
    return cases


def _find(build: Path, name: str) -> Path:
    if not (build / name).is_file():
        raise ProgramError(
            f"there is no {build / name}: run cmake --build, or name a folder with --build"
        )
    return build.resolve() / name


def _run(program: Path, *arguments: str | Path, quiet: bool = False) -> str:
    """What the program printed. It reports progress and errors itself."""
    finished = subprocess.run(
        [program, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else None,
        env=_environment(),
        encoding="utf-8",
        check=False,  # the tuner exits with 1 if one line failed, and still lists them all
    )
    if not finished.stdout:
        raise ProgramError(f"{program.name} failed with status {finished.returncode}")
    return finished.stdout


def _run_for_json(
    program: Path, *arguments: str | Path, quiet: bool = False
) -> list[dict[str, Any]]:
    return list(json.loads(_run(program, "--json", *arguments, quiet=quiet)))


def list_operators(build: Path) -> list[dict[str, Any]]:
    return _run_for_json(_find(build, "visops-tune"), "ops")


class Programs:
    def __init__(self, build: Path, studies: Sequence[str], device: str | None) -> None:
        """Finds the program of each study now, so that none is missed after the work."""
        self.library = _find(build, "libvisops.so")
        self._tuner = _find(build, "visops-tune")
        self._studies = {study: _find(build, f"visops-{study}") for study in studies}
        self._device = _option("device", device)

    def version(self) -> str:
        return _run(self._tuner, "--version").split()[-1]

    def describe(self, name: str) -> Device:
        # It would remark on a missing GPU, which is no fault here.
        devices = _run_for_json(self._tuner, "devices", quiet=True)
        found = next(device for device in devices if device["device"] == name)
        return Device(name, found["identity"], found["units"], found["last_level_cache_bytes"])

    def tune(self, workloads: Sequence[Path], only: str | None, database: Path) -> list[Case]:
        """Each line at its largest sizes alone. No case loses its feeders to `only`."""
        only = only and f"({only})|{FEEDER}"
        options = [*self._device, *_option("only", only), *_option("db", database)]
        results = _run_for_json(self._tuner, "tune", "--largest", *workloads, *options)
        operators = list_operators(self._tuner.parent)
        return _with_feeders([_read_case(result, operators) for result in results])

    def tune_steps(self, workload: Path, only: str, database: Path) -> dict[str, float | None]:
        """Gives the seconds that each label's line took, or None if it was up to date."""
        options = [*self._device, *_option("only", only), *_option("db", database)]
        return {
            result["label"]: result["seconds"] if result["status"] == "tuned" else None
            for result in _run_for_json(self._tuner, "tune", workload, *options)
        }

    def run_model(self, folder: Path, *options: str) -> str:
        program = _find(self._tuner.parent, "visops-model")
        words: list[str | Path] = [program, folder, *self._device, *options]
        finished = subprocess.run(
            words, stdout=subprocess.PIPE, env=_environment(), encoding="utf-8", check=False
        )
        if finished.returncode:
            raise ProgramError(f"{program.name} failed with status {finished.returncode}")
        return finished.stdout

    def measure(self, study: str, workload: Path, *options: str) -> list[dict[str, Any]]:
        return _run_for_json(self._studies[study], workload, *self._device, *options)
