"""The catalogue and visops.ops, on NumPy arrays."""

import concurrent.futures
import inspect
import pickle
import pydoc
import weakref

import numpy as np
import pytest
from conftest import run_python

import visops
from visops import ops

# Small integers, so that every order of summing gives the same bits.
X = np.arange(60, dtype=np.float32).reshape(5, 12) % 7
W = np.arange(36, dtype=np.float32).reshape(3, 12) % 5 - 2
B = np.array([100, 200, 300], np.float32)
IMAGE = np.random.default_rng(0).standard_normal((2, 8, 3, 5), np.float32)


@pytest.fixture(autouse=True)
def _forget_calls():
    ops.linear.cache_clear()


@pytest.fixture
def selections(monkeypatch):
    """The lines that reach the library."""
    library, lines = visops._native.library(), []
    select = library.visops_select_for

    def spy(context, line, *rest):
        lines.append(line.decode())
        select(context, line, *rest)

    monkeypatch.setattr(library, "visops_select_for", spy)
    return lines


def test_the_catalogue_is_the_tuners(tuner):
    listed = tuner.json("ops")
    assert list(visops.operators()) == [each["name"] for each in listed] == dir(ops)
    for expected, info in zip(listed, visops.operators().values(), strict=True):
        assert [o.name for o in info.operands] == [o["name"] for o in expected["operands"]]
        assert [(key.name, key.affects_speed, key.from_tensors) for key in info.keys] == [
            (key["name"], key["affects_speed"], key["from_tensors"]) for key in expected["keys"]
        ]


def test_the_catalogue_describes_operands_and_keys():
    info = visops.operators()["linear"]
    keys = {key.name: key for key in info.keys}
    assert info.operands[2] == visops.OperandInfo("bias", "weight", False, "bias", 1)
    assert (keys["act"].default, keys["act"].required) == ("none", False)
    assert (keys["rows"].default, keys["rows"].required) == (None, True)
    assert keys["weight_dtype"].follows == "dtype"
    assert "silu" in keys["act"].allowed


def test_the_arrays_give_the_sizes():
    gamma = np.arange(8, dtype=np.float32)
    groups = IMAGE.reshape(2, 4, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.5)
    scaled = normal.reshape(IMAGE.shape) * gamma[:, None, None]
    for _ in range(2):
        y = ops.group_norm(IMAGE, groups=4, gamma=gamma, eps=0.5, act="silu")
        np.testing.assert_allclose(y, scaled / (1 + np.exp(-scaled)), rtol=1e-5, atol=1e-6)


def test_operands_come_by_position_or_by_name():
    for _ in range(2):
        y = np.empty((5, 3), np.float32)
        assert ops.linear(X, W, B, output=y) is y
        np.testing.assert_array_equal(y, X @ W.T + B)
        np.testing.assert_array_equal(ops.linear(bias=B, weight=W, input=X), y)
        np.testing.assert_array_equal(ops.linear(X, W, None, act=None), X @ W.T)
        np.testing.assert_array_equal(ops.linear(weight=X, input=X[:3]), X[:3] @ X.T)
        np.testing.assert_array_equal(ops.linear(input=X, weight=X[:3]), X @ X[:3].T)


def test_several_outputs_come_as_a_tuple():
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]], np.float32)
    for _ in range(2):
        keep, count = ops.nms(boxes, np.array([1, 3, 2], np.float32), iou=0.5)
        assert (keep.tolist(), count.tolist()) == ([1, 2, -1], [2])


def test_keys_take_pythons_values():
    frame = np.zeros((1, 4, 6, 3), np.uint8)
    plan = ops.preprocess.plan(
        frame,
        dtype=np.float16,
        size=[np.int64(2), 3],
        canvas=4,
        offset="1x0",
        mean=(0.5, 0.25, np.float32(0.125)),
        antialias=True,
    )
    assert plan.problem == (
        "preprocess dtype=f16 n=1 h=4 w=6 size=2x3 canvas=4x4 offset=1x0 antialias=1 "
        "mean=0.5,0.25,0.125"
    )
    np.testing.assert_array_equal(ops.reverse(X, axes=(0, -1), shape=X.shape), X[::-1, ::-1])
    assert ops.arg_reduce(X[None], index=np.dtype("int32")).dtype == np.int32
    levels = IMAGE, IMAGE[:, :, :1, :2].copy()
    rois = np.zeros((1, 5), np.float32)
    plan = ops.roi_align_fpn.plan(*levels, rois=rois, level_sizes=[(1, 2)])
    assert "level_sizes=1x2" in plan.problem


def test_a_repeated_call_selects_nothing(selections):
    for scale in range(3):
        np.testing.assert_array_equal(
            ops.linear(X * scale, W, act="relu"), (X * scale @ W.T).clip(0)
        )
    assert selections == ["linear act=relu"]


def test_a_call_that_differs_in_any_way_is_not_taken_for_a_repeat():
    shifted = np.empty(61, np.float32)[1:].reshape(5, 12)
    shifted[...] = X
    ops.linear(X, W, act="none")
    np.testing.assert_array_equal(ops.linear(X, W, act="relu"), (X @ W.T).clip(0))
    np.testing.assert_array_equal(ops.linear(X[:2], W, act="none"), X[:2] @ W.T)
    np.testing.assert_array_equal(ops.linear(shifted, W, act="none"), X @ W.T)
    for wrong, words in ((X.view(np.int32), "dtype i32"), (np.asfortranarray(X), "strides")):
        with pytest.raises(visops.Error, match=words):
            ops.linear(wrong, W, act="none")
    y = ops.linear(X, W, output=np.empty((5, 3), np.float32))
    y.flags.writeable = False
    with pytest.raises(visops.Error, match="output is read-only"):
        ops.linear(X, W, output=y)
    ops.linear(X, W, None)
    np.testing.assert_array_equal(ops.linear(X, W, B), X @ W.T + B)
    ops.linear(X, weight=W, act="relu")
    np.testing.assert_array_equal(ops.linear(X, weight=W), X @ W.T)
    np.testing.assert_array_equal(ops.linear(X, weight=W, bias=B), X @ W.T + B)
    np.testing.assert_array_equal(ops.linear(X, weight=W, bias=None), X @ W.T)
    axes = [0]
    ops.reverse(X, axes=axes)
    axes[0] = 1
    np.testing.assert_array_equal(ops.reverse(X, axes=axes), X[:, ::-1])


def test_a_repeated_call_is_still_checked():
    x, y = X.copy(), np.empty((5, 3), np.float32)
    ops.linear(x, W, output=y)
    with pytest.raises(visops.Error, match="overlaps input"):
        ops.linear(x, W, output=x.reshape(-1)[:15].reshape(5, 3))


def test_a_repeated_call_of_a_plan_follows_its_bound_operands():
    x = X.copy()
    plan = ops.linear.plan(X, W).bind(input=x, weight=W)
    for scale in (1, 2):
        x[...] = scale * X
        np.testing.assert_array_equal(plan(), scale * X @ W.T)
        np.testing.assert_array_equal(plan(input=-X), -X @ W.T)
        np.testing.assert_array_equal(plan(input=None), scale * X @ W.T)


def test_the_cache_is_bounded_and_holds_no_array(selections):
    x = np.ones(2000, np.float32)
    for count in (*range(2000), 0):
        y = ops.gelu(x[:count])
    assert len(selections) == 2001
    arrays = weakref.ref(x), weakref.ref(y)
    del x, y
    assert [array() for array in arrays] == [None, None]


def test_clearing_the_cache_brings_a_new_database_in(tuner, monkeypatch):
    ops.linear(X, W)
    tuner.tune("linear dtype=f32 rows=5 in=12 out=3")
    monkeypatch.setenv("VISOPS_DB", "tuned.db")
    assert ops.linear.plan(X, W).source == "tuned"
    monkeypatch.setenv("VISOPS_DB", "absent.db")
    ops.linear(X, W)
    ops.linear.cache_clear()
    with pytest.raises(visops.Error, match=r"absent\.db"):
        ops.linear(X, W)


def test_threads_share_a_function():
    def work(scale):
        x = np.tile(X, (40, 1)) * scale
        return all(
            (ops.linear(x[: 200 - i % 2], W) == x[: 200 - i % 2] @ W.T).all() for i in range(500)
        )

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_a_child_that_is_forked_amid_calls_can_call():
    done = run_python(
        """
import os, signal, threading, numpy as np, visops
x = np.ones(1 << 16, np.float32)
y = visops.ops.gelu(x)
def spin():
    while True:
        visops.ops.gelu(x)
threading.Thread(target=spin, daemon=True).start()
for count in range(20):
    if not os.fork():
        signal.alarm(30)
        os._exit(int((visops.ops.gelu(x) != y).any() or len(visops.ops.gelu(x[:count])) != count))
    assert os.wait()[1] == 0
os._exit(0)
""",
        VISOPS_THREADS="2",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arrays", "named", "words"),
    [
        ((), {"groups": 2}, "input is missing"),
        ((IMAGE,), {}, "needs a value for groups"),
        ((IMAGE,), {"groups": 3}, "groups"),
        ((IMAGE,), {"groups": 2.5}, "groups"),
        ((IMAGE,), {"groups": B}, "a key takes a number"),
        ((IMAGE,), {"groups": 2, "act": "relu eps=1"}, "act is 'relu eps=1'"),
        ((IMAGE,), {"groups": 2, "act": "swish"}, "one of none, relu"),
        ((IMAGE,), {"group": 2}, "unknown operand or key 'group': group_norm takes input, gamma"),
        ((IMAGE, 2), {"groups": 2}, "gamma is a int, not an array"),
        ((IMAGE, B), {"groups": 2}, "gamma has shape [3], expected [8]"),
        ((IMAGE,), {"input": IMAGE}, "input is given both by position and by name"),
        ((IMAGE,) * 5, {}, "5 operands are too many"),
        ((X,), {"groups": 2}, "input has rank 2, expected 4"),
        ((IMAGE.astype(np.float64),), {"groups": 2}, "input has dtype f64"),
        ((IMAGE[..., ::2],), {"groups": 2}, "input has strides"),
    ],
)
def test_a_mistake_is_named(arrays, named, words):
    ops.group_norm(IMAGE, groups=2)
    with pytest.raises(visops.Error) as caught:
        ops.group_norm(*arrays, **named)
    assert words in str(caught.value)


def test_an_unknown_operator_is_named():
    with pytest.raises(AttributeError, match=r"no operator 'softmax': it has .*gelu"):
        _ = ops.softmax


def test_the_functions_have_signatures_and_help():
    assert str(inspect.signature(ops.group_norm)).startswith(
        "(input, gamma=None, beta=None, output=None, *, groups, eps=1e-05, act='none', "
    )
    page = pydoc.render_doc(ops, renderer=pydoc.plaintext)
    for name, info in visops.operators().items():
        function = getattr(ops, name)
        assert f"{name}({info.operands[0].name}, " in page
        assert info.summary[1:] in function.__doc__
        assert pickle.loads(pickle.dumps(function)) is function


def test_equal_keys_of_other_types_are_not_taken_for_a_repeat():
    boxes, scores = np.array([[0, 0, 1, 1]], np.float16), np.array([0.1], np.float16)
    for min_score, kept in [(np.float16(0.1), 1), (0.1, 0)] * 2:
        assert ops.nms(boxes, scores, min_score=min_score)[1] == kept
