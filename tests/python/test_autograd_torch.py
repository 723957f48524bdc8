"""Gradients are right or refused, on CUDA if both libraries have it."""

import copy
import pickle

import pytest
from torch_calls import HAS_JIT, Call, Holder, as_tuple, assert_same, each_line, select, torch

import visops

GELU = "gelu dtype=f32 count=4"
LINEAR = "linear dtype=f32 rows=4 in=8 out=8"
DIFFERENTIABLE = {("roi_align", "input"), ("roi_align_backward", "grad_output")}
forward_ad = torch.autograd.forward_ad


def refused():
    return pytest.raises(visops.Error, match="has no gradient")


@each_line
def test_an_operand_that_needs_a_gradient_is_refused_at_backward(line, device):
    call = Call(line, device)
    operands = call.inputs() | call.weights
    expected = call.unbound(**operands)
    for name, tensor in operands.items():
        if not tensor.is_floating_point() or (line.split()[0], name) in DIFFERENTIABLE:
            continue
        leaf = torch.nn.Parameter(tensor)
        found = call.unbound(**operands | {name: leaf})
        assert_same(found, expected)
        for result in as_tuple(found):
            assert result.requires_grad == result.is_floating_point()
            if result.requires_grad:
                with refused():
                    torch.autograd.grad(result.sum() + leaf.sum(), leaf)


@pytest.mark.parametrize("binding", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_packed_weights_that_need_a_gradient_are_refused_at_backward(binding, device):
    layer, x = torch.nn.Linear(8, 8, False, device), torch.ones(4, 8, device=device)
    with binding():
        plan = select(LINEAR, device).bind_checkpoint(dict(layer.named_parameters()))
    with refused():
        torch.autograd.grad((plan(input=x) + layer(x)).sum(), layer.weight)
    with torch.no_grad():
        assert not plan(input=x).requires_grad
    layer.requires_grad_(False)
    assert not plan(input=x).requires_grad


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("derive", [lambda w: w, lambda w: 2 * w])
def test_a_copy_of_a_module_refuses_too(duplicate, derive, device):
    weight, x = torch.nn.Parameter(torch.ones(8, 8, device=device)), torch.ones(4, 8, device=device)
    module = Holder(select(LINEAR, device).bind(weight=derive(weight)))
    module.weight = weight
    y = duplicate(module)({"input": x})
    assert_same(y, module({"input": x}))
    with refused():
        y.sum().backward()


def test_what_follows_a_plan_can_be_trained(device):
    x, scale = torch.ones(4, device=device), torch.ones(4, device=device, requires_grad=True)
    y = select(GELU, device)(input=x)
    (y * scale).sum().backward()
    assert_same(scale.grad, y)


@each_line
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_autograd_notices_that_a_saved_tensor_was_overwritten(line, mode, device):
    call = Call(line, device)
    for name, output in call.outputs().items():
        loss = (torch.ones((), device=device, requires_grad=True) * output).sum()
        with mode():
            call.plan(**call.inputs(), **{name: output})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_writing_in_place_follows_autograds_rules(device):
    plan, x = select(GELU, device), torch.ones(4, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
        plan(input=x, output=x)
    y = x * 1
    assert plan(input=y, output=y) is y
    assert_same(y, plan(input=x))
    with refused():
        y.sum().backward()

    z = torch.cat([x, x])
    plan(input=x.detach(), output=z[:4])
    z.sum().backward()
    assert x.grad.tolist() == [1] * 4


def test_a_result_can_be_changed_in_place(device):
    x = torch.ones(4, device=device, requires_grad=True)
    with refused():
        select(GELU, device)(input=x).mul_(2).sum().backward()


def test_inference_mode_takes_given_outputs(device):
    plan = select(GELU, device)
    with torch.inference_mode():
        x = torch.ones(4, device=device)
        assert_same(plan(input=x), plan(input=x, output=x))


def test_forward_mode_is_refused(device):
    plan, x = select(LINEAR, device), torch.ones(8, 8, device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        assert plan(input=x[:4], weight=x).eq(8).all()
        with refused():
            plan(input=dual[:4], weight=x)
        bound = plan.bind(weight=dual)
        with refused():
            bound(input=x[:4])


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.jacrev,
        torch.func.jacfwd,
        torch.func.hessian,
        lambda f: lambda x: torch.func.vmap(torch.func.grad(f))(x[None]),
        lambda f: torch.func.grad(lambda x: torch.func.vmap(f)(x[None]).sum()),
    ],
)
def test_the_derivatives_of_torch_func_are_refused(transform, device):
    plan = select(GELU, device)
    with refused():
        transform(lambda x: (x + plan(input=x * 1)).sum())(torch.ones(4, device=device))


def test_torch_func_differentiates_around_indices_and_detached_operands(device):
    plan, x = select(GELU, device), torch.arange(4.0, device=device)
    largest = select("arg_reduce dtype=f32 outer=1 reduced=4 inner=1", device)
    gradient = torch.func.grad(lambda x: (x * plan(input=x.detach())).sum())(x)
    assert_same(gradient, plan(input=x))
    gradient = torch.func.grad(lambda x: x[largest(input=x.view(1, 4, 1))].sum())(x)
    assert gradient.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("trained", ["input", "weight"])
@pytest.mark.parametrize("tool", ["eager", "aot_eager", "export"] + ["trace"] * HAS_JIT)
def test_a_graph_runs_forward_and_is_refused_at_backward(tool, trained, device):
    x = torch.ones(4, 8, device=device, requires_grad=trained == "input")
    weight = torch.nn.Parameter(torch.ones(8, 8, device=device), trained == "weight")
    module = Holder(select(LINEAR, device).bind(weight=weight))
    module.weight = weight
    torch.compiler.reset()
    if tool == "export":
        graph = torch.export.export(module, ({"input": x},)).module()
    elif tool == "trace":
        graph = torch.jit.trace(module, ({"input": x},))
    else:
        graph = torch.compile(module, fullgraph=True, backend=tool)
    y = graph({"input": x})
    assert y.eq(8).all()
    with refused():
        y.sum().backward()
