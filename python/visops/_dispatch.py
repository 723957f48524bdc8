"""Which calls must go through PyTorch's dispatcher, and making them.

The others go straight to the library, which is quicker.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.autograd import forward_ad

from visops._arrays import Array, check_kind, check_writable
from visops._call import PACKED, Check, PyTorch
from visops._kernel import Kernel, Operands, Packed
from visops._operator import RUN, TRAINED
from visops._request import Request

# TorchScript's tracer is leaving PyTorch.
_is_jit_tracing = getattr(torch._C, "_is_tracing", lambda: False)


# These are looked up once, as every call asks them.
_is_compiling = torch.compiler.is_dynamo_compiling
_count_modes = torch._C._len_torch_dispatch_stack
_has_transforms = torch._C._are_functorch_transforms_active
_has_key = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_is_recording: Callable[[], bool] = torch.is_grad_enabled


def _mode() -> bool | None:
    """None if a tracer, a mode or a transform follows this thread's operations."""
    if (
        _is_compiling()
        or _count_modes()
        or _is_jit_tracing()
        or _has_transforms()
        or forward_ad._current_level >= 0
        or _has_key(_PRE_DISPATCH)
    ):
        return None
    return _is_recording()


def _check_like(*tensors: torch.Tensor) -> Check:
    """Dynamo's guard: type, dtype, device, sizes, strides, `requires_grad` and the negative bit."""
    guards = getattr(torch._C._dynamo.guards, "TensorGuards", None)
    if guards is None:
        return lambda *_others: False  # calls stay right, and are never repeated
    check: Check = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check


def watch() -> None:
    PyTorch.mode, PyTorch.check_like = _mode, _check_like
    # By this, autograd notices that a tensor which it saved has changed.
    PyTorch.note_change = torch.autograd.graph.increment_version


def _has_own_rules(kind: type[Array]) -> bool:
    return kind is not torch.Tensor and (
        kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


def hides_memory(given: Operands) -> bool:
    """Whether an operand has no memory, or more to it than what lies there."""
    if torch.compiler.is_dynamo_compiling():
        return True
    has_tensors = False
    for array in given.values():
        if isinstance(array, torch.Tensor):
            if _has_own_rules(type(array)) or array.is_meta:
                return True
            has_tensors = True
        elif isinstance(array, torch.fx.Proxy):
            return True
    return has_tensors and _mode() is None


def is_needed(given: Operands, trained: Sequence[torch.Tensor]) -> bool:
    if hides_memory(given):
        return True
    tensors = [array for array in given.values() if isinstance(array, torch.Tensor)]
    if tensors and torch.is_grad_enabled():
        for tensor in (*tensors, *trained):
            if tensor.requires_grad:
                return True
    return any(map(torch.Tensor.is_neg, tensors))


def as_tensor(name: str, array: Array) -> torch.Tensor:
    if isinstance(array, np.ndarray):
        # PyTorch has no read-only tensors.
        is_writable = torch.compiler.is_dynamo_compiling() or array.flags.writeable
        return torch.from_numpy(array if is_writable else array.copy())
    if not isinstance(array, torch.fx.Proxy):
        check_kind(name, array)
        if not isinstance(array, torch.Tensor):
            return torch.from_dlpack(array)
    return array


def _packed_tensor(packed: Packed, others: list[torch.Tensor]) -> torch.Tensor:
    data = as_tensor(PACKED, packed.data)
    if not torch.compiler.is_dynamo_compiling():
        mode = torch._guards.detect_fake_mode(others)
        if mode and not mode.allow_non_fake_inputs:
            with mode:  # the caller cannot reach this tensor to make a fake of it
                return torch.ops.aten.lift_fresh_copy(data)
    return data


def run(
    kernel: Kernel | Request,
    given: Operands,
    packed: Packed | None,
    trained: Sequence[torch.Tensor],
) -> list[Array]:
    """The operator changes no operand. `copy_` fills given outputs, under PyTorch's own rules."""
    is_compiling = torch.compiler.is_dynamo_compiling()
    names = [name for name in kernel.names if name in given]
    operands = {name: as_tensor(name, given[name]) for name in names}
    tensors = [operands[n].detach() if n in kernel.outputs else operands[n] for n in names]
    if packed is not None:
        names.append(PACKED)
        tensors.append(_packed_tensor(packed, tensors))
    trained = [weight for weight in trained if weight.requires_grad]
    # A tracer would store each of them in its program, which needs only to know that they exist.
    is_stored = not is_compiling and (
        torch._C._len_torch_dispatch_stack() or _is_jit_tracing() or torch.compiler.is_compiling()
    )
    if not is_stored:
        names += [TRAINED] * len(trained)
        tensors += trained
    layout, absent = ("", 0) if packed is None else (packed.layout, packed.absent)
    results = RUN(
        kernel.recipe, " ".join(names), tensors, layout, absent, bool(is_stored and len(trained))
    )

    in_numpy = all(isinstance(array, np.ndarray) for array in given.values())
    outputs = []
    for index, name in enumerate(kernel.outputs):
        if name not in given:
            outputs.append(results[index].detach().numpy() if in_numpy else results[index])
            continue
        if not (is_compiling or isinstance(given[name], torch.fx.Proxy)):
            check_writable(name, given[name])
        operands[name].copy_(results[index])
        outputs.append(given[name])
    return outputs
