"""Keeping calls, so that a repeated one costs little more than its allocations and its launch.

Calls are filed under their first argument's shape, as hashing all of each array is slower than
checking it. Each change to a cache is one step, which needs no lock that a fork could leave held.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from visops._arrays import Array
from visops._call import run_first
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed
from visops._shortcut import Arguments, Shortcut, make_shortcut

_SHAPES = 256  # the most that one cache files calls under
_CALLS_PER_SHAPE = 16

Calls = dict[Hashable, tuple[Shortcut, ...]]

graph_calls: Calls = {}  # those of PyTorch's operator


def _first_shape(arrays: Sequence[Any], named: Mapping[str, Any]) -> Hashable:
    return getattr(arrays[0] if arrays else next(iter(named.values()), None), "shape", None)


def repeat(calls: Calls, key: Hashable, arrays: Sequence[Any], named: Mapping[str, Any]) -> Array:
    """The result of the call that is kept for this key and arguments like these, or else None.

    Any mistake gives None too, and is then found and named by the full checks.
    """
    try:
        shortcuts = calls[key, _first_shape(arrays, named)]
    except (KeyError, RuntimeError, TypeError):
        return None
    for shortcut in shortcuts:
        if (result := shortcut(arrays, named)) is not None:
            return result
    return None


class Miss(NamedTuple):
    """What `repeat` was asked."""

    calls: Calls
    key: Hashable
    arguments: Arguments
    selects: bool  # whether the arrays chose the kernel


@untraced
def run_and_keep(kernel: Kernel, given: Operands, packed: Packed | None, miss: Miss) -> list[Array]:
    outputs, call = run_first(kernel, given, packed)
    if call:
        calls, key, arguments, selects = miss
        if len(calls) >= _SHAPES:
            calls.clear()
        place = key, _first_shape(arguments.arrays, arguments.named)
        newest = make_shortcut(call, arguments, selects)
        calls[place] = (newest, *calls.get(place, ()))[:_CALLS_PER_SHAPE]
    return outputs
