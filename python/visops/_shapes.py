"""The form of a call's outputs, for tensors whose extents may be symbols.

The library takes only numbers. So it describes an example, and then the example with one extent
changed, which shows the extents of the outputs that are proportional to that one.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from visops._arrays import Array, dtype_code
from visops._kernel import Kernel, Operands
from visops._native import DTYPES, MAX_RANK, Error, Tensor, axis_order, dense_tensor

Extent = Any  # an int or a torch.SymInt
Tensors = Mapping[str, Tensor]
Describe = Callable[[Tensors], Tensors]  # from operands to outputs
Axis = tuple[str, int]

_ANY_COUNT = 144  # it stands for one that depends on values, and has many divisors


class Form(NamedTuple):
    shape: list[Extent]
    order: list[int]  # of the axes in memory, from the outermost in
    dtype: str


def _hint(extent: Extent) -> int | None:
    """The value that it had when the graph was traced. Asking for it adds no guard."""
    hint = extent if isinstance(extent, int) else extent.node.hint
    return None if hint is None else int(hint)


def example(name: str, tensor: Array, kernel: Kernel | None = None) -> Tensor:
    """An extent that depends on values becomes one that the kernel takes."""
    if tensor.ndim > MAX_RANK:
        raise Error(f"{name} has rank {tensor.ndim}, above the limit of {MAX_RANK}")
    largest = kernel.slots[name].shape if kernel else [_ANY_COUNT] * tensor.ndim
    stand_ins = largest if len(largest) == tensor.ndim else [1] * tensor.ndim
    hints = zip(map(_hint, tensor.shape), stand_ins, strict=True)
    shape = [stand_in if hint is None else hint for hint, stand_in in hints]
    described = dense_tensor(dtype_code(name, tensor), shape)
    strides = tuple(map(_hint, tensor.stride()))
    if None not in strides:
        described.strides = strides
    return described


def _extents(outputs: Tensors) -> dict[Axis, int]:
    return {
        (name, axis): output.shape[axis]
        for name, output in outputs.items()
        for axis in range(output.rank)
    }


def _probes(
    describe: Describe, examples: Tensors, axes: list[Axis], extent: int
) -> Iterator[tuple[int, Tensors]]:
    """Other values of the axes' extent that the library takes, each with its outputs."""
    for value in {0, 2 * extent, extent + 1, extent // 2 if extent > 3 else 2} - {1, extent}:
        changed = dict(examples)  # 1 is left out, as it may broadcast
        for name, index in axes:
            shape = changed[name].shape[: changed[name].rank]
            shape[index] = value
            changed[name] = dense_tensor(changed[name].dtype, shape)
        try:
            yield value, describe(changed)
        except Error:
            continue


def _followers(
    describe: Describe, examples: Tensors, base: dict[Axis, int], axes: list[Axis], extent: int
) -> set[Axis] | None:
    """The outputs' axes that are proportional to these, or None if that is not all they do."""
    probes = [(value, _extents(each)) for value, each in _probes(describe, examples, axes, extent)]
    if not extent or not probes or any(found.keys() != base.keys() for _, found in probes):
        return None
    followers = {own for own in base if any(found[own] != base[own] for _, found in probes)}
    is_proportional = all(
        found[own] * extent == base[own] * value for value, found in probes for own in followers
    )
    return followers if is_proportional else None


def output_forms(describe: Describe, given: Operands, kernel: Kernel | None) -> list[Form]:
    """It refuses what `describe` does, such as wrong ranks and counts above the kernel's."""
    examples = {name: example(name, tensor, kernel) for name, tensor in given.items()}
    outputs = describe(examples)
    base = _extents(outputs)
    ratios = {own: Fraction(extent) for own, extent in base.items()}
    symbols: dict[Axis, list[Extent]] = {own: [] for own in base}

    def follow(axes: list[Axis], value: int) -> bool:
        followers = _followers(describe, examples, base, axes, value)
        first, *others = (given[name].shape[index] for name, index in axes)
        if followers is None or not all(other == first for other in others):  # it adds guards
            return False
        for own in followers:
            ratios[own] /= value
            symbols[own].append(first)
        return True

    # Some can only change together, as the tokens of q, k and v do in segments.
    bound: dict[int, list[Axis]] = {}
    for name, tensor in given.items():
        for index, extent in enumerate(tensor.shape):
            value = examples[name].shape[index]
            if not isinstance(extent, int) and not follow([(name, index)], value):
                bound.setdefault(value, []).append((name, index))
    for value, axes in bound.items():
        if len(axes) == 1 or not follow(axes, value):
            for name, index in axes:
                int(given[name].shape[index])  # the graph then serves this value alone

    def extent_of(own: Axis) -> Extent:
        return math.prod(symbols[own]) * ratios[own].numerator // ratios[own].denominator

    return [
        Form(
            list(given[name].shape)
            if name in given
            else [extent_of((name, axis)) for axis in range(output.rank)],
            axis_order(output.strides[: output.rank], output.rank),
            DTYPES[output.dtype],
        )
        for name, output in outputs.items()
    ]
