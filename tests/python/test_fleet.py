"""From recording to shipping, as a service's operator does it."""

import contextlib
import html.parser
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from conftest import Tuner

import visops

GOLDEN = Path(__file__).parents[1] / "golden/format1.db"
NOBODY = 65534
LINES = [f"gelu dtype=f32 count={count}" for count in (100, 200, 300)]
WORKLOAD = "\n".join(LINES)


def run_sql(script: str, path: str = "tuned.db") -> None:
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def findings(tuner: Tuner, *words: str, status: int = 1, stdin: str = "") -> list[tuple[str, str]]:
    report = tuner.json("check", "--db", "tuned.db", *words, stdin=stdin, status=status)
    return [(finding["kind"], finding["problem"]) for finding in report["findings"]]


@pytest.fixture
def container(tuner: Tuner) -> Iterator[Path]:
    """A folder that any user can reach, with the example service and the library."""
    with tempfile.TemporaryDirectory() as name:
        for program in ("visops-service", "libvisops.so.0"):
            shutil.copy(tuner.program.with_name(program), name)
        os.chmod(name, 0o755)
        yield Path(name)


def serve(container: Path, *words: str, status: int = 0, **how: Any) -> str:
    settings = {f"VISOPS_{name.upper()}": how.pop(name, "") for name in ("db", "record")}
    done = subprocess.run(
        [container / "visops-service", *words],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
        **how,
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def sources(output: str) -> list[str]:
    *plans, verdict = output.splitlines()
    assert verdict == "All results are right."
    return [line.split()[0] for line in plans]


def test_the_whole_loop(tuner: Tuner, container: Path) -> None:
    for _ in range(2):
        assert sources(serve(container, record="calls.txt")) == ["default"] * 8
    assert len(Path("calls.txt").read_text().splitlines()) == 2 * 6  # each, and its calls

    for shard in (1, 2):
        results = tuner.json("tune", "calls.txt", f"--shard={shard}/2", f"--db=shard{shard}.db")
        assert [result["status"] for result in results] == ["tuned"] * 3
    assert "not tuned: " in tuner.run("check", "--db=shard1.db", "calls.txt", status=1).stdout
    assert "not tuned: " in serve(container, "--strict", db="shard1.db", status=1)

    shipped = container / "shipped.db"
    assert tuner.json("merge", "--db=all.db", "shard1.db", "shard2.db")["problems"] == 6
    assert tuner.json("export", "--db=all.db", str(shipped))["problems"] == 6
    assert (
        "6 of 6 problems are current" in tuner.run("check", f"--db={shipped}", "calls.txt").stdout
    )

    shipped.chmod(0o444)
    container.chmod(0o555)
    before = sorted(container.iterdir()), shipped.read_bytes()
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    output = serve(container, "--strict", db="shipped.db", cwd=container, **user)
    assert sources(output) == ["tuned"] * 8
    assert (sorted(container.iterdir()), shipped.read_bytes()) == before
    assert "Permission denied" in serve(container, record="a.txt", cwd=container, status=1, **user)

    serve(container, db=str(shipped), record="rest.txt")
    assert Path("rest.txt").read_text() == ""


def test_a_service_chooses_what_a_missing_database_means(container: Path) -> None:
    assert "lost.db: No such file" in serve(container, "--strict", db="lost.db", status=1)
    output = serve(container, db="lost.db")
    assert sources(output) == ["default"] * 8
    assert "lost.db could not be loaded" in output


def test_python_records_embeds_and_skips(tuner: Tuner) -> None:
    tuner.tune(LINES[0])
    embedded = Path("tuned.db").read_bytes()
    context = visops.Context(
        "cpu", "lost.db", embedded_db=embedded, skip_bad_db=True, record="a.txt"
    )
    plans = [context.select(line) for line in LINES[:2]]
    assert [plan.source for plan in plans] == ["tuned", "borrowed"]
    assert plans[1].reason == f"tuned for '{LINES[0]}' in the embedded database"
    assert Path("a.txt").read_text() == LINES[1] + "\n"


def test_an_operator_whose_default_does_better_never_borrows(tuner: Tuner) -> None:
    tuner.tune("layer_norm2d dtype=f32 n=8 c=8 h=8 w=8")
    plan = visops.select("layer_norm2d dtype=f32 n=9 c=8 h=8 w=8", "cpu", "tuned.db")
    assert plan.source == "default"


def test_an_empty_shard_still_makes_its_file(tuner: Tuner) -> None:
    assert tuner.tune(LINES[0], "--shard", "2/2") == []
    assert tuner.json("merge", "--db", "all.db", "tuned.db")["problems"] == 0
    assert "holds nothing" in tuner.run("check", "--db=all.db", status=1).stderr


def test_check_finds_what_tuning_then_mends(tuner: Tuner) -> None:
    tuner.tune(WORKLOAD)
    assert findings(tuner, "-", "--device=cpu", stdin=WORKLOAD, status=0) == []
    run_sql("UPDATE candidates SET median_us = 2 * median_us WHERE problem = 2")
    wider = LINES[0] + " math=tf32"
    expected = [("damaged", LINES[1]), ("not tuned", wider)]
    assert findings(tuner, "-", "--device=cpu", stdin=f"{WORKLOAD}\n{wider}") == expected

    results = tuner.tune(wider, "--stored")
    assert [result["status"] for result in results] == ["tuned", "current", "tuned", "current"]
    assert findings(tuner, "-", "--device=cpu", stdin=f"{WORKLOAD}\n{wider}", status=0) == []


def test_check_serves_a_device_that_is_not_here(tuner: Tuner) -> None:
    tuner.tune(LINES[0] + " deterministic=0", "--threads=3")
    assert findings(tuner, "-", "--device=cpu", stdin=LINES[0]) == [("not tuned", LINES[0])]
    assert findings(tuner, "-", "--device=3 threads", stdin=LINES[0], status=0) == []
    assert findings(tuner, "-", "--device=3 threads", stdin=LINES[1]) == [("not tuned", LINES[1])]
    done = tuner.run("check", "--db=tuned.db", "--device=H100", status=1)
    assert "no device in the database matches 'H100'" in done.stderr
    assert "holds nothing" in tuner.run("check", "--db=tuned.db", "--threads=1", status=1).stderr
    assert "warning: the database holds nothing" in tuner.run("check", "--db=tuned.db").stderr
    assert "no problem line" in tuner.run("check", "--db=tuned.db", "-", status=1).stderr


def test_check_takes_layers(tuner: Tuner) -> None:
    tuner.tune(LINES[0])
    tuner.tune(LINES[1], db="site.db")
    missing = findings(tuner, "-", "--device=cpu", "--db=site.db", stdin=WORKLOAD)
    assert missing == [("not tuned", LINES[2])]


@pytest.mark.parametrize(
    "command",
    [
        "tune - --db later.db",
        "check --db later.db",
        "merge --db later.db tuned.db",
        "merge --db tuned.db later.db",
        "export --db tuned.db later.db",
        "export --db later.db out.db",
        "report --db later.db -o out.html",
    ],
)
def test_a_later_format_is_refused_and_left_untouched(tuner: Tuner, command: str) -> None:
    for name in ("tuned.db", "later.db"):
        shutil.copy(GOLDEN, name)
    run_sql("PRAGMA user_version = 2", "later.db")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = tuner.run(*command.split(), stdin=LINES[0], status=1)
    assert "later.db: format 2 is from a later visops" in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_large_merge_that_runs_out_of_room_undoes_itself(tuner: Tuner) -> None:
    for name in ("all.db", "large.db"):
        shutil.copy(GOLDEN, name)
    # More than SQLite's cache, so that it writes before the commit.
    run_sql("UPDATE problems SET key = key || ' ', label = hex(zeroblob(300000))", "large.db")
    done = subprocess.run(
        [tuner.program, "merge", "--db=all.db", "large.db"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200000, 200000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "all.db: File too large; nothing was written" in done.stderr
    assert sorted(os.listdir()) == ["all.db", "large.db"]
    assert Path("all.db").read_bytes() == GOLDEN.read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_tuning_cleanly_and_it_resumes(tuner: Tuner, number: int) -> None:
    slow = "linear dtype=f32 rows=4096 in=4096 out=4096"
    Path("calls.txt").write_text(f"{LINES[0]}\n{slow}\n{LINES[1]}")
    with subprocess.Popen(
        [tuner.program, "tune", "calls.txt", "--db=tuned.db", "--device=cpu", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        next(line for line in process.stderr if line.startswith("[2/3]"))
        os.killpg(process.pid, number)  # as a terminal does
        errors, output = process.stderr.read(), process.stdout.read()
    assert process.returncode == -number
    assert errors.startswith("visops-tune: interrupted after 1 of 3 lines, which are stored")
    assert [result["status"] for result in json.loads(output)] == ["tuned", "interrupted"]
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert sorted(os.listdir()) == ["calls.txt", "tuned.db"]
    results = tuner.tune(Path("calls.txt").read_text(), "--only=gelu")
    assert [result["status"] for result in results] == ["current", "tuned"]


class Page(html.parser.HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.text, self.tags, self.attributes = "", set(), []
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data: str) -> None:
        self.text += data


def test_the_report_stands_alone_and_keeps_text_as_text(tuner: Tuner) -> None:
    label, reason = "<img src>'\"&amp;%s é", "</details><script>alert(1)</script>"
    (result,) = tuner.tune(f"{label}: linear dtype=f32 rows=2 in=8 out=4")
    run_sql(f"""
        UPDATE candidates SET verdict = 'wrong', reason = '{reason}', median_us = NULL
        WHERE rank = 3;
        UPDATE candidates SET config = '<script>' WHERE rank = 2;
        UPDATE problems SET key = key || '" onclick="x';
    """)
    tuner.run("report", "--db=tuned.db", "-o", "report.html")
    source = Path("report.html").read_text()
    page = Page(source)
    winner = f"{result['variant']} {result['config']} winner"
    figures = [f"{result[name]:.2f}" for name in ("median_us", "default_us", "floor_us")]
    for words in (label, f"wrong: {reason}", winner, *figures, f"{result['error_bound']:.2g}"):
        assert words in page.text
    assert not page.tags & {"img", "script"}
    assert not {name for name, _ in page.attributes} & {"src", "onclick"}
    assert {value for name, value in page.attributes if name == "href"} == {"#p1", "data:,"}
    assert tuner.run("report", "--db=tuned.db", "-o", "-").stdout == source

    assert "must not replace" in tuner.run("report", "--db=tuned.db", "-otuned.db", status=2).stderr
    done = tuner.run("report", "--db=tuned.db", "-o", "report.html", "--only=gelu", status=1)
    assert "holds no problem that matches" in done.stderr
    assert Path("report.html").read_text() == source


def test_the_report_charts_a_line_over_its_steps(tuner: Tuner) -> None:
    line = "wide: gelu dtype=f32 count=8192..65536"
    tuner.tune(line)
    tuner.tune(f"{line} math=tf32")
    run_sql("""
        UPDATE candidates SET median_us = (SELECT substr(key, 22) / 8192 FROM problems
            WHERE id = problem) WHERE median_us IS NOT NULL;
        UPDATE problems SET key = key || '0' WHERE key LIKE '%=16384';
    """)
    words = ("report", "--db=tuned.db", "-o", "-")
    (chart,) = re.findall("<section>.*?</section>", tuner.run(*words, "-", stdin=line).stdout, re.S)
    steps = dict(re.findall(r"<code>count=(\d+)</code>(.*)", chart))
    assert line in Page(chart).text
    assert "not tuned" in steps.pop("16384")
    assert list(steps) == ["8192", "32768", "65536"]
    small, middle, large = (float(row.split("width:")[1].split("%")[0]) for row in steps.values())
    assert middle - small == pytest.approx(2 * (large - middle), abs=0.4)
    assert small < middle < large < 100
    assert "<section>" not in tuner.run(*words).stdout
    assert "no report was written" in tuner.run(*words, "-", stdin="gelu", status=1).stderr


def test_a_row_of_another_cublaslt_version_is_stale_alone(tuner: Tuner) -> None:
    if len(tuner.json("devices")) < 2:
        pytest.skip("there is no GPU")
    lines = [f"linear dtype=f16 rows=512 in=512 out={out}" for out in (512, 1024)]
    tuner.json("tune", "-", "--largest", "--db=tuned.db", stdin="\n".join(lines))
    assert findings(tuner, status=0) == []
    run_sql("""
        UPDATE candidates SET config = replace(config, 'version:', 'version:1') WHERE problem = 1
    """)
    stale, kept = (tuner.json("explain", line, "--db=tuned.db") for line in lines)
    altered = [row for row in stale["candidates"] if row["why"].startswith("stale")]
    assert altered
    for row in altered:
        assert row["why"].startswith("stale: it is for cuBLASLt")
        assert row["config"] not in stale["sku"]
    # A row of visops's own kernels may still serve, if it was about as fast as the default.
    assert stale["source"] != "tuned" or "cublaslt" not in stale["sku"]
    assert not any(row["why"].startswith("stale") for row in kept["candidates"])
    run_sql("DELETE FROM candidates WHERE problem = 1 AND config NOT LIKE 'version:%'")
    stale = tuner.json("explain", lines[0], "--db=tuned.db")
    assert (stale["source"], kept["source"]) == ("default", "tuned")
    assert "a row is stale: it is for cuBLASLt" in stale["reason"]
    results = tuner.json("tune", "--stored", "--db=tuned.db")
    assert {result["problem"]: result["status"] for result in results} == {
        lines[0]: "tuned",
        lines[1]: "current",
    }
