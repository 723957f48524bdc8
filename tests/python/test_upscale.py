"""conv_transpose2x2 and mask_upscale against NumPy, and binding their weights by name."""

import re

import numpy as np
import pytest
from test_operators import draw, gelu, normalised, select

import visops

UPSCALE = "mask_upscale dtype=f32 n=3 c=24 h=3 w=5"
ORIGINAL = ["output_upscaling.0", "output_upscaling.1", "output_upscaling.3"]
HUGGING_FACE = ["upscale_conv1", "upscale_layer_norm", "upscale_conv2"]


def convolved(x, weight, bias):
    n, _, h, w = x.shape
    taps = np.einsum("ncyx,coij->noyixj", x.astype(np.float64), weight)
    return taps.reshape(n, -1, 2 * h, 2 * w) + bias[:, None, None]


def checkpoint(modules=ORIGINAL):
    bias, gamma, beta = (row.copy() for row in draw(3, 6))
    tensors = [draw(24, 6, 2, 2), bias, gamma, beta, draw(6, 3, 2, 2), draw(3)]
    names = [f"decoder.{module}.{part}" for module in modules for part in ("weight", "bias")]
    return dict(zip(names, tensors, strict=True))


def upscaled(x, skip1=0, skip0=0):
    weight1, bias1, gamma, beta, weight2, bias2 = checkpoint().values()
    hidden = normalised(convolved(x, weight1, bias1) + skip1, 1, 1e-6)
    hidden = gelu(hidden * gamma[:, None, None] + beta[:, None, None])
    return gelu(convolved(hidden, weight2, bias2) + skip0)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_conv_transpose2x2(layout, has_bias):
    plan = select(f"conv_transpose2x2 dtype=f32 layout={layout} n=4 c=7 h=3 w=5 out=9 act=relu")
    x = draw(2, 7, 3, 5, layout=layout)
    weights = {"weight": draw(7, 9, 2, 2)} | ({"bias": draw(9)} if has_bias else {})
    expected = np.maximum(convolved(x, weights["weight"], weights.get("bias", np.zeros(9))), 0)
    for y in (plan(input=x, **weights), plan.bind_checkpoint(weights)(input=x)):
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("modules", [ORIGINAL, HUGGING_FACE])
def test_mask_upscale_by_either_names(modules):
    others = {"decoder.steps": np.zeros(1, np.complex64), "encoder.upscale_conv1.bias": draw(1)}
    plan = select(UPSCALE).bind_checkpoint(checkpoint(modules) | others, "decoder")
    x = draw(2, 24, 3, 5)
    np.testing.assert_allclose(plan(input=x), upscaled(x), atol=1e-4)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_logits_with_a_shared_skip_and_one_for_each_image(layout):
    plan = select(f"{UPSCALE} layout={layout} skips=1 masks=4")
    x, hyper = draw(2, 24, 3, 5, layout=layout), draw(2, 4, 3)
    skips = {"skip1": draw(1, 6, 6, 10, layout=layout), "skip0": draw(2, 3, 12, 20, layout=layout)}
    logits = plan.bind_checkpoint(checkpoint(), "decoder")(input=x, hyper=hyper, **skips)
    expected = np.einsum("nmo,noyx->nmyx", hyper, upscaled(x, **skips))
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert logits.flags.c_contiguous


@pytest.mark.parametrize("name", checkpoint())
@pytest.mark.parametrize(
    "spoil", [None, lambda w: w[1:], lambda w: w.astype(np.float16), lambda w: w.astype(complex)]
)
def test_a_missing_or_misshapen_weight_is_refused_by_name(name, spoil):
    weights = checkpoint()
    weight = weights.pop(name)
    if spoil:
        weights[name] = spoil(weight)
    with pytest.raises(visops.Error, match=re.escape(name)):
        select(UPSCALE).bind_checkpoint(weights, "decoder")


def test_binding_without_a_bias_copies_the_weight():
    weight, x = draw(7, 9, 2, 2), draw(2, 7, 3, 5)
    expected = convolved(x, weight, np.zeros(9))
    plan = select("conv_transpose2x2 dtype=f32 n=2 c=7 h=3 w=5 out=9")
    plan = plan.bind(weight=weight, bias=None)
    weight[:] = 0
    np.testing.assert_allclose(plan(input=x), expected, atol=1e-5)
