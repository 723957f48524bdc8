"""JAX's arrays, on the CPU and on its default device."""

import pickle

import numpy as np
import pytest

import visops
from visops import ops

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.arange(80, dtype=np.float32).reshape(5, 16) % 3
W = np.arange(128, dtype=np.float32).reshape(8, 16) % 5 - 2


@pytest.fixture(params=sorted({"cpu", jax.default_backend()}), autouse=True)
def place(request):
    device = jax.devices(request.param)[0]
    with jax.default_device(device):
        yield device


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("rows", [5, 0])
def test_results_are_jax_arrays(dtype, rows, place):
    x, w = jnp.asarray(X[:rows], dtype), jnp.asarray(W, dtype)
    plan = ops.linear.plan(x, w)
    packed = plan.bind(weight=w)
    for y in (ops.linear(x, w), plan(x, w), packed(x), pickle.loads(pickle.dumps(packed))(x)):
        assert isinstance(y, jax.Array)
        assert (y.dtype, y.device) == (x.dtype, place)
        np.testing.assert_array_equal(np.asarray(y + 1, np.float32), X[:rows] @ W.T + 1)


def test_neither_operands_nor_results_are_copied(monkeypatch):
    x, seen, run = jnp.asarray(X), [], visops._native.unchecked_run()

    def spy(plan, args):
        seen.extend(tensor.contents.data for tensor in args._obj.tensors[:2])
        return run(plan, args)

    monkeypatch.setattr(visops._native, "unchecked_run", lambda: spy)
    y = ops.gelu(x)
    assert seen == [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]
    assert y.shape == x.shape


def test_an_array_is_never_written():
    x = jnp.asarray(X)
    with pytest.raises(visops.Error, match="output is read-only"):
        ops.gelu(x, output=x)
    np.testing.assert_array_equal(x, X)


def test_a_call_waits_for_its_input_and_its_result_outlasts_other_work():
    @jax.jit
    def slowly(x):
        return jax.lax.fori_loop(0, 50, lambda _, x: x[::-1] + 1, x)

    count = 1 << 22
    results = [ops.reverse(slowly(jnp.arange(count) + i), axes=0) for i in range(4)]
    for i, y in enumerate(results):
        np.testing.assert_array_equal(y, np.arange(count)[::-1] + i + 50)


def test_integer_results_follow_jaxs_own_width():
    x = jnp.asarray(X[None] + np.eye(5, 16, dtype=np.float32))
    np.testing.assert_array_equal(ops.arg_reduce(x), x.argmax(1), strict=True)


def test_a_result_may_have_its_channels_last():
    frame = jnp.asarray(np.arange(72, dtype=np.uint8).reshape(1, 4, 6, 3))
    y = ops.preprocess(frame, dtype=jnp.float32, size=(4, 6), layout="nhwc")
    np.testing.assert_allclose(y * 255, np.asarray(frame).transpose(0, 3, 1, 2), atol=1e-4)


def test_a_tracer_is_refused_by_name():
    with pytest.raises(visops.Error, match=r"input is a \w*Tracer"):
        jax.jit(ops.gelu)(jnp.asarray(X))
