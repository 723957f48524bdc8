"""The two routes of a call: straight to the library, or through PyTorch, which may be absent."""

from collections.abc import Sequence

from visops._arrays import Array
from visops._cache import Miss, run_and_keep
from visops._imports import has_torch
from visops._kernel import Kernel, Operands, Packed
from visops._request import Request


def hides_memory(given: Operands) -> bool:
    if not has_torch():
        return False
    import visops._torch as pytorch

    return pytorch.hides_memory(given)


def is_direct(given: Operands, trained: Sequence[Array] = ()) -> bool:
    if not has_torch():
        return True
    import visops._torch as pytorch

    return not pytorch.is_needed(given, trained)


def _result(outputs: list[Array]) -> Array:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def run_directly(kernel: Kernel, given: Operands, packed: Packed | None, miss: Miss) -> Array:
    return _result(run_and_keep(kernel, given, packed, miss))


def run_in_pytorch(
    callee: Kernel | Request, given: Operands, packed: Packed | None, trained: Sequence[Array]
) -> Array:
    import visops._torch as pytorch

    return _result(pytorch.run(callee, given, packed, trained))
