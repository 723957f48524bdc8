"""visops.ops on PyTorch tensors, on CUDA if both libraries have it."""

import pytest
from conftest import run_python
from dlpack_arrays import Opaque
from torch_calls import HAS_JIT, Call, as_tuple, assert_same, compiled, each_line, torch

import visops
from visops import ops

forward_ad = torch.autograd.forward_ad
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
pytestmark = pytest.mark.usefixtures("fresh_graphs")

# For each operator that needs any, the keys that the operands of its line do not show.
KEYS = {
    "conv2d": {"stride": 2, "groups": 2},
    "copy": {"dtype": torch.float16, "scale": 0.5},
    "group_norm": {"groups": 2},
    "linear": {"add": "after", "gate": True},
    "mask_postprocess": {"size": (20, 25)},
    "pixel_shuffle": {"factor": 2},
    "pool2d": {"kernel": 3, "stride": 2, "padding": 1},
    "preprocess": {"dtype": torch.float32, "size": (6, 7)},
    "resize_bicubic": {"size": (7, 9), "corners": True},
    "resize_bilinear": {"size": (7, 9)},
    "resize_nearest": {"size": (7, 9)},
    "reverse": {"axes": (0, 2)},
    "rgb_decode": {"factor": 2},
    "rgb_encode": {"dtype": torch.float32, "factor": 2},
    "rnn": {"bidirectional": True},
    "roi_align": {"pooled": 2},
    "roi_align_backward": {"n": 2, "h": 6, "w": 7},
    "roi_align_fpn": {"pooled": 2, "scale": 0.25},
}


class Functional(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.name, self.weights = call.line.split()[0], call.weights

    def forward(self, inputs):
        return getattr(ops, self.name)(**inputs, **self.weights, **KEYS.get(self.name, {}))


@each_line
def test_the_tensors_select_the_plan_of_the_line(line, device):
    call = Call(line, device)
    function, inputs = Functional(call), call.inputs()
    keys = KEYS.get(function.name, {})
    plan = getattr(ops, function.name).plan(**inputs, **call.weights, **keys)
    assert (plan.problem, plan.device) == (call.plan.problem, device)
    for _ in range(2):
        inputs = call.inputs()
        assert_same(function(inputs), call.unbound(**inputs, **call.weights))


@each_line
def test_one_graph_serves_every_count(line, device):
    call = Call(line, device)
    function, first, fewer = Functional(call), call.inputs(5), call.inputs(3)
    for name, tensor in first.items():
        for axis in range(tensor.ndim):
            if tensor.shape[axis] != fewer[name].shape[axis]:
                torch._dynamo.mark_dynamic(tensor, axis)
    graph = compiled(function)
    assert_same(graph(first), function(first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(graph(fewer), function(fewer))


@each_line
def test_meta_tensors_give_the_outputs_form(line, device):
    call = Call(line, device)
    function, inputs = Functional(call), call.inputs(3)
    expected = as_tuple(function(inputs))
    function.weights = {name: tensor.to("meta") for name, tensor in call.weights.items()}
    found = as_tuple(function({name: tensor.to("meta") for name, tensor in inputs.items()}))
    assert [(each.shape, each.stride(), each.dtype) for each in found] == [
        (each.shape, each.stride(), each.dtype) for each in expected
    ]


def block(x, gamma, eps):
    x = ops.group_norm(x + 1, groups=2, gamma=gamma, eps=eps, act="silu")
    return ops.resize_nearest2x(ops.gelu(x)) * 2


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_size_of_image(backend, device):
    graph, gamma = compiled(block, backend=backend, dynamic=True), torch.randn(8, device=device)
    for index, (n, h, w) in enumerate([(2, 5, 7), (3, 9, 4)]):
        x = torch.randn(n, 8, h, w, device=device).contiguous(memory_format=torch.channels_last)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(graph(x, gamma, 0.5), block(x, gamma, 0.5))


def test_a_graph_follows_its_keys(device):
    def enlarge(x, eps):
        x = ops.layer_norm2d(x, eps=eps)
        return ops.resize_bilinear(x, size=(2 * x.shape[2], 7), antialias=True)

    graph = compiled(enlarge, dynamic=True)
    for h, eps in ((3, 0.5), (4, 0.5), (4, 0.25)):
        x = torch.randn(2, 6, h, 5, device=device)
        assert_same(graph(x, eps), enlarge(x, eps))


def test_a_graph_may_be_the_first_to_name_a_function():
    done = run_python(
        "import numpy, torch, visops\n"
        "graph = torch.compile(lambda x: visops.ops.gelu(x) + 1, fullgraph=True, backend='eager')\n"
        "print(graph(torch.zeros(1)), repr(graph(numpy.zeros(1, 'f4'))))"
    )
    assert done.stdout == "tensor([1.]) array([1.], dtype=float32)\n", done.stderr


def test_a_count_may_depend_on_values(device):
    def detect(boxes, scores):
        is_likely = scores > 0.5
        return ops.nms(boxes[is_likely], scores[is_likely])

    boxes, scores = torch.rand(40, 4, device=device).cumsum(1), torch.rand(40, device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same(compiled(detect)(boxes, scores), detect(boxes, scores))


def test_export_and_vmap(device):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return ops.resize_bilinear(ops.gelu(x), size=(2 * x.shape[2], 3))

    x = torch.randn(4, 2, 3, 5, 6, device=device)
    program = torch.export.export(Layer(), (x[0],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert_same(program.module()(x[:, 0].clone()), Layer()(x[:, 0].clone()))
    assert_same(torch.func.vmap(Layer())(x)[3], Layer()(x[3].clone()))


def test_a_repeated_call_still_heeds_autograd_and_tracers(device):
    x = torch.ones(4, device=device, requires_grad=True)
    for _ in range(2):
        with torch.no_grad():
            expected = ops.gelu(x)
        assert not ops.gelu(x.detach()).requires_grad
        with pytest.raises(visops.Error, match="has no gradient"):
            ops.gelu(x).sum().backward()
        assert_same(ops.gelu((-x.detach())._neg_view()), expected)
        for options in ({}, {"pre_dispatch": True}):
            assert "visops.run" in make_fx(lambda x: ops.gelu(input=x), **options)(x.detach()).code
        if HAS_JIT:
            assert "visops.run" in torch.jit.trace(lambda x: ops.gelu(input=x), x.detach()).code
        with forward_ad.dual_level(), pytest.raises(visops.Error, match="in forward mode"):
            ops.gelu(forward_ad.make_dual(x.detach(), x.detach()))
        saved = torch.ones(4, device=device)
        loss = (x * saved).sum()
        ops.gelu(saved, output=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_repeated_call_takes_the_short_way(mode, device, monkeypatch):
    gamma = torch.nn.Parameter(torch.ones(4, device=device), mode is not torch.enable_grad)
    with mode():
        x = torch.randn(2, 4, 3, 3, device=device)
        plan = ops.layer_norm2d.plan(x, gamma).bind(gamma=gamma, beta=None)

        def layers(x):
            y = ops.group_norm(groups=2, input=x, gamma=gamma, beta=gamma)
            return plan(y, output=y)

        expected = layers(x)
        monkeypatch.setattr(visops._cache, "run_first", None)
        assert_same(layers(x.clone()), expected)


def test_a_repeated_call_tells_tensors_apart(device):
    x, w = (torch.randint(-3, 4, (8, 8), device=device).float() for _ in range(2))
    shifted = torch.empty(65, device=device)[1:].view(8, 8).copy_(x)
    for _ in range(2):
        for each in (x, x[:, :4], x[:, :4].clone(), x.half(), shifted, x.cpu()):
            for rows in (8, 4):
                weight = w[:rows, : each.shape[1]].to(each).contiguous()
                assert_same(ops.linear(each, weight), each @ weight.T)
        assert ops.linear(x.to("meta"), w.to("meta")).is_meta
        assert_same(ops.linear(x, w, w[0]), x @ w.T + w[0])
        assert_same(ops.linear(x, w, None), x @ w.T)
        assert_same(ops.linear(x, w, addend=x[:2]), x @ w.T + x[:2].repeat(4, 1))
        skip = x.clone()
        ops.linear(x, w, addend=skip, gain=w[0], output=skip, add="after")
        assert_same(skip, x + w[0] * (x @ w.T))


def test_other_arrays_mix_with_tensors(device):
    x = torch.randn(8, 8, device=device, dtype=torch.bfloat16)
    expected = ops.linear(x, x)
    assert_same(ops.linear(Opaque(x), x), expected)
    assert_same(torch.from_dlpack(ops.linear(Opaque(x), Opaque(x))), expected)
    assert_same(ops.linear(x.clone().requires_grad_(), Opaque(x)).detach(), expected)


STREAMS = """
import torch, visops

x, w = torch.randn(2, 64, 64, device="cuda"), torch.randn(64, 64, device="cuda")
def layers():
    return visops.ops.group_norm(visops.ops.linear(x, w).view(2, 64, 8, 8), groups=32)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):  # it holds the process's first call, and a repeated one
    results = layers(), layers()
x.normal_()
graph.replay()
expected = layers()
assert all(each.equal(expected) for each in results)

torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(100_000_000)
    x.neg_()
    torch.testing.assert_close(layers(), -expected, rtol=1e-4, atol=1e-4)
"""


if torch.cuda.is_available():

    def test_calls_follow_the_current_stream_and_can_be_captured():
        done = run_python(STREAMS)
        assert done.returncode == 0, done.stderr
