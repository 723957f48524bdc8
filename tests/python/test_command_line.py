"""visops-tune, as a user runs it."""

import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path
from typing import Any

import pytest
from conftest import Tuner

import visops

LINEAR = "linear dtype=f32 rows=2 in=8 out=4"
ROI = "roi_align dtype=f32 n=1 c=4 h=6 w=6 rois=2 pooled=2x2"
WORKLOAD = f"head: {LINEAR}\nbox: {ROI}\n"


def run_sql(script: str) -> None:
    with contextlib.closing(sqlite3.connect("tuned.db")) as db:
        db.executescript(script)


def explain(tuner: Tuner, line: str, *options: str) -> Any:
    return tuner.json("explain", line, "--device", "cpu", *options)


def statuses(results: Any) -> list[tuple[str, str]]:
    return [(result["label"], result["status"]) for result in results]


def test_another_process_selects_what_the_tuner_stored(tuner: Tuner) -> None:
    lines = [
        "LINEAR out=4 in=8 rows=2 dtype=float16 align=1",
        LINEAR + " math=tf32 deterministic=0",
        "linear dtype=bf16 rows=0 in=0 out=4",
        ROI + " layout=nhwc out_layout=nchw scale=0.1 aligned=true",
        "roi_align dtype=f64 n=1 c=2 h=3 w=3 rois=1 pooled=2 sampling=2",
        "roi_align dtype=f16 n=0 c=2 h=3 w=3 rois=1",
    ]
    context_before = visops.Context("cpu")
    results = tuner.tune("\n".join(lines))
    context = visops.Context("cpu", "tuned.db")
    for line, result in zip(lines, results, strict=True):
        plan = context.select(line, strict=True)
        assert (result["problem"], result["device"]) == (plan.problem, context.identity)
        assert (
            " variant={variant} revision={revision} config={config} ".format(**result) in plan.sku
        )
        assert result["error"] <= result["error_bound"] == pytest.approx(plan.guarantee.error_bound)
        assert result["workspace"] == plan.workspace_size
        assert context_before.select(line).source == "default"


def test_current_lines_are_skipped_unless_forced(tuner: Tuner) -> None:
    assert statuses(tuner.tune(WORKLOAD, "--only", "^he")) == [("head", "tuned")]
    assert statuses(tuner.tune(WORKLOAD)) == [("head", "current"), ("box", "tuned")]
    assert statuses(tuner.tune(WORKLOAD, "--force", "--only", "rois=2")) == [("box", "tuned")]


def test_results_go_to_stdout_and_progress_to_stderr(tuner: Tuner) -> None:
    done = tuner.run("tune", "-", "--db", "tuned.db", "--device", "cpu", stdin=WORKLOAD)
    assert "[1/2] head\n[2/2] box (about " in done.stderr
    assert f"head: {LINEAR}\n" in done.stdout
    assert "[1/2]" not in done.stdout
    identity, *listed = tuner.run("list", "--db", "tuned.db").stdout.splitlines()
    assert identity == visops.Context("cpu").identity
    assert listed == done.stdout.partition("\n\n")[0].splitlines()


def test_list_holds_each_devices_winners(tuner: Tuner) -> None:
    tuned = tuner.tune(LINEAR) + tuner.tune(LINEAR, "--threads", "2")
    listed = tuner.json("list", "--db", "tuned.db")
    assert "2 threads" in listed[1]["device"]
    for winner, result in zip(listed, tuned, strict=True):
        assert winner.items() <= result.items()
        assert winner["gain"] == pytest.approx(winner["default_us"] / winner["median_us"])
        assert winner["floors"] == pytest.approx(winner["median_us"] / winner["floor_us"])


def test_workload_files_from_windows(tuner: Tuner) -> None:
    text = f"\ufeff# calls\r\n\r\ntête:\t{LINEAR}  # last\r\n"
    Path("a.txt").write_bytes(text.encode())
    Path("b.txt").write_bytes(f"\ufeff{ROI}".encode())
    results = tuner.json("tune", "a.txt", "b.txt", "--db", "tuned.db", "--device", "cpu")
    assert [(r["label"], r["problem"]) for r in results] == [("tête", LINEAR), ("", ROI)]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (f"{LINEAR}\r\n\r\n{ROI} layout=hwc".encode(), "a.txt:3: layout=hwc: must be one of nchw"),
        (LINEAR.encode("utf-16"), "a.txt:1: the file has a zero byte"),
        (b"#" * 70000, "a.txt:1: the line is longer"),
        (b"# nothing\n", "the workload has no problem line"),
        (None, "a.txt: No such file"),
    ],
    ids=["bad key", "utf-16", "endless line", "no problem", "no file"],
)
def test_a_bad_workload_tunes_nothing(tuner: Tuner, contents: bytes | None, words: str) -> None:
    if contents is not None:
        Path("a.txt").write_bytes(contents)
    done = tuner.run("tune", "a.txt", "--db", "tuned.db", status=1)
    assert words in done.stderr
    assert not Path("tuned.db").exists()


def test_every_bad_line_of_every_file_is_reported_first(tuner: Tuner) -> None:
    Path("a.txt").write_text(f"linear rows=1\n{LINEAR}\nconv\n")
    Path("b.txt").write_text(f"{LINEAR} {' ' * 4096}\n{ROI} rois=3\n")
    done = tuner.run("tune", "a.txt", "b.txt", "--db", "tuned.db", status=1)
    places = [line.split(": ")[0] for line in done.stderr.splitlines()]
    assert places == ["a.txt:1", "a.txt:3", "b.txt:1", "b.txt:2", "visops-tune"]
    assert "longer than 4096 bytes" in done.stderr
    assert not Path("tuned.db").exists()


def test_one_failed_problem_leaves_the_rest_tuned(tuner: Tuner) -> None:
    huge = "huge: linear dtype=f32 rows=4194304 in=4194304 out=1\n"
    results = tuner.tune(huge + WORKLOAD, status=1)
    assert statuses(results) == [("huge", "failed"), ("head", "tuned"), ("box", "tuned")]
    assert "its operands need" in results[0]["message"]


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("", 2, "usage: visops-tune COMMAND"),
        ("polish", 2, "unknown command 'polish'"),
        ("ops --fast", 2, "--fast"),
        ("ops -xy", 2, "unknown option '-x'"),
        ("ops --json=1", 2, "--json takes no value"),
        ("list --db", 2, "--db needs a value"),
        ("ops --db a.db", 2, "ops takes no --db"),
        ("list", 2, "list --db FILE"),
        ("explain", 2, "explain 'LINE'"),
        ("tune -", 2, "tune WORKLOAD... --db FILE"),
        ("tune --db a.db", 2, "tune WORKLOAD... --db FILE"),
        ("tune - --db a.db --db b.db", 2, "tune WORKLOAD... --db FILE"),
        ("tune - --db a.db --device tpu", 2, "device 'tpu'"),
        ("tune - --db a.db --isa mmx", 2, "isa 'mmx'"),
        ("tune - --db a.db --threads 0", 2, "--threads 0"),
        ("tune - --db a.db --timeout nan", 2, "--timeout nan"),
        ("tune - --db a.db --only (", 2, "--only '('"),
        ("tune - --db a.db --only conv", 1, "no line matches"),
        ("tune - --db a.db --device cuda:999", 1, "no CUDA device"),
        ("tune - --db a.db --shard 3/2", 2, "--shard 3/2: must be I/N"),
        ("tune - --db a.db --shard 0/0", 2, "--shard 0/0"),
        ("tune - --db a.db --shard 1", 2, "--shard 1"),
        ("tune --db a.db --stored", 1, "a.db: No such file"),
        ("merge --db a.db", 2, "merge --db OUT IN..."),
        ("merge --db a.db b.db", 1, "b.db: No such file"),
        ("export --db a.db", 2, "export --db FILE OUT"),
        ("export --db a.db b.db", 1, "a.db: No such file"),
        ("check --db a.db", 1, "a.db: No such file"),
        ("report --db a.db", 2, "-o OUT.html"),
        ("report --db a.db -o a.html", 1, "a.db: No such file"),
        ("list --db a.db", 1, "a.db: No such file"),
        ("explain linear", 1, "linear needs a value for"),
    ],
)
def test_a_refusal_creates_no_file(tuner: Tuner, command: str, status: int, words: str) -> None:
    done = tuner.run(*command.split(), stdin=LINEAR, status=status)
    assert words in done.stderr
    assert (done.stdout, os.listdir()) == ("", [])


@pytest.mark.parametrize("command", [["tune", "-"], ["list"], ["explain", LINEAR], ["check"]])
def test_a_foreign_file_is_never_overwritten(tuner: Tuner, command: list[str]) -> None:
    Path("notes.txt").write_text(WORKLOAD * 9)
    done = tuner.run(*command, "--db", "notes.txt", stdin=LINEAR, status=1)
    assert "notes.txt: file is not a database" in done.stderr
    assert Path("notes.txt").read_text() == WORKLOAD * 9


def test_explain_without_a_database_names_the_default(tuner: Tuner) -> None:
    report = explain(tuner, ROI)
    assert (report["source"], report["sku"]) == ("default", visops.select(ROI, "cpu").sku)
    chosen, *others = [candidate["why"] for candidate in report["candidates"]]
    assert chosen == "chosen, by the operator's estimate"
    assert others
    assert all(why.startswith(("not tuned", "declined: ")) for why in others)
    assert report["sku"] in tuner.run("explain", ROI, "--device", "cpu").stdout


def test_explain_says_why_each_row_lost(tuner: Tuner) -> None:
    tuner.tune(LINEAR)
    run_sql("""
        UPDATE problems SET default_us = 100;
        UPDATE candidates SET median_us = rank;
        UPDATE candidates SET median_us = NULL WHERE rank = 1;
        UPDATE candidates SET config = 'depth:0' WHERE rank = 4;
        UPDATE candidates SET verdict = 'crashed', reason = 'it died' WHERE rank = 5;
    """)
    report = explain(tuner, LINEAR, "--db", "tuned.db")
    assert report["sku"] == visops.select(LINEAR, "cpu", "tuned.db").sku
    assert {candidate["why"] for candidate in report["candidates"]} >= {
        "stale: panels has no valid time",
        "chosen",
        "1.50 times the chosen one's time",
        "stale: panels has no configuration 'depth:0'",
        "crashed: it died",
    }


def test_explain_names_the_tuning_or_the_lender(tuner: Tuner) -> None:
    (result,) = tuner.tune(LINEAR)
    (tuning,) = explain(tuner, LINEAR, "--db", "tuned.db")["tunings"]
    assert (tuning["database"], tuning["started"]) == ("tuned.db", result["started"])
    report = explain(tuner, LINEAR.replace("rows=2", "rows=3"), "--db", "tuned.db")
    assert (report["source"], report["reason"]) == ("borrowed", f"tuned for '{LINEAR}' in tuned.db")
    first = report["candidates"][0]
    assert (first["why"], first["config"]) == ("chosen, as borrowed", result["config"])


@pytest.mark.parametrize(
    ("change", "options", "differences"),
    [
        (("rois=2", "rois=2 align=4"), [], [("align", "16", "4")]),
        (("f32", "f16"), [], [("dtype", "f32", "f16")]),
        (("n=1", "n=1 layout=nhwc"), [], [("layout", "nchw", "nhwc")]),
        (("h=6 w=6", "h=600 w=7"), [], [("h", "6", "600"), ("w", "6", "7")]),
        (("", ""), ["--threads=3"], [("device", "1 thread", "3 threads")]),
    ],
)
def test_explain_names_a_near_miss(
    tuner: Tuner, change: tuple[str, str], options: list[str], differences: list[tuple[str, ...]]
) -> None:
    farther = ROI.replace("c=4", "c=2")
    tuner.tune(f"{farther}\n{WORKLOAD}")
    line = ROI.replace(*change)
    misses = explain(tuner, line, "--db=tuned.db", *options)["near_misses"]
    assert [miss["problem"] for miss in misses] == [ROI, farther]
    text = tuner.run("explain", line, "--db=tuned.db", "--device=cpu", *options).stdout
    assert f"near miss:   '{ROI}' in tuned.db" in text
    for found, (key, stored, wanted) in zip(misses[0]["differences"], differences, strict=True):
        assert (found["key"], stored in found["stored"], wanted in found["wanted"]) == (key, 1, 1)
        assert f"its {key} is {found['stored']}, not {found['wanted']}\n" in text


def test_a_key_that_cannot_affect_speed_is_no_difference(tuner: Tuner) -> None:
    line = "group_norm dtype=f32 n=1 c=4 h=2 w=2 groups=2"
    tuner.tune(line)
    (miss,) = explain(tuner, f"{line} eps=0.5 align=4", "--db=tuned.db")["near_misses"]
    assert [difference["key"] for difference in miss["differences"]] == ["align"]


def test_explain_names_no_near_miss_of_a_tuned_or_a_distant_line(tuner: Tuner) -> None:
    tuner.tune(f"{LINEAR}\n{LINEAR} align=4")
    for line in (LINEAR, "linear dtype=f16 rows=3 in=9 out=5", ROI):
        assert explain(tuner, line, "--db=tuned.db")["near_misses"] == []


def test_explain_shows_the_chosen_row_among_several_tunings(tuner: Tuner) -> None:
    wide = LINEAR + " math=tf32"
    _, winner = tuner.tune(f"{LINEAR}\n{wide}")
    run_sql("UPDATE candidates SET verdict = 'declined', median_us = NULL WHERE problem = 1")
    first = explain(tuner, wide, "--db", "tuned.db")["candidates"][0]
    assert (first["why"], first["median_us"]) == ("chosen", winner["median_us"])


def test_every_default_that_ops_lists_is_the_default(tuner: Tuner) -> None:
    least = {"dtype": "f32", "axes": 0, "c": 8, "kernel": "1x1", "size": "1x1", "width": 2}
    of_row_norms = ("addend", "branch_gamma", "output_min", "output_max", "sum")
    unused = {
        "attention": ("starts", "bias"),
        "conv2d": ("bias", "addend"),
        "gather": ("addend",),
        "layer_norm": of_row_norms,
        "linear": ("bias", "input_min", "input_max", "output_min", "output_max", "addend", "gain"),
        "mask_upscale": ("skip1", "skip0", "hyper"),
        "nms": ("classes",),
        "preprocess": ("chroma",),
        "rms_norm": of_row_norms,
        "roi_align_fpn": tuple(f"level{i}" for i in range(1, 8)),
        "rope": ("gamma",),
        "window_attention": ("pad_k", "pad_v", "rel_h", "rel_w"),
    }
    operators = {operator["name"]: operator for operator in tuner.json("ops")}
    text = tuner.run("ops").stdout
    for name, operator in operators.items():
        keys = {key["name"]: key["default"] for key in operator["keys"]}
        keys |= {"kernel": None} if name == "pool2d" else {}  # unless it pools whole images
        required = [f"{k}={least.get(k, 1)}" for k, v in keys.items() if v is None]
        usual = [f"{k}={v}" for k, v in keys.items() if v and not v.startswith("as ")]
        plan = visops.select(" ".join([name, *required, *usual]), "cpu")
        assert plan.problem == " ".join([name, *required])
        listed = [o for o in operator["operands"] if o["name"] not in unused.get(name, ())]
        assert listed == [{"name": o.name, "role": o.role} for o in plan.operands]
        assert all(key["help"] in text for key in operator["keys"])
    assert operators.keys() >= {"linear", "roi_align"}


def test_devices_gives_the_identity_that_contexts_have(tuner: Tuner) -> None:
    cpu = tuner.json("devices", "--threads", "3", "--isa", "portable")[0]
    assert (cpu["device"], cpu["units"], cpu["architecture"]) == ("cpu", 3, "portable")
    assert cpu["identity"] == visops.Context("cpu", threads=3, isa="portable").identity
    assert visops.Context("cpu").identity in tuner.run("devices").stdout


def test_help_and_version(tuner: Tuner) -> None:
    assert "Exit status: 0 done, 1 failed, 2 wrong usage" in tuner.run("--help").stdout
    assert tuner.run("--version").stdout.startswith("visops-tune 0.")


def test_results_that_cannot_be_written_are_a_failure(tuner: Tuner) -> None:
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [tuner.program, "ops"], stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert done.returncode == 1
    assert "cannot write the results" in done.stderr


def test_an_output_that_fits_the_cache_is_not_streamed(tuner: Tuner) -> None:
    tuner.tune(
        "gelu dtype=f32 count=1000\ngelu dtype=f32 count=20000000", "--largest", "--threads", "1"
    )
    with contextlib.closing(sqlite3.connect("tuned.db")) as db:
        small, large = db.execute(
            "SELECT verdict FROM candidates WHERE variant = 'polynomial' AND config = 'stream:1' "
            "ORDER BY problem"
        ).fetchall()
    assert (small, large) == (("declined",), ("passed",))
