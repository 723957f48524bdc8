"""Slices, leading axes and other types, on NumPy arrays."""

import copy
import pickle

import numpy as np
import pytest

import visops
from visops import ops

X = np.arange(96, dtype=np.float32).reshape(6, 16) % 7
W = np.arange(128, dtype=np.float32).reshape(8, 16) % 5 - 2
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 5, 24), np.float32).transpose(0, 3, 1, 2)


def compact(image):
    return image.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (1, 2, 3), (2, 0)])
def test_results_keep_the_leading_axes(leading):
    x = X[: np.prod(leading, dtype=int)].reshape(*leading, 16)
    plan = visops.select("linear dtype=f32 rows=9 in=16 out=8", "cpu")
    for y in (plan(x, W), plan.bind(weight=W)(x), ops.linear(x, W)):
        np.testing.assert_array_equal(y, x @ W.T, strict=True)


def test_gelu_keeps_any_order_of_axes():
    y = ops.gelu(IMAGE)
    assert y.strides == IMAGE.strides
    np.testing.assert_array_equal(y, ops.gelu(np.ascontiguousarray(IMAGE)))


def test_linear_reads_and_writes_slices():
    fused, wide = np.full((2, 3, 48), np.nan, np.float32), np.full((2, 3, 24), -1, np.float32)
    x, y = fused[..., 16:32], wide[..., 8:16]
    x[...] = X.reshape(2, 3, 16)
    with pytest.raises(visops.Error, match=r"input has strides .* \(pitched=1 takes them\)"):
        visops.select("linear dtype=f32 rows=6 in=16 out=8", "cpu")(x, W)
    assert ops.linear(x, W, output=y) is y
    np.testing.assert_array_equal(y, x @ W.T)
    assert (np.delete(wide, np.s_[8:16], 2) == -1).all()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("group_norm", {"groups": 2}),
        ("layer_norm2d", {}),
        ("resize_bilinear", {"size": (4, 7)}),
        ("resize_nearest2x", {}),
        ("conv2d", {"weight": W.reshape(4, 8, 2, 2)}),
        ("conv_transpose2x2", {"weight": W.reshape(8, 4, 2, 2)}),
    ],
)
def test_channel_slices(name, keys):
    function, x = getattr(ops, name), IMAGE[:, 8:16]
    assert {"layout=nhwc", "pitched=1"} <= set(function.plan(x, **keys).problem.split())
    np.testing.assert_allclose(function(x, **keys), function(compact(x), **keys), atol=1e-5)


def test_nms_takes_columns_and_wide_classes():
    rows = np.array([[0, 0, 2, 2, 0.5], [0, 0, 2, 2, 0.75], [0, 0, 2, 2, 0.25]], np.float16)
    keep, _ = ops.nms(rows[:, :4], rows[:, 4], np.array([1, 1, 1 + (1 << 32)], np.int64))
    assert keep.tolist() == [1, 2, -1]


def test_weights_may_have_another_type():
    np.testing.assert_array_equal(ops.linear(X, W.astype(np.float16)), X @ W.T, strict=True)
    x, gamma = IMAGE.astype(np.float16), np.full(24, 1 + 2**-12, np.float32)
    assert "weight_dtype=f32" in ops.layer_norm2d.plan(x, gamma).problem
    expected = ops.layer_norm2d(x.astype(np.float32), gamma)
    np.testing.assert_allclose(ops.layer_norm2d(x, gamma), expected, rtol=1e-3, atol=1e-4)


def test_packing_reads_weights_as_they_lie(monkeypatch):
    monkeypatch.setattr(visops._kernel.Kernel, "conformed", None)
    room = np.zeros(129, np.float32)
    room[1:] = W.T.ravel()
    plan = visops.select("linear dtype=f32 rows=6 in=16 out=8", "cpu")
    np.testing.assert_array_equal(plan.bind(weight=room[1:].reshape(16, 8).T)(X), X @ W.T)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_copy_of_a_plan_serves_a_bound_slice(duplicate):
    x = np.tile(X, 2)[:, 16:]
    plan = ops.linear.plan(x, W).bind(input=x, weight=W)
    np.testing.assert_array_equal(duplicate(plan)(), X @ W.T)
