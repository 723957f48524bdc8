"""Operands by position."""

import numpy as np
import pytest

import visops

X = np.array([[1, 2], [3, 4]], np.float32)
W = np.array([[10, 1]], np.float32)
B = np.array([100], np.float32)


@pytest.fixture
def layer():
    return visops.select("linear dtype=f32 rows=2 in=2 out=1 bias=1 align=4", "cpu")


def test_positions_follow_the_operands_that_are_switched_on(layer):
    output = np.zeros((2, 1), np.float32)
    assert layer(X, W, B, output) is output
    assert output.tolist() == [[112], [134]]
    assert layer(X, W, bias=B).tolist() == [[112], [134]]


@pytest.mark.parametrize("bound", [{"weight": W}, {"weight": W, "bias": B}, {"input": X}])
def test_bound_and_packed_operands_have_no_position(layer, bound):
    output = np.zeros((2, 1), np.float32)
    rest = [a for name, a in {"input": X, "weight": W, "bias": B}.items() if name not in bound]
    assert layer.bind(**bound)(*rest, output) is output
    assert output.tolist() == [[112], [134]]


def test_none_keeps_the_place_of_an_optional_operand():
    norm = visops.select("layer_norm2d dtype=f32 n=1 c=2 h=1 w=1 align=4", "cpu")
    x = np.array([1, 3], np.float32).reshape(1, 2, 1, 1)
    shifted = norm(x, None, np.array([10, 20], np.float32))
    np.testing.assert_allclose(shifted.ravel(), [9, 21], rtol=1e-5)


def test_mistakes_are_named(layer):
    with pytest.raises(
        visops.Error, match=r"5 operands are too many: .* input, weight, bias, output"
    ):
        layer(X, W, B, X, X)
    with pytest.raises(visops.Error, match="weight is given both by position and by name"):
        layer(X, W, weight=W)
