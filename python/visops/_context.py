"""Contexts, and selecting without one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from visops._imports import constant_when_compiled, untraced
from visops._kernel import Kernel
from visops._plan import Plan
from visops._selection import Path, Selector, shared_selector


def _paths(db: Path | Sequence[Path]) -> Sequence[Path]:
    return [db] if isinstance(db, str | os.PathLike) else db


def _absolute(path: Path) -> str:
    name = os.fsdecode(path)
    return name and os.path.realpath(name)


class Context:
    """One device with the rows of its tuned databases.

    `db=None` reads VISOPS_DB, and `record=None` VISOPS_RECORD. `early_launch` is a promise to wait
    for each CUDA stream's work before destroying it, for which kernels start sooner.
    """

    @untraced
    def __init__(
        self,
        device: object = None,
        db: Path | Sequence[Path] | None = None,
        *,
        threads: int = 0,
        isa: str | None = None,
        embedded_db: bytes | None = None,
        skip_bad_db: bool = False,
        record: Path | None = None,
        early_launch: bool = False,
    ) -> None:
        options: dict[str, Any] = {
            "threads": threads,
            "isa": isa,
            "embedded_db": embedded_db,
            "skip_bad_db": skip_bad_db,
            "record": record,
            "early_launch": early_launch,
        }
        paths = None if db is None else list(_paths(db))
        self._selector = Selector(None if device is None else str(device), paths, **options)
        self.device = self._selector.device
        self.identity = self._selector.identity
        # Another process has another folder and environment, and should open the same files.
        if paths is None:
            paths = [path for path in os.environ.get("VISOPS_DB", "").split(":") if path]
        self._arguments = options | {
            "device": self.device,
            "db": [_absolute(path) for path in paths],
            "record": record and _absolute(record),
        }

    def __copy__(self) -> Context:
        """The library's context serves both, as its rows never change."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy

    def __deepcopy__(self, _memo: object) -> Context:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Context.__init__(self, **arguments)

    def flush_recording(self) -> None:
        """Adds the calls so far to the recording, as the context's end does too."""
        self._selector.flush_recording()

    def select(
        self,
        problem: str,
        *,
        max_workspace: int | None = None,
        backend: str = "any",
        pin: str | None = None,
        strict: bool = False,
    ) -> Plan:
        return Plan(
            self._selector.select(
                problem, max_workspace=max_workspace, backend=backend, pin=pin, strict=strict
            )
        )


@untraced
def _select_shared(
    problem: str, device: object, db: Path | Sequence[Path] | None, preference: dict[str, Any]
) -> Kernel:
    paths = None if db is None else tuple(os.fspath(path) for path in _paths(db))
    selector = shared_selector(None if device is None else str(device), paths)
    return selector.select(problem, **preference)


@constant_when_compiled
def _select_once(*request: Any) -> Kernel:
    """Compiled code may read this kernel's attributes, but cannot call its methods."""
    return _select_shared(*request)


def select(
    problem: str, device: object = None, db: Path | Sequence[Path] | None = None, **preference: Any
) -> Plan:
    """Context.select on a context that is kept until its files or its settings change."""
    return Plan(_select_once(problem, device, db, preference))
