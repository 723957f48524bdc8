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


def _probes(describe: Describe, examples: Tensors, axis: Axis) -> Iterator[tuple[int, Tensors]]:
    """Other values of an extent that the library takes, each with the outputs that it gives."""
    name, index = axis
    tensor = examples[name]
    shape = tensor.shape[: tensor.rank]
    values = (0, 2 * shape[index], shape[index] + 1, shape[index] // 2)
    for value in (each for each in values if each != 1):  # 1 may broadcast
        changed = dense_tensor(tensor.dtype, [*shape[:index], value, *shape[index + 1 :]])
        try:
            yield value, describe({**examples, name: changed})
        except Error:
            continue


def _followers(
    describe: Describe, examples: Tensors, base: dict[Axis, int], axis: Axis
) -> set[Axis] | None:
    """The outputs' axes that are proportional to this one, or None if that is not all it does."""
    extent = examples[axis[0]].shape[axis[1]]
    probes = [(value, _extents(outputs)) for value, outputs in _probes(describe, examples, axis)]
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
    for name, tensor in given.items():
        for index, extent in enumerate(tensor.shape):
            if isinstance(extent, int):
                continue
            followers = _followers(describe, examples, base, (name, index))
            if followers is None:
                int(extent)  # the graph then serves this value alone
            for own in followers or ():
                ratios[own] /= examples[name].shape[index]
                symbols[own].append(extent)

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
