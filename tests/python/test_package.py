"""The Python package, on NumPy arrays."""

import gc
import os
import pickle
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from conftest import Tuner, run_python

import visops

LINEAR = "linear dtype=f32 rows=5 in=12 out=3"
# Small integers, so that every order of summing gives the same bits.
X = np.arange(60, dtype=np.float32).reshape(5, 12) % 7
W = np.arange(36, dtype=np.float32).reshape(3, 12) % 5 - 2


def select(line: str = LINEAR, **options: Any) -> visops.Plan:
    return visops.select(line, device="cpu", **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("rows", [5, 1, 0])
def test_linear_at_any_live_count(dtype: str, rows: int) -> None:
    plan = select(f"linear dtype={dtype} rows=5 in=12 out=3")
    y = plan(input=X[:rows].astype(dtype), weight=W.astype(dtype))
    np.testing.assert_array_equal(y, (X[:rows] @ W.T).astype(dtype), strict=True)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(("aligned", "expected"), [(0, 2.0), (1, 1.5)])
def test_roi_align_keeps_the_layout(layout: str, aligned: int, expected: float) -> None:
    plan = select(
        f"roi_align dtype=f64 layout={layout} n=1 c=2 h=4 w=4 rois=9 pooled=2x1 aligned={aligned}"
    )
    image = np.tile(np.arange(4.0), (1, 2, 4, 1))
    image[:, 1] *= 10
    if layout == "nhwc":
        image = image.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    y = plan(input=image, rois=np.array([[0.0, 1, 1, 3, 3]]))
    assert y.tolist() == [[[[expected]] * 2, [[10 * expected]] * 2]]
    assert y.strides[1:3] == ((8, 16) if layout == "nhwc" else (16, 8))


def test_a_given_output_is_written_in_place() -> None:
    y = np.zeros((5, 3), np.float32)
    assert select()(input=X, weight=W, output=y) is y
    np.testing.assert_array_equal(y, X @ W.T)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_allocated_output_has_the_alignment_of_the_line(library: str) -> None:
    room = np.ones(256, np.float32)
    x = pytest.importorskip(library).asarray(room[-room.ctypes.data % 256 // 4 :][:5])
    plan = select("reverse dtype=f32 align=256 shape=5 axes=0")
    outputs = [plan(input=x) for _ in range(16)]  # all alive, so at several addresses
    assert all(y.tolist() == [1] * 5 for y in outputs)


def test_a_patch_embeddings_weight_needs_no_reshaping() -> None:
    weight = W.reshape(3, 3, 2, 2)
    np.testing.assert_array_equal(select()(input=X, weight=weight), X @ W.T)
    np.testing.assert_array_equal(select().bind(weight=weight)(input=X), X @ W.T)


def test_bind_packs_a_copy_and_leaves_the_plan_alone() -> None:
    plan, weight = select(), W.copy()
    fast = plan.bind(weight=weight)
    weight[:] = 0
    np.testing.assert_array_equal(fast(input=X), X @ W.T)
    np.testing.assert_array_equal(fast.bind(input=X)(), X @ W.T)
    np.testing.assert_array_equal(fast.bind(weight=-W)(input=X), -X @ W.T)
    with pytest.raises(visops.Error, match="weight is missing"):
        plan(input=X)


def test_none_is_an_operand_that_is_not_given() -> None:
    plan = select().bind(input=X, weight=None)
    np.testing.assert_array_equal(plan(input=None, weight=W, output=None), X @ W.T)


def test_a_plan_outlives_its_context_and_its_original() -> None:
    fast = visops.Context("cpu").select(LINEAR).bind(weight=W)
    gc.collect()
    np.testing.assert_array_equal(fast(input=X), X @ W.T)


def test_a_plan_describes_itself() -> None:
    plan = select("head: LINEAR out=3 in=12 rows=5 dtype=float32")
    assert (plan.problem, plan.source, plan.device) == (LINEAR, "default", "cpu")
    assert plan.sku.startswith("linear category=matrix dtype=f32 ")
    bound = plan.guarantee.error_bound
    assert plan.guarantee == visops.Guarantee("full", "f32", True, True, bound)
    assert 2**-24 <= bound < 1e-5
    assert plan.operands == [
        visops.Operand("input", "input", "float32", (5, 12), (12, 1)),
        visops.Operand("weight", "weight", "float32", (3, 12), (12, 1)),
        visops.Operand("output", "output", "float32", (5, 3), (3, 1)),
    ]


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        ({"skew": W}, "unknown operand 'skew': the plan takes input, weight, output"),
        ({"bias": W}, "bias is given, but the plan has bias=0"),
        ({"input": None, "weight": None}, "input is missing"),
        ({"input": X.tolist()}, "input is a list"),
        ({"input": X.astype(np.float64)}, "input has dtype f64, expected f32"),
        ({"input": X.astype(">f4")}, "input has dtype >f4"),
        ({"input": np.empty((5, 12), [])}, "which visops does not take"),
        ({"input": np.asfortranarray(X)}, "input has strides [1, 5], expected [12, 1]"),
        ({"input": X[::-1]}, "input has strides [-12, 1]"),
        ({"input": np.zeros((5, 12), "f4,u1")["f0"]}, "not whole elements"),
        ({"input": np.zeros((6, 12), np.float32)}, "the plan is for rows from 0 to 5"),
        ({"input": np.zeros((1,) * 9, np.float32)}, "input has rank 9"),
        ({"input": np.zeros(61, np.float32)[1:].reshape(5, 12)}, "align=1 takes"),
        ({"output": np.broadcast_to(np.float32(0), (5, 3))}, "output is read-only"),
        ({"output": X.reshape(-1)[:15].reshape(5, 3)}, "overlaps input"),
    ],
)
def test_a_bad_operand_is_refused_by_name(operands: dict[str, Any], words: str) -> None:
    with pytest.raises(visops.Error) as caught:
        select()(**{"input": X, "weight": W} | operands)
    assert words in str(caught.value)
    assert caught.value.status == "invalid argument"


def test_a_bf16_plan_refuses_float32_arrays() -> None:
    with pytest.raises(visops.Error, match=r"bf(loat)?16"):
        select("linear dtype=bf16 rows=5 in=12 out=3")(input=X, weight=W)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"problem": "linear dtype=f32"}, "invalid argument", "needs a value for rows"),
        ({"problem": LINEAR + "\0 in=1"}, "invalid argument", "zero byte"),
        ({"device": "tpu"}, "invalid argument", "must be cpu, cuda or cuda:N"),
        ({"device": "cuda:999"}, "no device", "no CUDA device"),
        ({"db": Path("absent.db")}, "database error", "absent.db: No such file"),
        ({"backend": "cudnn"}, "invalid argument", "backend 'cudnn'"),
        ({"backend": "cublaslt"}, "unsupported", "its backend is cpu"),
        ({"max_workspace": -1}, "invalid argument", "max_workspace is -1"),
        ({"strict": True}, "not tuned", LINEAR),
        ({"pin": "linear variant=gone revision=1 config=-"}, "pin unavailable", "'gone'"),
    ],
)
def test_a_failed_select_carries_its_status(
    options: dict[str, Any], status: str, words: str
) -> None:
    with pytest.raises(visops.Error) as caught:
        visops.select(**{"problem": LINEAR, "device": "cpu"} | options)
    assert caught.value.status == status
    assert words in str(caught.value)


@pytest.mark.parametrize("threads", [-1, 2**32 + 1, 1 - 2**32])
def test_a_thread_count_does_not_wrap_around(threads: int) -> None:
    with pytest.raises(visops.Error, match="threads"):
        visops.Context("cpu", threads=threads)


@pytest.mark.parametrize("options", [{}, {"early_launch": True}])
def test_launches_are_early_only_on_request(
    options: dict[str, bool], monkeypatch: pytest.MonkeyPatch
) -> None:
    library, seen = visops._native.library(), []
    create = library.visops_context_create

    def spy(given: Any, context: Any) -> None:
        seen.append(given.early_launch)
        create(given, context)

    monkeypatch.setattr(library, "visops_context_create", spy)
    pickle.loads(pickle.dumps(visops.Context("cpu", **options)))
    assert seen == [len(options)] * 2


def test_preferences_reach_the_library() -> None:
    plan = select()
    pinned = select(pin=plan.sku, backend="cpu", max_workspace=plan.workspace_size)
    assert (pinned.source, pinned.sku) == ("pinned", plan.sku)
    with pytest.raises(visops.Error, match="above the limit"):
        select(pin=plan.sku, max_workspace=plan.workspace_size - 1)


def test_select_follows_its_databases(tuner: Tuner, monkeypatch: pytest.MonkeyPatch) -> None:
    tuner.tune(LINEAR.replace("rows=5", "rows=1"))
    assert select(db="tuned.db").source == "borrowed"
    tuner.tune(LINEAR)
    assert select(db="tuned.db").source == "tuned"
    assert select().source == "default"
    monkeypatch.setenv("VISOPS_DB", "tuned.db")
    assert select().source == "tuned"
    assert select(db=[]).source == "default"


def test_a_missing_library_says_what_to_set() -> None:
    failure = run_python("import visops; visops.Context()", VISOPS_LIBRARY="/absent/libvisops.so")
    assert "set VISOPS_LIBRARY" in failure.stderr


def test_a_forked_child_runs_without_the_parents_threads() -> None:
    done = run_python(
        "import os, signal, visops, numpy as np; x = np.ones(1 << 22, np.float32);"
        "plan = visops.Context('cpu', threads=2).select(f'gelu dtype=f32 count={x.size}');"
        "y = plan(input=x); child = os.fork(); signal.alarm(30);"
        "os._exit(os.wait()[1] > 0 if child else bool((plan(input=x) != y).any()))"
    )
    assert done.returncode == 0, done.stderr


def test_the_library_prints_only_when_asked_and_leaves_pytorch_alone() -> None:
    code = f"import sys, visops; visops.select('{LINEAR}', 'cpu'); print('torch' in sys.modules)"
    quiet = run_python(code)
    assert (quiet.stdout, quiet.stderr) == ("False\n", "")
    assert f"visops: {LINEAR} -> default (" in run_python(code, VISOPS_LOG="1").stderr


def test_only_the_public_api_is_exported() -> None:
    command = ["nm", "--dynamic", "--defined-only", os.environ["VISOPS_LIBRARY"]]
    names = [row.split()[-1] for row in subprocess.check_output(command, text=True).splitlines()]
    assert "visops_select" in names
    assert [name for name in names if not name.startswith("visops_")] == []
