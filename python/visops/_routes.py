"""The two routes of a call: straight to the library, or through PyTorch, which may be absent."""

from collections.abc import Sequence

from visops._arrays import Array, is_foreign
from visops._cache import Miss, run_and_keep
from visops._call import run
from visops._imports import has_torch, untraced
from visops._kernel import Kernel, Operands, Packed
from visops._native import Error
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


def run_with_any_weights(kernel: Kernel, given: Operands, miss: Miss) -> Array:
    """A weight in another order, such as a convolution's with its channels last, is copied."""
    try:
        return run_directly(kernel, given, None, miss)
    except Error as error:
        name, _, cause = str(error).partition(" ")  # a refusal starts with the operand's name
        if name not in kernel.weights or not cause.startswith("has strides"):
            raise
        if any(is_foreign(given[each]) for each in kernel.weights if each in given):
            raise
    return _result(run(kernel, _with_dense_weights(kernel, given), None))


@untraced
def _with_dense_weights(kernel: Kernel, given: Operands) -> Operands:
    return given | {n: kernel.conformed(n, given[n]) for n in kernel.weights if n in given}


def run_in_pytorch(
    callee: Kernel | Request, given: Operands, packed: Packed | None, trained: Sequence[Array]
) -> Array:
    import visops._torch as pytorch

    return _result(pytorch.run(callee, given, packed, trained))
