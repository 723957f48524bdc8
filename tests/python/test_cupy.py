"""CuPy's arrays, and those of other libraries on CUDA."""

import pickle

import numpy as np
import pytest
from dlpack_arrays import Legacy, Opaque

import visops
from visops import ops

cupy = pytest.importorskip("cupy")
if not cupy.is_available():
    pytest.skip("there is no GPU", allow_module_level=True)

X = np.arange(80, dtype=np.float32).reshape(5, 16) % 3
W = np.arange(128, dtype=np.float32).reshape(8, 16) % 5 - 2
LATE_FILL = cupy.RawKernel(
    """extern "C" __global__ void late_fill(float *x, float value) {
        for (long long start = clock64(); clock64() - start < 50000000;) {}
        x[threadIdx.x] = value;
    }""",
    "late_fill",
)


def late(value):
    """256 of them, which the current stream writes some 30 ms from now."""
    x = cupy.zeros(256, cupy.float32)
    LATE_FILL((1,), (256,), (x, cupy.float32(value)))
    return x


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("rows", [5, 0])
def test_results_are_cupy_arrays(dtype, rows):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    x, w = cupy.asarray(X[:rows].astype(dtype)), cupy.asarray(W.astype(dtype))
    plan = ops.linear.plan(x, w)
    packed = plan.bind(weight=w)
    for function in (lambda x: ops.linear(x, w), packed, pickle.loads(pickle.dumps(packed))):
        for y in (function(x), function(x)):
            assert (type(y), y.dtype) == (cupy.ndarray, x.dtype)
            np.testing.assert_array_equal(y.get().astype(np.float32), X[:rows] @ W.T)


def test_views_are_taken_and_layouts_kept():
    fused, y = cupy.asarray(np.tile(X, 2)), cupy.zeros((5, 16), cupy.float32)
    ops.linear(fused[:, 16:], cupy.asarray(W), output=y[:, :8])
    np.testing.assert_array_equal(y.get(), np.pad(X @ W.T, [(0, 0), (0, 8)]))
    transposed = ops.linear.plan(fused[:, 16:], cupy.asarray(W)).bind(
        weight=cupy.asarray(W.T.copy()).T
    )
    np.testing.assert_array_equal(transposed(fused[:, 16:]).get(), X @ W.T)
    image = cupy.asarray(X).reshape(1, 2, 5, 8).transpose(0, 3, 1, 2)
    doubled = ops.resize_nearest2x(image)
    assert doubled.strides[1:] == (4, 320, 32)
    np.testing.assert_array_equal(doubled.get(), image.get().repeat(2, 2).repeat(2, 3))


def test_calls_follow_the_current_stream_and_do_not_wait():
    ops.reverse(late(0), axes=0).get()
    for value in (1, 2):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, y = late(value), cupy.empty(256, cupy.float32)
            ops.reverse(x, axes=0, output=y)
            assert not stream.done
            assert (y.get() == value).all()


def test_a_graph_captures_a_first_call():
    x, y = cupy.ones(777, cupy.float32), cupy.zeros(777, cupy.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ops.reverse(x, axes=0, output=y)
        graph = stream.end_capture()
        assert not y.get().any()
        graph.launch()
        assert y.get().all()


@pytest.mark.parametrize("kind", [Opaque, Legacy])
def test_a_borrowed_array_is_awaited_and_the_result_is_ready(kind):
    with cupy.cuda.Stream(non_blocking=True):
        for value in (1, 2):
            y = ops.reverse(kind(late(value)), axes=0)
            assert (cupy.from_dlpack(y).get() == value).all()


def test_a_library_without_an_allocator_gets_workspace_and_packed_weights():
    image = cupy.asarray(np.random.default_rng(0).standard_normal((1, 8, 40, 40), np.float32))
    rois = cupy.asarray([[0, 1, 1, 30, 20]], cupy.float32)
    sizes = {"n": 1, "h": 40, "w": 40}
    pooled = ops.roi_align(image, rois)
    found = ops.roi_align_backward(Opaque(pooled), rois, **sizes)
    assert (cupy.from_dlpack(found) == ops.roi_align_backward(pooled, rois, **sizes)).all()
    x, w = Opaque(cupy.asarray(X)), Opaque(cupy.asarray(W))
    packed = pickle.loads(pickle.dumps(ops.linear.plan(x, w).bind(weight=w)))
    np.testing.assert_array_equal(cupy.from_dlpack(packed(x)).get(), X @ W.T)


def test_an_array_on_the_host_is_refused_by_name():
    with pytest.raises(visops.Error, match="weight is on cpu, but the plan is for cuda:0"):
        ops.linear(cupy.asarray(X), W)
