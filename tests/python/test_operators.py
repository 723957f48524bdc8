"""The operators that are bound by memory, through the package and against NumPy."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import Tuner

import visops

LINES = [
    "arg_reduce dtype=f32 outer=3 reduced=5 inner=7 mode=min",
    "gelu dtype=f16 count=100 form=tanh",
    "group_norm dtype=f32 layout=nhwc n=2 c=6 h=3 w=5 groups=2 act=silu",
    "layer_norm2d dtype=bf16 n=2 c=6 h=3 w=5",
    "conv_transpose2x2 dtype=f32 n=2 c=6 h=3 w=5 out=4",
    "mask_upscale dtype=f32 n=2 c=16 h=3 w=5 skips=1 masks=2",
    "resize_nearest2x dtype=f16 n=2 c=3 h=4 w=5",
    "reverse dtype=u8 shape=2x4x5x3 axes=1,2",
    "rgb_decode dtype=f32 n=2 h=4 w=6 factor=2 out=u8",
    "rgb_encode dtype=f32 n=2 h=4 w=6 factor=2",
]


def select(line: str) -> visops.Plan:
    return visops.select(line, device="cpu")


def draw(*shape: int, layout: str = "nchw") -> np.ndarray:
    x = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if layout == "nhwc" else x


def gelu(x: np.ndarray) -> np.ndarray:
    return x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))


def normalised(x: np.ndarray, axis: int, eps: float) -> np.ndarray:
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("names", [(), ("gamma",), ("beta",), ("gamma", "beta")])
def test_group_norm_with_any_of_its_weights(layout: str, names: tuple[str, ...]) -> None:
    plan = select(f"group_norm dtype=f32 layout={layout} n=4 c=6 h=3 w=5 groups=2")
    x = draw(2, 6, 3, 5, layout=layout)
    weights = {name: row.copy() for name, row in zip(names, draw(2, 6), strict=False)}
    gamma, beta = weights.get("gamma", np.ones(6)), weights.get("beta", np.zeros(6))
    expected = normalised(x.reshape(2, 2, -1), 2, 1e-5).reshape(x.shape)
    expected = expected * gamma[:, None, None] + beta[:, None, None]
    for y in (plan(input=x, **weights), plan.bind(**weights)(input=x)):
        np.testing.assert_allclose(y, expected, atol=1e-5)
        assert y.strides == x.strides


def test_a_plan_says_which_operands_are_optional() -> None:
    optional = {operand.name: operand.optional for operand in select(LINES[2]).operands}
    assert optional == {"input": False, "gamma": True, "beta": True, "output": False}


def test_layer_norm2d_in_place() -> None:
    x = draw(2, 6, 3, 5)
    expected = np.maximum(normalised(x, 1, 1e-6), 0)
    assert select("layer_norm2d dtype=f32 n=2 c=6 h=3 w=5 act=relu")(input=x, output=x) is x
    np.testing.assert_allclose(x, expected, atol=1e-5)


def test_gelu_in_place_but_not_shifted() -> None:
    plan, x = select("gelu dtype=f32 count=1000 align=1"), 3 * draw(101)
    with pytest.raises(visops.Error, match="overlaps input"):
        plan(input=x[1:], output=x[:-1])
    expected = gelu(x[1:].astype(np.float64))
    np.testing.assert_allclose(plan(input=x[1:], output=x[1:]), expected, atol=1e-5)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_resize_nearest2x(layout: str) -> None:
    x = draw(2, 3, 4, 5, layout=layout).astype(np.float16)
    y = select(f"resize_nearest2x dtype=f16 layout={layout} n=3 c=3 h=4 w=5")(input=x)
    np.testing.assert_array_equal(y, x.repeat(2, 2).repeat(2, 3), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32", "int64", "float64"])
@pytest.mark.parametrize("axes", [(0,), (-1,), (2, 1), (0, 1, 2, 3)])
def test_reverse(dtype: str, axes: tuple[int, ...]) -> None:
    x = np.arange(120).astype(dtype).reshape(2, 4, 5, 3)
    plan = select(f"reverse dtype={dtype} shape=9x4x5x3 axes={','.join(map(str, axes))}")
    np.testing.assert_array_equal(plan(input=x), np.flip(x, axes), strict=True)


def test_reverse_keeps_all_64_bits_of_an_integer() -> None:
    x = np.array([2**63 - 1, -(2**63), 2**53 + 1])
    assert select("reverse dtype=i64 shape=3 axes=0")(input=x).tolist() == x.tolist()[::-1]


@pytest.mark.parametrize("index", ["int64", "int32", "float32"])
@pytest.mark.parametrize("mode", ["max", "min"])
def test_arg_reduce(mode: str, index: str) -> None:
    x = draw(3, 50, 7).round()
    x[1, 20::9, ::2] = np.nan
    plan = select(f"arg_reduce dtype=f32 outer=5 reduced=50 inner=7 mode={mode} index={index}")
    expected = getattr(x, f"arg{mode}")(1).astype(index)
    np.testing.assert_array_equal(plan(input=x), expected, strict=True)


@pytest.mark.parametrize("encoding", ["unit", "symmetric"])
def test_a_crop_of_frames_makes_the_round_trip(encoding: str) -> None:
    keys = f"dtype=f32 n=5 h=6 w=9 factor=3 encoding={encoding} align=1"
    canvas = np.random.default_rng(1).integers(0, 256, (2, 8, 13, 3), np.uint8)
    crop = np.s_[:, 1:7, 3:12]
    views = select(f"rgb_encode {keys}")(input=canvas[crop])
    x = canvas[crop].astype(np.float32)
    x = x / 255 if encoding == "unit" else x / 127.5 - 1
    expected = x.reshape(2, 2, 3, 3, 3, 3).transpose(0, 2, 4, 5, 1, 3).reshape(18, 3, 2, 3)
    np.testing.assert_array_equal(views, expected, strict=True)

    decode, restored = select(f"rgb_decode {keys} out=u8"), canvas.copy()
    np.testing.assert_array_equal(decode(input=views), canvas[crop], strict=True)
    restored[crop] = 0
    decode(input=views, output=restored[crop])
    np.testing.assert_array_equal(restored, canvas)


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (np.zeros((2, 4, 6, 3), np.uint8)[:, ::-1], "a row pitch of -18"),
        (np.zeros((2, 4, 6, 4), np.uint8)[..., :3], "input has strides [4, 1] within a row"),
        (np.broadcast_to(np.zeros((4, 6, 3), np.uint8), (2, 4, 6, 3)), "an image pitch of 0"),
    ],
)
def test_frames_that_no_pitch_describes_are_refused(frames: np.ndarray, words: str) -> None:
    with pytest.raises(visops.Error, match=re.escape(words)):
        select(LINES[-1])(input=frames)


def test_the_tuner_serves_every_one(tuner: Tuner) -> None:
    tuner.tune("\n".join(LINES))
    plans = [visops.select(line, "cpu", "tuned.db") for line in LINES]
    assert [(plan.problem, plan.source) for plan in plans] == [(line, "tuned") for line in LINES]
    assert visops.select(f"{LINES[2]} eps=0.5", "cpu", "tuned.db").source == "tuned"


def test_the_package_names_no_operator_but_those_with_adjoints() -> None:
    paths = Path(visops.__file__).parent.glob("_*[a-z].py")
    source = "".join(path.read_text() for path in paths if path.name != "_adjoints.py")
    assert "def select" in source
    assert '"copy"' not in source  # elsewhere it is a plain word
    assert (visops.operators().keys() - {"copy"}).isdisjoint(re.findall(r"\w+", source))
