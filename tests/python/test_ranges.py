"""Plans for ranges of sizes, in Python and through visops-tune."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import Tuner, run_python

import visops

FRAMES = "preprocess dtype=f32 n=1 h=8..96 w=8..96 size=16 antialias=1"
GELU = "gelu dtype=f32 count=20000"


def photograph(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(height).integers(0, 256, (1, height, width, 3), np.uint8)


def test_a_strict_plan_gives_what_exact_plans_do(tuner: Tuner) -> None:
    with pytest.raises(visops.Error, match="no usable tuned row"):
        visops.select(FRAMES, "cpu", db=[], strict=True)
    (result,) = tuner.tune(FRAMES)
    plan = visops.select(FRAMES, "cpu", db="tuned.db", strict=True)
    assert plan.problem == result["problem"]
    for height, width in np.random.default_rng(0).integers(8, 97, (200, 2)):
        frame = photograph(height, width)
        kernel = plan.kernel_for(frame)
        assert kernel.source == "tuned"
        exact = visops.select(kernel.problem, "cpu", pin=kernel.sku)
        assert f"h={height} w={width}" in exact.problem
        assert exact.workspace_size <= plan.workspace_size
        np.testing.assert_array_equal(plan(frame), exact(frame))
    with pytest.raises(visops.Error, match=r"97 along axis 2, but the plan is for w from 8 to 96"):
        plan(photograph(8, 97))


def test_an_output_gives_the_sizes_that_it_alone_holds() -> None:
    x = np.random.default_rng(0).random((1, 2, 6, 6), np.float32)
    plan = visops.select("resize_bilinear dtype=f32 n=1 c=2 h=6 w=6 size=4..32", "cpu")
    assert plan(x).shape == (1, 2, 32, 32)
    small = plan(x, output=np.empty((1, 2, 9, 5), np.float32))
    np.testing.assert_array_equal(small, visops.ops.resize_bilinear(x, size=(9, 5)))


@pytest.mark.parametrize(
    ("line", "operand"),
    [(FRAMES, "np.zeros((1, 9, 13, 3), np.uint8)"), (GELU, "np.zeros(3000, np.float32)")],
)
def test_a_pickle_keeps_the_kernel_of_each_size(tuner: Tuner, line: str, operand: str) -> None:
    tuner.tune(line)
    plan = visops.select(line, "cpu", db="tuned.db", strict=True)
    Path("plan.pickle").write_bytes(pickle.dumps(plan))
    done = run_python(
        "import pickle, numpy as np\n"
        f"kernel = pickle.load(open('plan.pickle', 'rb')).kernel_for({operand})\n"
        "print(kernel.source, kernel.problem, kernel.sku)"
    )
    kernel = plan.kernel_for(eval(operand))
    assert done.stdout == f"pinned {kernel.problem} {kernel.sku}\n", done.stderr


def test_tuning_goes_where_the_recorded_calls_went(tuner: Tuner) -> None:
    context = visops.Context("cpu", db=[], record="calls.txt")
    plan = context.select(GELU)
    for count in [3000] * 30 + [9000] * 2:
        plan(np.zeros(count, np.float32))
    context.flush_recording()

    (result,) = tuner.json("tune", "calls.txt", "--db", "tuned.db", "--device", "cpu")
    steps = result["steps"]
    assert [(step["key"].split("=")[-1], step["calls"]) for step in steps] == [
        ("20000", 2),
        ("4096", 30),
    ]
    assert result["tuned_us"] == pytest.approx(sum(s["calls"] * s["median_us"] for s in steps))
    assert result["untuned_us"] == pytest.approx(sum(s["calls"] * s["default_us"] for s in steps))
    tuner.run("check", "--db", "tuned.db", "calls.txt", "--device", "cpu")

    twice = Path("calls.txt").read_text() * 2
    text = tuner.run("tune", "-", "--db", "tuned.db", "--device", "cpu", stdin=twice).stdout
    total = re.search(r"The 64 recorded calls take \S+ ms untuned and (\S+) ms tuned", text)
    assert total and float(total[1]) == pytest.approx(result["tuned_us"] / 500, abs=1e-3)
    assert text.endswith(f"100%  {GELU}\n")


def test_check_wants_the_steps_of_a_range_but_not_of_a_maximum(tuner: Tuner) -> None:
    ranged = GELU.replace("count=", "count=4000..")
    (result,) = tuner.tune(ranged, "--largest")
    assert len(result["steps"]) == 1
    check = ("check", "--db", "tuned.db", "--device", "cpu", "-")
    tuner.run(*check, stdin=GELU)
    findings = tuner.json(*check, stdin=ranged, status=1)["findings"]
    assert [finding["problem"].split("=")[-1] for finding in findings] == ["4096", "8192"]

    tuner.tune(ranged)
    tuner.run("export", "--db", "tuned.db", "shipped.db")
    tuner.run("check", "--db", "shipped.db", "--device", "cpu", "-", stdin=ranged)
    steps = tuner.json("explain", GELU, "--db", "shipped.db", "--device", "cpu")["steps"]
    assert [step["source"] for step in steps] == ["tuned", "tuned", "tuned", "borrowed"]
    assert len(tuner.json("tune", "--stored", "--db", "tuned.db", "--device", "cpu")) == 3
    assert len(tuner.json("list", "--db", "tuned.db")) == 3
