"""The tests use the libvisops.so in VISOPS_LIBRARY, and the visops-tune beside it."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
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


def run_python(code: str, **environment: str) -> subprocess.CompletedProcess[str]:
    """In a new process, which finds this package."""
    package = str(Path(visops.__file__).absolute().parents[1])
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": package} | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        reporter.write_line("\n--no-skips: a test was skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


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


@pytest.fixture
def fresh_graphs() -> Iterator[None]:
    """A graph from an earlier test or run would hide a change in how calls are traced."""
    pytest.importorskip("torch").compiler.reset()
    with pytest.importorskip("torch._inductor.config").patch(force_disable_caches=True):
        yield


@pytest.fixture(scope="module")
def device() -> str:
    """CUDA if both visops and PyTorch have it."""
    has_cuda = pytest.importorskip("torch").cuda.is_available()
    return visops.Context(db=[]).device if has_cuda else "cpu"
