"""The defaults' rules, replayed on stored times."""

import contextlib
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest
from conftest import Tuner

from bench import ROOT, shapes


def replay(workload: Path, database: Path | str) -> subprocess.CompletedProcess[str]:
    program = Path(os.environ["VISOPS_LIBRARY"]).with_name("visops-regret")
    command = [program, workload, "--db", database, "--json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("lines", [shapes.shapes, shapes.gpu_shapes, shapes.ladders])
def test_the_workloads_are_those_of_their_seeds(lines) -> None:
    assert (ROOT / f"bench/{lines.__name__}.txt").read_text().splitlines() == list(lines())


def test_the_replay_finds_the_default_and_its_regret(tuner: Tuner) -> None:
    workload = Path("shapes.txt")
    workload.write_text("fit: gelu dtype=f16 count=100\nunfitted: gelu dtype=f16 count=200\n")
    first, _ = tuner.tune(workload.read_text())
    with contextlib.closing(sqlite3.connect("tuned.db")) as db:
        db.executescript("UPDATE candidates SET median_us = 3 WHERE median_us IS NOT NULL")
        db.execute(
            "UPDATE candidates SET median_us = 6 WHERE (problem, variant, config) IN "
            "(SELECT id, default_variant, default_config FROM problems WHERE key = ?)",
            [first["key"]],
        )
        db.commit()
    rows = json.loads(replay(workload, "tuned.db").stdout)
    assert [(row["label"], row["replayed"], row["regret"]) for row in rows] == [
        ("fit", 1, 2),
        ("unfitted", 1, 1),
    ]
    workload.write_text("gelu dtype=f32 count=300")
    assert "count=300: the database lacks it" in replay(workload, "tuned.db").stderr


def unfitted_regret(database: str) -> dict[str, float]:
    done = replay(ROOT / "bench/shapes.txt", ROOT / "bench/results" / database)
    assert not done.returncode, done.stderr.splitlines()[-1]
    (unfitted,) = (row for row in json.loads(done.stdout) if row["label"] == "unfitted")
    return unfitted


# The bounds are today's figures, so that no change makes them worse.
def test_the_cpus_defaults_keep_their_regret() -> None:
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("the rules that were timed need AVX2")
    unfitted = unfitted_regret("avx2.db")
    assert unfitted["replayed"] == unfitted["shapes"]
    assert unfitted["regret"] <= 1.015
    assert unfitted["regret_worst"] <= 1.25


def test_the_gpus_defaults_keep_their_regret(tuner: Tuner) -> None:
    if "built without CUDA" in tuner.run("devices").stderr:
        pytest.skip("the rules that were timed are in the CUDA code")
    unfitted = unfitted_regret("h100.db")
    assert unfitted["replayed"] >= 128
    assert unfitted["regret"] <= 1.026
    assert unfitted["regret_worst"] <= 1.43
