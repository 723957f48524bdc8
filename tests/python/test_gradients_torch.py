"""The gradient of RoIAlign, on CUDA if both libraries have it."""

import pytest
from torch_calls import assert_same, compiled, select, torch

import visops
from visops import ops

BOXES = [[0, 1.3, 2, 12, 9.5], [1, -3, 5, 8, 20], [0, 4, 4, 5, 5.5]]
each_layout = pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"]
)


def draw(device, n=2, c=3, dtype=torch.float64, layout=torch.contiguous_format):
    torch.manual_seed(0)
    x = torch.randn(n, c, 5, 6, dtype=dtype, device=device).contiguous(memory_format=layout)
    return x.requires_grad_(), torch.tensor(BOXES, dtype=dtype, device=device)


@each_layout
@pytest.mark.parametrize("keys", [{"sampling": 2}, {"aligned": True}], ids=str)
def test_gradcheck(layout, keys, device):
    x, rois = draw(device, layout=layout)

    def pool(x):
        return ops.roi_align(x, rois, pooled=(2, 3), scale=0.5, **keys)

    assert torch.autograd.gradcheck(pool, x)
    assert torch.autograd.gradgradcheck(pool, x)
    assert torch.autograd.grad(pool(x).sum(), x)[0].stride() == x.stride()


def test_a_plan_has_it_at_any_live_count(device):
    line = "roi_align dtype=f64 out_layout=nhwc n=9 c=3 h=5 w=6 rois=70 pooled=2x3 scale=0.5"
    x, rois = draw(device)
    plan = select(line, device)
    assert torch.autograd.gradcheck(plan.bind(rois=rois), x)
    assert torch.autograd.gradcheck(lambda x: plan(x, rois, x.new_empty(3, 3, 2, 3)), x)
    assert_same(torch.autograd.grad(plan(x, rois[:0]).sum(), x)[0], torch.zeros_like(x))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
@pytest.mark.parametrize("aligned", [False, True])
def test_it_is_torchvisions(dtype, tolerance, aligned, device):
    torchvision = pytest.importorskip("torchvision")
    x, rois = draw(device, c=32, dtype=dtype)
    rois = rois.float()
    y = ops.roi_align(x, rois, pooled=7, scale=0.5, aligned=aligned)
    weights, exact = torch.randn_like(y), x.detach().double().requires_grad_()
    y.backward(weights)
    torchvision.ops.roi_align(exact, rois.double(), 7, 0.5, -1, aligned).backward(weights.double())
    torch.testing.assert_close(x.grad.double(), exact.grad, rtol=tolerance, atol=tolerance)


@each_layout
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.usefixtures("fresh_graphs")
def test_a_graph_has_it(layout, backend, device):
    keys = {"pooled": 2, "scale": 0.5}
    plan = ops.roi_align.plan(*draw(device, n=9, layout=layout), **keys)

    def loss(x, rois):
        return ops.roi_align(x * 2, rois, **keys).square().sum() + plan(x, rois).sum()

    graph = compiled(loss, dynamic=True, backend=backend)
    for n in (2, 4):
        x, rois = draw(device, n=n, layout=layout)
        torch.testing.assert_close(
            torch.autograd.grad(graph(x, rois), x), torch.autograd.grad(loss(x, rois), x)
        )


def test_vmap_has_it(device):
    x, rois = draw(device)
    pool = torch.func.vmap(lambda x: ops.roi_align(x, rois, pooled=1))
    assert torch.autograd.gradcheck(lambda x: pool(torch.stack([x, -x])), x)


def test_the_boxes_have_none(device):
    x, rois = draw(device)
    with pytest.raises(visops.Error, match="has no gradient for rois"):
        ops.roi_align(x, rois.clone().requires_grad_()).sum().backward()


def test_boxes_may_change_before_the_backward_pass():
    x, rois = draw("cpu")
    (expected,) = torch.autograd.grad(ops.roi_align(x, rois, pooled=2).sum(), x)
    boxes = rois.numpy().copy()
    pooled = ops.roi_align(x, boxes, pooled=2)
    boxes[:] = 0
    assert_same(torch.autograd.grad(pooled.sum(), x)[0], expected)
