"""Compiling, exporting and tracing, on CUDA if both libraries have it."""

import io

import numpy as np
import pytest
from conftest import run_python
from torch_calls import (
    HAS_JIT,
    LINES,
    Call,
    Holder,
    as_tuple,
    assert_same,
    compiled,
    each_line,
    line_of,
    select,
    torch,
)

import visops

pytestmark = pytest.mark.usefixtures("fresh_graphs")

GELU = "gelu dtype=f32 count=4"
LINEAR = "linear dtype=f32 rows=8 in=8 out=8"
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx


@each_line
def test_one_graph_serves_every_live_count(line, device):
    call = Call(line, device)
    graph = compiled(Holder(call.plan), dynamic=True)
    first = call.inputs(5)
    for name, tensor in first.items():  # else extents that happen to be equal are taken for one
        for axis in range(tensor.ndim):
            if tensor.shape[axis] != call.inputs(3)[name].shape[axis]:
                torch._dynamo.mark_dynamic(tensor, axis)
    assert_same(graph(first), call.plan(**first))
    with torch.compiler.set_stance("fail_on_recompile"):
        inputs = call.inputs(3)
        assert_same(graph(inputs), call.plan(**inputs))


def test_a_graph_takes_operands_by_position():
    layer = visops.select(LINEAR, "cpu").bind(weight=2 * torch.eye(8))
    x = torch.arange(64.0).reshape(8, 8)
    assert torch.equal(compiled(lambda rows: layer(rows) + 1)(x), 2 * x + 1)


@each_line
def test_a_graph_fills_given_outputs(line, device):
    call = Call(line, device)
    inputs, outputs = call.inputs(), call.outputs()
    results = compiled(Holder(call.unbound))(inputs | call.weights | outputs)
    assert_same(tuple(outputs.values()), as_tuple(call.unbound(**inputs, **call.weights)))
    assert [each.data_ptr() for each in as_tuple(results)] == [
        each.data_ptr() for each in outputs.values()
    ]


def test_a_given_output_sets_a_count(device):
    call = Call("nms dtype=f32 boxes=5", device)
    inputs, keep = call.inputs(), torch.zeros(2, dtype=torch.int32, device=device)
    compiled(Holder(call.plan))(inputs | {"keep": keep})
    assert_same(keep, call.plan(**inputs)[0][:2])


@pytest.mark.parametrize(
    ("shape", "dtype", "words"),
    [((4,), torch.float64, "output has dtype f64"), ((4,), torch.float32, "output has shape")],
)
def test_a_graph_neither_converts_nor_broadcasts_to_an_output(shape, dtype, words, device):
    x, y = torch.ones(1, device=device), torch.ones(shape, dtype=dtype, device=device)
    with pytest.raises(visops.Error, match=words):
        compiled(Holder(select(GELU, device)))({"input": x, "output": y})


def test_a_graph_follows_a_modules_plan(device):
    x, plan = torch.eye(8, device=device), select(LINEAR, device)
    module = Holder(plan.bind(weight=x))
    graph = compiled(module)
    assert_same(graph({"input": x}), x)
    module.plan = plan.bind(weight=-x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(graph({"input": x}), -x)
    module.plan = select(f"{LINEAR} act=relu", device).bind(weight=-x)
    assert not graph({"input": x}).any()


def test_a_compiled_function_may_select_and_bind(device):
    def layers(x, weight):
        line = f"linear dtype=f32 rows={len(x)} in=8 out=8"
        x = visops.select(line, x.device).bind(weight=weight)(input=x)
        return visops.select(f"{line} act=relu", x.device, db=[])(input=x, weight=weight)

    graph, weight = compiled(layers), -torch.eye(8, device=device)
    for rows in (3, 5, 7):
        x = torch.randn(rows, 8, device=device)
        assert_same(graph(x, weight), x.relu())


def test_a_graph_breaks_at_contexts_and_checkpoints(device):
    def layer(x):
        plan = visops.Context(x.device, db=[]).select(LINEAR)
        return plan.bind_checkpoint({"weight": 2 * x})(input=x) + x

    x = torch.eye(8, device=device)
    assert_same(compiled(layer, fullgraph=False)(x), 3 * x)


def test_a_graph_takes_numpy_arrays():
    x = np.eye(8, dtype=np.float32)
    plan = select(LINEAR, "cpu").bind(weight=2 * x)
    np.testing.assert_array_equal(compiled(lambda x: plan(input=x + x))(x), 4 * x, strict=True)
    assert compiled(lambda x: plan(input=x))(torch.eye(8)).equal(2 * torch.eye(8))


def test_a_count_may_depend_on_values(device):
    plan, x = select(GELU, device), torch.tensor([1.0, -1, 2, 3], device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same(compiled(lambda x: plan(input=x[x > 0]))(x), plan(input=x[x > 0]))


class Block(torch.nn.Module):
    """It has what a compiler might spoil: layouts, copies, packed weights and writes in place."""

    def __init__(self, device):
        super().__init__()
        self.upscale = Call(line_of("conv_transpose2x2"), device).plan
        self.recur = Call("gru dtype=f32 batch=5 seq=48 input=8 hidden=16", device).plan
        self.gelu = select("gelu dtype=f32 count=4000", device)

    def forward(self, x, state):
        x = self.upscale(input=(x - 1).contiguous(memory_format=torch.channels_last))
        steps = x.flatten(2).transpose(1, 2).contiguous() / 8
        y, _ = self.recur(input=steps, h0=state, hn=state)
        y = y.flatten()[1:].clone()
        before = y + 1
        self.gelu(input=y, output=y)
        return before, y * 2


@pytest.mark.parametrize(
    "options", [{"dynamic": True}, {"mode": "reduce-overhead"}], ids=["dynamic", "cuda_graphs"]
)
def test_inductor(options, device):
    block = Block(device)
    graph = compiled(block, backend="inductor", **options)
    torch._dynamo.utils.counters.clear()
    for count in (5, 2, 5, 2) if "dynamic" in options else (5,) * 4:
        x, state = torch.randn(count, 8, 3, 4, device=device), torch.randn(1, count, 16).to(device)
        if "mode" in options:
            # CUDA graphs change an input only if it stays where it is.
            state = block.__dict__.setdefault("state", state)
            torch._dynamo.mark_static_address(state)
        expected_state = state.clone()
        torch.testing.assert_close(graph(x, state), block(x, expected_state))
        torch.testing.assert_close(state, expected_state)
    assert device == "cpu" or not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_inductor_refuses_at_backward(device):
    plan, x = select(GELU, device), torch.full((4,), 3.0, device=device, requires_grad=True)
    y = compiled(lambda x: x + plan(input=x * 1), backend="inductor")(x)
    assert y.tolist() == pytest.approx([5.99595] * 4)
    with pytest.raises(visops.Error, match="has no gradient"):
        y.sum().backward()


def exported(call, strict=False):
    """With a live count."""
    inputs, fewer = call.inputs(), call.inputs(3)
    axes = {
        name: {
            axis: torch.export.Dim.DYNAMIC
            for axis, extent in enumerate(tensor.shape)
            if extent != fewer[name].shape[axis]
        }
        for name, tensor in inputs.items()
    }
    return torch.export.export(Holder(call.plan), (inputs,), dynamic_shapes=(axes,), strict=strict)


@each_line
def test_export(line, device):
    call = Call(line, device)
    inputs = call.inputs(3)
    assert_same(exported(call).module()(inputs), call.plan(**inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_its_writes_when_decomposed(strict, device):
    block = Block(device)
    x, state = torch.randn(3, 8, 3, 4, device=device), torch.zeros(1, 3, 16, device=device)
    program = torch.export.export(block, (x, state.clone()), strict=strict).run_decompositions()
    expected_state = state.clone()
    assert_same(program.module()(-x, state), block(-x, expected_state))
    assert_same(state, expected_state)


@pytest.mark.parametrize(
    "imports",
    [
        "import torch, visops",
        "import visops, importlib.util; importlib.util.find_spec('torch'); import torch",
    ],
)
def test_another_process_loads_a_saved_program(imports, device):
    calls = [Call(line, device) for line in LINES if line.startswith(("gru", "linear"))]
    for index, call in enumerate(calls):
        torch.export.save(exported(call), f"{index}.pt2")
        inputs = call.inputs(3)
        torch.save((inputs, call.plan(**inputs)), f"{index}.pt")
    done = run_python(
        f"{imports}\n"
        "assert 'visops' not in repr((torch.__loader__, torch.__spec__.loader))\n"
        f"for index in range({len(calls)}):\n"
        "    inputs, expected = torch.load(f'{index}.pt')\n"
        "    found = torch.export.load(f'{index}.pt2').module()(inputs)\n"
        "    torch.testing.assert_close(found, expected, rtol=0, atol=0)"
    )
    assert done.returncode == 0, done.stderr


def test_an_eager_call_does_not_load_the_compiler():
    done = run_python(
        f"import sys, visops, torch; plan = visops.select('{GELU}', 'cpu');"
        "plan(input=torch.ones(4)); plan(input=torch.ones(4, requires_grad=True));"
        "print('torch._dynamo' in sys.modules)"
    )
    assert done.stdout == "False\n", done.stderr


def traced_and_saved(function, *example):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(function, example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


TRACERS = {
    **({"jit": traced_and_saved} if HAS_JIT else {}),
    "fx": lambda function, *_example: torch.fx.symbolic_trace(function),
    "make_fx": lambda function, *example: make_fx(function)(*example),
    "pre_dispatch": lambda function, *example: make_fx(function, pre_dispatch=True)(*example),
    "symbolic": lambda function, *example: make_fx(function, tracing_mode="symbolic")(*example),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_call(tracer, device):
    plan = select(GELU, device)

    def function(x):
        y = x * 1
        plan(input=y, output=y)
        return x + plan(input=x * 1), y

    trace = TRACERS[tracer](function, torch.ones(4, device=device))
    total, y = trace(torch.full((3,), 2.0, device=device))
    assert total.tolist() + y.tolist() == pytest.approx([3.9545] * 3 + [1.9545] * 3)


@each_line
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_of_every_operator(tracer, line, device):
    call = Call(line, device)
    example, inputs = call.inputs(), call.inputs()
    first = next(iter(inputs))
    plan = call.plan.bind(**{name: inputs[name] for name in inputs if name != first})
    if tracer == "symbolic":  # it refuses real tensors that the caller could have passed
        trace = TRACERS[tracer](Holder(call.plan), example)
        assert_same(trace(inputs), call.plan(**inputs))
        return
    trace = TRACERS[tracer](lambda x: plan(**{first: x}), example[first])
    assert_same(trace(inputs[first]), call.plan(**inputs))


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_binding_of_weights(tracer, device):
    plan, x = select(LINEAR, device), torch.eye(8, device=device)
    trace = TRACERS[tracer](lambda x: plan.bind(weight=x)(input=x), x)
    assert_same(trace(3 * x), 9 * x)


def test_onnx_export_names_the_operator_that_it_lacks(device):
    plan, x = select(GELU, device), torch.ones(4, device=device)

    class Residual(torch.nn.Module):
        def forward(self, x):
            return x + plan(input=x * 1)

    with pytest.raises(torch.onnx.OnnxExporterError, match=r"visops(::|\.)run"):
        torch.onnx.export(Residual().eval(), (x,), "model.onnx", dynamo=not HAS_JIT)


def test_the_registration_passes_pytorchs_checks(device):
    call = Call(line_of("gru"), device)
    inputs = call.inputs(3)
    node = next(n for n in exported(call).graph.nodes if "visops" in str(n.target))
    recipe, names, _, *rest = node.args
    arguments = (recipe, names, [*inputs.values(), call.plan._packed.data], *rest)
    torch.library.opcheck(torch.ops.visops.run.default, arguments)
