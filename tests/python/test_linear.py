"""The clipped linear layer against NumPy, from a state dictionary like Gemma's."""

import re

import numpy as np
import pytest

import visops

LINE = "linear dtype=f32 rows=9 in=12 out=5 bias=1 clip=1"
RANDOM = np.random.default_rng(6)


def draw(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def checkpoint():
    return {
        "up.linear.weight": draw(5, 3, 2, 2),
        "up.linear.bias": draw(5),
        "up.input_min": np.array(-1, np.float32),
        "up.input_max": np.abs(draw(12)),
        "up.output_min": -np.abs(draw(5)),
        "up.output_max": np.array(np.inf, np.float32),
    }


def test_every_run_reads_the_bounds():
    stored, x = checkpoint(), draw(7, 12)
    weight, bias, *bounds = stored.values()
    plan = visops.select(LINE, "cpu").bind_checkpoint(stored, "up")
    for ceiling in (np.inf, 0.5):
        stored["up.output_max"][...] = ceiling
        sums = np.clip(x, *bounds[:2]) @ weight.reshape(5, 12).T + bias
        np.testing.assert_allclose(plan(input=x), np.clip(sums, *bounds[2:]), atol=1e-5)


@pytest.mark.parametrize("name", checkpoint())
@pytest.mark.parametrize("spoil", [None, lambda w: draw(7), lambda w: w.astype(np.float16)])
def test_a_missing_or_misshapen_tensor_is_refused_by_name(name, spoil):
    stored = checkpoint()
    tensor = stored.pop(name)
    if spoil:
        stored[name] = spoil(tensor)
    with pytest.raises(visops.Error, match=re.escape(name)):
        visops.select(LINE, "cpu").bind_checkpoint(stored, "up")
