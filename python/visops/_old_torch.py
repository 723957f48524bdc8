"""Calls under a PyTorch that is too old for the operator: eager ones work, and none is traced."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from visops._arrays import Array, is_torch
from visops._call import PyTorch
from visops._call import run as run_kernel
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed, no_gradient
from visops._native import Error
from visops._request import Request, select_for


def watch() -> None:
    PyTorch.mode = lambda: None


def is_needed(given: Operands, trained: Sequence[torch.Tensor]) -> bool:
    return True


@untraced
def hides_memory(given: Operands) -> bool:
    """Never, as it refuses what only the operator could serve."""
    tensors = list(filter(is_torch, given.values()))
    is_traced = torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
    if any(is_traced or forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise Error(
            f"PyTorch {torch.__version__} can neither trace a plan nor follow it in forward mode; "
            "tracing needs 2.5",
            "unsupported",
        )
    return False


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, problem: str, run: Any, *_tensors: torch.Tensor) -> Any:
        context.problem = problem
        return tuple(run())

    @staticmethod
    def backward(context: Any, *_gradients: torch.Tensor) -> Any:
        raise no_gradient(context.problem)


@untraced
def run(
    kernel: Kernel | Request,
    given: Operands,
    packed: Packed | None,
    trained: Sequence[torch.Tensor],
) -> list[Array]:
    hides_memory(given)
    kernel = select_for(kernel.recipe, given) if isinstance(kernel, Request) else kernel
    tensors = {name: array for name, array in given.items() if is_torch(array)}
    written = {name: tensors.pop(name) for name in kernel.outputs if name in tensors}
    links = [each for each in (*tensors.values(), *trained) if each.requires_grad]
    has_history = torch.is_grad_enabled() and any(
        each.requires_grad for each in (*links, *written.values())
    )
    # Such outputs are filled by `copy_`, under PyTorch's own rules.
    spares = {
        n: torch.empty_like(each) for n, each in written.items() if has_history or each.is_neg()
    }
    plain = given | {name: each.resolve_neg() for name, each in tensors.items()} | spares

    def call() -> list[Array]:
        return run_kernel(kernel, plain, packed)

    outputs = list(_WithoutGradient.apply(kernel.problem, call, *links)) if has_history else call()
    for index, name in enumerate(kernel.outputs):
        if name in spares:
            outputs[index] = written[name].copy_(outputs[index])
        elif name in written and not written[name].is_inference():
            written[name].detach()[None][:0].zero_()  # it changes only the version
    return outputs
