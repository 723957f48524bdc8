"""The C programs of a build. visops-tune also reads the workload, so lines have one parser."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class ProgramError(Exception):
    pass


@dataclass(frozen=True)
class Device:
    name: str  # "cpu" or "cuda:N"
    identity: str
    units: int  # threads, or multiprocessors
    cache_bytes: int  # of the last level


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


class Programs:
    def __init__(self, build: Path, device: str | None, threads: int | None) -> None:
        for name in ("libvisops.so", "visops-tune", "visops-overhead", "visops-scale"):
            if not (build / name).is_file():
                raise ProgramError(
                    f"there is no {build / name}: run cmake --build, or name a folder with --build"
                )
        self._build = build.resolve()
        self._device = _option("device", device)
        self._threads = _option("threads", threads)
        self.library = self._build / "libvisops.so"

    def _run(self, program: str, *arguments: str | Path, quiet: bool = False) -> Any:
        """The JSON that the program printed. It reports progress and errors itself."""
        finished = subprocess.run(
            [self._build / program, "--json", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env=_environment(),
            check=False,  # the tuner exits with 1 if one line failed, and still lists them all
        )
        if not finished.stdout:
            raise ProgramError(f"{program} failed with status {finished.returncode}")
        return json.loads(finished.stdout)

    def describe(self, name: str) -> Device:
        # It would remark on a missing GPU, which is no fault here.
        devices = self._run("visops-tune", "devices", *self._threads, quiet=True)
        found = next(device for device in devices if device["device"] == name)
        return Device(name, found["identity"], found["units"], found["last_level_cache_bytes"])

    def tune(self, workload: Path, only: str | None, database: Path) -> list[Case]:
        options = [*self._device, *self._threads, *_option("only", only), *_option("db", database)]
        results = self._run("visops-tune", "tune", workload, *options)
        operators = self._run("visops-tune", "ops")
        return [_read_case(result, operators) for result in results]

    def measure_overheads(self, workload: Path) -> list[dict[str, Any]]:
        return list(self._run("visops-overhead", workload, *self._device))

    def measure_scale(self, workload: Path) -> list[dict[str, Any]]:
        return list(self._run("visops-scale", workload, *self._device))
