"""Arrays that only DLPack describes, on the CPU."""

import gc
import pickle
import types
import weakref

import numpy as np
import pytest
from dlpack_arrays import Legacy, Opaque

import visops
from visops import ops

pytest.importorskip("numpy", "2.1", "NumPy speaks DLPack 1.0 from 2.1")

LINEAR = "linear dtype=f32 rows=5 in=12 out=3"
X = np.arange(60, dtype=np.float32).reshape(5, 12) % 7
W = np.arange(36, dtype=np.float32).reshape(3, 12) % 5 - 2


class Standard(Opaque):
    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda array: Standard(np.from_dlpack(array)))


@pytest.mark.parametrize("kind", [Opaque, Legacy, Standard])
def test_any_array_is_taken(kind):
    plan = visops.select(LINEAR, "cpu")
    for y in (
        plan(kind(X), kind(W)),
        plan(kind(X), W),
        plan.bind(weight=kind(W))(kind(X)),
        plan.bind_checkpoint({"head.weight": kind(W)}, "head")(kind(X)),
        pickle.loads(pickle.dumps(plan.bind(input=kind(X), weight=kind(W))))(),
        ops.linear(kind(X), kind(W)),
        ops.linear(kind(X), kind(W)),
    ):
        np.testing.assert_array_equal(np.from_dlpack(y), X @ W.T, strict=True)
        assert isinstance(y, Standard) == (kind is Standard)


def test_the_first_operand_chooses_the_library():
    assert type(ops.linear(weight=Standard(W), input=X)) is np.ndarray


def test_a_result_keeps_its_layout_and_is_an_operand():
    x = X.reshape(1, 4, 5, 3).transpose(0, 3, 1, 2)
    y = ops.resize_nearest2x(Opaque(x))
    assert (y.shape, y.dtype) == ((1, 3, 8, 10), "float32")
    assert np.from_dlpack(y).strides[1:] == (4, 120, 12)
    np.testing.assert_array_equal(np.from_dlpack(ops.gelu(y)), ops.gelu(ops.resize_nearest2x(x)))


def test_an_output_is_written_where_it_lies():
    y = np.zeros((5, 3), np.float32)
    output = Opaque(y)
    assert ops.linear(X, W, output=output) is output
    np.testing.assert_array_equal(y, X @ W.T)


@pytest.mark.parametrize("kind", [Opaque, Legacy])
def test_only_what_is_known_to_be_writable_is_written(kind):
    y = np.zeros((5, 3), np.float32)
    y.flags.writeable = kind is Legacy
    with pytest.raises(visops.Error, match="output is read-only"):
        ops.linear(X, W, output=kind(y))
    assert not y.any()


def test_a_read_only_array_is_read():
    x = X.copy()
    x.flags.writeable = False
    np.testing.assert_array_equal(np.from_dlpack(ops.linear(Opaque(x), W)), X @ W.T)


def test_a_loan_ends_with_the_call_and_a_result_with_its_last_user():
    x = X.copy()
    y = ops.linear(Opaque(x), W)
    lent, memory, imported = weakref.ref(x), weakref.ref(y.owner), np.from_dlpack(y)
    y.__dlpack__()  # nobody consumes this capsule
    del x, y
    gc.collect()
    assert lent() is None
    assert memory() is not None
    np.testing.assert_array_equal(imported, X @ W.T)
    del imported
    assert memory() is None


class Elsewhere(Opaque):
    def __dlpack_device__(self):
        return 2, 3


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (Opaque(X.astype(np.complex64)), "input has dtype complex64"),
        (Opaque(X.astype(np.int16)), "input has dtype int16"),
        (Opaque(X.astype(">f4")), "input is a Opaque that DLPack cannot lend"),
        (Opaque(np.zeros((1,) * 9, np.float32)), "input has rank 9"),
        (Opaque(X[::-1]), "input has strides [-12, 1]"),
        (Elsewhere(X), "input is on cuda:3, but the plan is for cpu"),
    ],
)
def test_a_bad_array_is_refused_by_name(array, words):
    with pytest.raises(visops.Error) as caught:
        visops.select(LINEAR, "cpu")(array, W)
    assert words in str(caught.value)
