"""Slices and leading axes under PyTorch's tools, on CUDA if both libraries have it."""

import copy

import pytest
from torch_calls import assert_same, compiled, select, torch

import visops
from visops import ops

pytestmark = pytest.mark.usefixtures("fresh_graphs")

LINEAR = "linear dtype=f32 rows=64 in=16 out=8"


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TOOLS = {
    "eager": lambda function, x: function(x),
    "compile": lambda function, x: compiled(function, dynamic=True)(x),
    "export": lambda function, x: torch.export.export(Wrapper(function), (x,)).module()(x),
    "vmap": lambda function, x: torch.func.vmap(function)(x[None])[0],
    "autograd": lambda function, x: function(x.detach().requires_grad_()).detach(),
}
each_tool = pytest.mark.parametrize("tool", TOOLS)


@pytest.fixture
def copies(monkeypatch):
    """The operands that are copied for their layout or their address."""
    names, conformed = [], visops._kernel.Kernel.conformed

    def spy(kernel, name, array):
        names.append(name)
        return conformed(kernel, name, array)

    monkeypatch.setattr(visops._kernel.Kernel, "conformed", spy)
    return names


def integers(device, *shape):
    return torch.randint(-3, 4, shape, device=device).float()


def assert_same_form(function, x):
    real = function(x)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = function(mode.from_tensor(x))
    meta = function(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"))
    for each in (fake, meta):
        assert (each.shape, each.stride()) == (real.shape, real.stride())


@each_tool
@pytest.mark.parametrize("leading", [(), (2, 3), (2, 3, 5)])
def test_results_keep_the_leading_axes(tool, leading, device, copies):
    x, w = integers(device, *leading, 16), integers(device, 8, 16)
    plan = select(LINEAR, device).bind(weight=w)
    assert_same(TOOLS[tool](lambda x: plan(x) + ops.linear(x, w), x), 2 * x @ w.T)
    assert_same_form(plan, x)
    assert not copies


def test_one_graph_serves_any_leading_extents(device):
    w = integers(device, 8, 16)
    plan = select(LINEAR, device).bind(weight=w)
    graph = compiled(lambda x: plan(x) * 2, dynamic=True)
    for index, leading in enumerate([(2, 3), (7, 5)]):
        x = integers(device, *leading, 16)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(graph(x), 2 * x @ w.T)


def test_masks_keep_the_axes_of_their_logits(device):
    x = torch.randn(2, 3, 8, 8, device=device)
    plan = select("mask_postprocess dtype=f32 n=9 h=8 w=8 size=10x12", device)
    masks, stats = compiled(plan, dynamic=True)(x)
    assert (masks.shape, stats.shape[:2]) == ((2, 3, 10, 12), (2, 3))
    assert_same((masks.flatten(0, 1), stats.flatten(0, 1)), plan(x.flatten(0, 1)))


@each_tool
def test_gelu_takes_channels_last(tool, device, copies):
    x = torch.randn(2, 8, 3, 5, device=device).contiguous(memory_format=torch.channels_last)
    plan = select("gelu dtype=f32 count=999", device)

    def function(x):
        y = plan(x)
        return ops.gelu(y, output=y)

    expected = plan(plan(x.contiguous()))
    torch.testing.assert_close(TOOLS[tool](function, x), expected, rtol=0, atol=0)
    assert_same_form(plan, x)
    assert plan(x).stride() == x.stride()
    assert not copies


@each_tool
def test_slices_are_not_copied(tool, device, copies):
    fused, w = integers(device, 2, 3, 48), integers(device, 8, 16)
    plan = select(f"{LINEAR} pitched=1", device).bind(weight=w)
    found = TOOLS[tool](
        lambda x: plan(x[..., 16:32]) + ops.linear(x[..., 33:], w[:, 1:].clone()), fused
    )
    assert_same(found, fused[..., 16:32] @ w.T + fused[..., 33:] @ w[:, 1:].T)
    assert not copies


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_graph_writes_into_a_slice(backend, device, copies):
    x, w = integers(device, 2, 3, 48), integers(device, 8, 16)

    def function(x):
        wide = x.new_ones(2, 3, 24)
        ops.linear((x + 1)[..., 16:32], w, output=wide[..., 8:16])
        return wide

    expected = torch.nn.functional.pad((x[..., 16:32] + 1) @ w.T, (8, 8), value=1)
    assert_same(function(x), expected)
    assert_same(compiled(function, dynamic=True, backend=backend)(x), expected)
    assert not copies


def test_a_graph_copies_only_the_operand_that_needs_it(device, copies):
    x, w = integers(device, 6, 48)[:, 16:32], integers(device, 16, 8).T
    plan = select(f"{LINEAR} pitched=1", device)
    assert_same(compiled(lambda x: plan(x, w), dynamic=True)(x), x @ w.T)
    assert copies == ["weight"]


def test_binding_and_copying_a_plan_copy_no_view(device, copies):
    x, w = integers(device, 6, 48)[:, 16:32], integers(device, 129)[1:].view(16, 8).T
    plan = select(f"{LINEAR} pitched=1", device).bind(input=x, weight=w)
    assert_same(copy.deepcopy(plan)(), x @ w.T)
    assert not copies


@each_tool
def test_other_types_of_weights_and_classes(tool, device):
    x, gamma = torch.randn(2, 8, 3, 4, device=device).bfloat16(), torch.randn(8, device=device)
    found = TOOLS[tool](lambda x: ops.group_norm(x, gamma, groups=2), x)
    torch.testing.assert_close(
        found, torch.nn.functional.group_norm(x.float(), 2, gamma).bfloat16()
    )
    boxes = torch.tensor([[0.0, 0, 2, 2]] * 3, device=device)
    scores, classes = torch.arange(3.0, device=device), torch.tensor([0, 1, 1], device=device)
    assert TOOLS[tool](lambda boxes: ops.nms(boxes, scores, classes)[0], boxes).tolist() == [
        2,
        0,
        -1,
    ]


def test_the_gradient_takes_boxes_as_columns(device):
    x = torch.randn(1, 4, 6, 6, device=device, requires_grad=True)
    rows = torch.tensor([[0, 1, 1, 4, 5, 9.0], [0, 0, 2, 3, 3, 9]], device=device)
    found, expected = (
        torch.autograd.grad(ops.roi_align(x, rois).sum(), x)
        for rois in (rows[:, :5], rows[:, :5].clone())
    )
    torch.testing.assert_close(found, expected)
