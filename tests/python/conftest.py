"""The tests use the libvisops.so in VISOPS_LIBRARY, and the visops-tune beside it."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

import visops


class Tuner:
    """Runs visops-tune in the current folder."""

    def __init__(self) -> None:
        self.program = Path(os.environ["VISOPS_LIBRARY"]).with_name("visops-tune")

    def run(
        self, *words: str, stdin: str = "", status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [self.program, *words],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words: str, stdin: str = "", status: int = 0) -> Any:
        return json.loads(self.run(*words, "--json", stdin=stdin, status=status).stdout)

    def tune(self, lines: str, *options: str, db: str = "tuned.db", status: int = 0) -> Any:
        return self.json(
            "tune", "-", "--db", db, "--device", "cpu", *options, stdin=lines, status=status
        )


def pytest_configure() -> None:
    library = Path(os.environ.get("VISOPS_LIBRARY", "build/libvisops.so")).absolute()
    if not library.is_file():
        raise pytest.UsageError(f"there is no {library}: build it, or set VISOPS_LIBRARY")
    os.environ["VISOPS_LIBRARY"] = str(library)


@pytest.fixture(autouse=True)
def _isolate(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VISOPS_THREADS", "1")
    for name in ("VISOPS_DB", "VISOPS_ISA", "VISOPS_LOG", "VISOPS_RECORD"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tuner() -> Tuner:
    return Tuner()


@pytest.fixture(scope="module")
def device() -> str:
    """CUDA if both visops and PyTorch have it."""
    has_cuda = pytest.importorskip("torch").cuda.is_available()
    return visops.Context(db=[]).device if has_cuda else "cpu"
