"""Registers torch.ops.visops.run, which stands for every plan's call in PyTorch's graphs.

Its arguments say all about the call, so that a graph serves other processes too:

recipe      that of a kernel, or of a request, whose kernel the tensors select
names       one word for each of `tensors`: an operand's name, PACKED or TRAINED
tensors     an output among them gives only its shape and dtype, and is not written
layout      with `absent`, what the library says of the packed weights
is_trained  whether those stand for weights that need a gradient, and are not among `tensors`
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from visops import _adjoints
from visops._arrays import check_place, dense_like, describe, dtype_code, place
from visops._cache import Miss, graph_calls, repeat, run_and_keep
from visops._call import PACKED
from visops._call import run as run_kernel
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed, no_gradient
from visops._memory import TorchMemory, conformed
from visops._native import PACKED_ALIGNMENT, Error, Tensor, axis_order
from visops._request import select_for
from visops._selection import follow_recipe, selector_for_shapes
from visops._shapes import example, output_forms
from visops._shortcut import Arguments

TRAINED = "(trained)"  # a weight that was packed, for autograd alone

Tensors = list[torch.Tensor]

_library = torch.library.Library("visops", "DEF")
_library.define(
    "run(str recipe, str names, Tensor[] tensors, str layout, int absent, bool is_trained)"
    " -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_library.define(
    "refuse_gradient(str problem, Tensor[] gradients) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
RUN = torch.ops.visops.run.default


def _operands(names: str, tensors: Tensors) -> tuple[Operands, torch.Tensor | None]:
    given = dict(zip(names.split(), tensors, strict=True))
    given.pop(TRAINED, None)
    return given, given.pop(PACKED, None)


def _packed(kernel: Kernel, data: torch.Tensor, layout: str, absent: int) -> Packed:
    check_place("the packed weight", data, kernel.device)
    if data.nbytes < kernel.packed_size:
        raise Error(f"the packed weights have {data.nbytes} bytes, expected {kernel.packed_size}")
    return Packed(conformed(PACKED, data, (1,), PACKED_ALIGNMENT), layout, absent)


def _is_request(recipe: str) -> bool:
    return not recipe.startswith("{")


def _blanks(kernel: Kernel, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The outputs as the kernel writes them. One that is given keeps its shape and its dtype."""
    blanks = {name: kernel.add_output(kernel.arguments(tensors), name) for name in kernel.outputs}
    for name in blanks.keys() & tensors.keys():
        blanks[name] = dense_like(tensors[name], blanks[name].strides[: blanks[name].rank])
    return blanks


def _with_blanks(kernel: Kernel, given: Operands) -> Operands:
    """New tensors take the place of the given outputs."""
    outputs = given.keys() & kernel.outputs
    if not outputs:
        return given
    for name in outputs:
        check_place(name, given[name], kernel.device)
    blanks = _blanks(kernel, {name: describe(name, given[name]) for name in given})
    memory = TorchMemory(kernel.device, kernel.align)
    return given | {name: memory.allocate(blanks[name]) for name in outputs}


def _run_conforming(
    kernel: Kernel, given: Operands, packed: Packed | None, miss: Miss | None
) -> Tensors:
    """A compiler drops copies, and so may hand over another address or layout than the program."""
    try:
        operands = _with_blanks(kernel, given)
        if miss and operands is given:
            return run_and_keep(kernel, given, packed, miss)
        return run_kernel(kernel, operands, packed)
    except Error as error:
        name = str(error).partition(" ")[0]  # a refusal starts with the operand's name
        if error.status != "invalid argument" or name not in given or name in kernel.outputs:
            raise
        copy = kernel.conformed(name, given[name])
        if copy is given[name]:
            raise
    return _run_conforming(kernel, given | {name: copy}, packed, None)


@untraced
def _run(
    recipe: str, names: str, tensors: Tensors, layout: str, absent: int, _is_trained: bool
) -> Tensors:
    given, data = _operands(names, tensors)
    key, arrays = (recipe, names, layout, absent), (*given.values(), data)
    if (result := repeat(graph_calls, key, arrays, {})) is not None:
        return list(result) if isinstance(result, tuple) else [result]
    kernel = select_for(recipe, given) if _is_request(recipe) else follow_recipe(recipe, layout)
    packed = None if data is None else _packed(kernel, data, layout, absent)
    miss = Miss(graph_calls, key, Arguments([*given, PACKED], arrays, {}, {}), _is_request(recipe))
    is_copied = packed is not None and packed.data is not data
    return _run_conforming(kernel, given, packed, None if is_copied else miss)


@untraced
def _run_without_data(
    recipe: str, names: str, tensors: Tensors, layout: str, _absent: int, _is_trained: bool
) -> Tensors:
    given, _ = _operands(names, tensors)
    kernel = None if _is_request(recipe) else follow_recipe(recipe, layout)
    device = kernel.device if kernel else place(names, tensors[0])
    for name, tensor in given.items():
        dtype_code(name, tensor)
        if not tensors[0].is_meta:
            check_place(name, tensor, device)

    def describe_outputs(operands: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return _blanks(kernel or selector_for_shapes().select_for(recipe, operands), operands)

    return [
        torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=tensors[0].device)
        for shape, order, dtype in output_forms(describe_outputs, given, kernel)
    ]


def _refuse_gradient(problem: str, _gradients: Tensors) -> torch.Tensor:
    raise no_gradient(problem, _adjoints.limit_of(problem))


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Gives the gradient of an operator that has an adjoint, and refuses any other."""

    @staticmethod
    def forward(context: Any, line: str, names: str, run: Any, *tensors: torch.Tensor) -> Any:
        context.line, context.adjoint = line, _adjoints.adjoint_of(line, names.split())
        context.likes = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        if context.adjoint:
            first = example(names, tensors[0])
            context.order = axis_order(first.strides[: first.rank], first.rank)
            # Copies, as autograd would not notice a change by the library that lent an array.
            shared = tensors[1 : 1 + len(context.adjoint.shared)]
            context.save_for_backward(*(tensor.clone() for tensor in shared))
        return tuple(run())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        results: list[torch.Tensor | None] = []
        for index, (shape, dtype, device) in enumerate(context.likes):
            if not context.needs_input_grad[3 + index]:
                results.append(None)
            elif context.adjoint and not index:
                like = torch.empty_permuted(shape, context.order, dtype=dtype, device=device)
                tensors = [*gradients, *context.saved_tensors, like]
                results += RUN(context.adjoint.line, context.adjoint.names, tensors, "", 0, False)
            else:
                # An operator refuses, as a compiler traces this even if the program never runs it.
                floats = [each for each in gradients if each.is_floating_point()]
                refusal = torch.ops.visops.refuse_gradient(context.line, floats)
                results.append(refusal.to(device, dtype).expand(shape))
        return None, None, None, *results


@untraced
def _run_under_autograd(
    keys: Any, recipe: str, names: str, tensors: Tensors, layout: str, absent: int, is_trained: bool
) -> Tensors:
    with torch._C._AutoDispatchBelowAutograd():
        below = keys & torch._C._after_autograd_keyset
        outputs = list(RUN.redispatch(below, recipe, names, tensors, layout, absent, is_trained))
    if not any(output.is_floating_point() for output in outputs):
        return outputs
    line = recipe if _is_request(recipe) else follow_recipe(recipe, layout).problem
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise no_gradient(line, "in forward mode")
    needs_gradient = any(tensor.requires_grad for tensor in tensors)
    if not (torch.is_grad_enabled() and (needs_gradient or is_trained)):
        return outputs
    if torch._C._are_functorch_transforms_active():
        if needs_gradient:  # torch.func lets no operator record a node of its own
            raise no_gradient(line, "under torch.func")
        return outputs
    if not needs_gradient:
        names, tensors = TRAINED, [torch.empty(0, device="cpu", requires_grad=True)]
    return list(_Recorded.apply(line, names, lambda: outputs, *tensors))


def _run_each(
    info: Any, axes: Sequence[Any], recipe: str, names: str, tensors: Tensors, *rest: Any
) -> tuple[Tensors, list[int]]:
    """The rule for vmap."""
    if not info.batch_size:
        raise Error("vmap over a plan needs at least one sample", "unsupported")
    samples = []
    for index in range(info.batch_size):
        sample = [
            tensor if axis is None else tensor.select(axis, index)
            for tensor, axis in zip(tensors, axes[2], strict=True)
        ]
        samples.append(RUN(recipe, names, sample, *rest))
    outputs = [torch.stack(each) for each in zip(*samples, strict=True)]
    return outputs, [0] * len(outputs)


_library.impl("run", _run, "CompositeExplicitAutograd")
_library.impl("run", _run_under_autograd, "Autograd", with_keyset=True)
torch.library.register_fake(RUN, _run_without_data, lib=_library)
torch.library.register_vmap(RUN, _run_each, lib=_library)
_library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "visops::refuse_gradient", lambda _problem, gradients: gradients[0].new_empty(()), lib=_library
)
