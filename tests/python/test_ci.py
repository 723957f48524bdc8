"""Which stages .ci/run runs and records, in a repository whose stages are stand-ins."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).absolute().parents[2]

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="there is no git")

STAGES = """
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"
first_lane=(usual parser)
second_lane=(lock-free)
declare -A inputs=([parser]="parser
    shared.*" [lock-free]="shared.*")
prepare() { :; }
step() { echo "ran $1"; [[ ! -e break-$1 ]]; echo "ended $1"; }
stage_usual() { step usual; }
stage_parser() { step parser; }
stage_lock-free() { step lock-free; }
"""
ALL = {"usual", "parser", "lock-free"}


def run(*words, status=0):
    done = subprocess.run(
        ["bash", ".ci/run", *words], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def stages(*words, status=0):
    lines = run(*words, status=status).splitlines()
    return {line.removeprefix("ran ") for line in lines if line.startswith("ran ")}


def git(*words):
    subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *words], check=True)


@pytest.fixture(autouse=True)
def _repository(_isolate):
    for folder in (".ci", "scripts", "parser"):
        Path(folder).mkdir()
    for name in (".ci/run", "scripts/setup.sh"):
        shutil.copy(ROOT / name, name)
    Path(".ci/stages.sh").write_text(STAGES)
    for name in ("parser/a.c", "parser/b.c", "shared.h", "kernel.c"):
        Path(name).write_text(name)
    git("init", "--quiet")
    git("add", ".")
    assert stages() == ALL


def test_a_clean_clone_trusts_the_committed_records(monkeypatch):
    git("add", ".ci")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Passed")
    git("clone", "--quiet", ".", "clone")
    monkeypatch.chdir("clone")
    assert stages() == {"usual"}
    assert stages("--all") == ALL


@pytest.mark.parametrize(
    ("change", "due"),
    [
        ("echo >>kernel.c", set()),
        ("echo >>parser/a.c", {"parser"}),
        ("touch parser/c.c", {"parser"}),
        ("rm parser/b.c", {"parser"}),
        ("mv parser/b.c parser/c.c", {"parser"}),
        ("echo >>shared.h", {"parser", "lock-free"}),
    ],
)
def test_a_stage_runs_once_after_its_inputs_change(change, due):
    subprocess.run(change, shell=True, check=True)
    assert {line.split()[0] for line in run("--list").splitlines() if "due" in line} == due
    assert stages() == {"usual"} | due
    assert stages() == {"usual"}


@pytest.mark.parametrize("stage", sorted(ALL))
def test_a_failed_stage_stops_itself_only_and_stays_due(stage):
    Path(f"break-{stage}").touch()
    output = run("--all", status=1)
    assert {name for name in ALL if f"ended {name}" in output} == ALL - {stage}
    assert output.endswith(f"failed: {stage}\n")
    assert stages(status=1) == {"usual", stage}


def test_stages_run_by_name():
    assert stages("lock-free") == {"lock-free"}
    assert "usual parser lock-free" in run("missing", status=1)


def test_an_input_that_names_no_file_is_refused():
    git("mv", "parser", "moved")
    assert "cannot read the inputs of parser" in run(status=1)
