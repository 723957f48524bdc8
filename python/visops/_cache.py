"""Keeping calls, so that a repeated one costs little more than its allocations and its launch.

Calls are filed by a key and their first array's shape, as hashing all of each array is slower than
checking it. Each change to a cache is one step, which needs no lock that a fork could leave held.
"""

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from visops._arrays import Array, address, is_cupy, is_torch
from visops._call import Call, Check, PyTorch, find_positions, run_first
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed
from visops._native import Error

_SHAPES = 256  # the most that one cache files calls under
_CALLS_PER_SHAPE = 16
_FULL_ALIGNMENT = 16  # below it, addresses have a say in which plan a function selects

Values = tuple[Any, ...]
# What picks the keys' values, what those were, the checks of the other values, and the call.
_Entry = tuple[Callable[[Values], object], object, list[tuple[int, Check]], Call]
Calls = dict[Hashable, tuple[_Entry, ...]]

graph_calls: Calls = {}  # those of PyTorch's operator


def repeat(calls: Calls, key: Hashable, values: Values) -> Array:
    """The result of the call that is kept for this key and values like these, or else None.

    The key tells what each value is, and the first is an array. Any mistake gives None too, and is
    then found and named by the full checks.
    """
    try:
        entries = calls.get((key, values[0].shape), ())
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return None
    for pick_keys, keys, checks, call in entries:
        try:
            if pick_keys(values) != keys:
                continue
        except (RuntimeError, TypeError, ValueError):  # an array as a key's value
            continue
        for position, check in checks:
            if not check(values[position]):
                break
        else:
            try:
                return call.run(values)
            except Error as error:  # another plan may take an address that this one does not
                if error.status != "invalid argument":
                    raise
    return None


_is_none = functools.partial(operator.is_, None)


def _check_like(array: Array) -> Check:
    kind = type(array)
    if is_torch(array):
        return PyTorch.check_like(array)
    form: Callable[[Array], object]
    if isinstance(array, np.ndarray):
        form = operator.attrgetter("shape", "strides", "dtype", "flags.writeable")
    elif is_cupy(array):
        form = operator.attrgetter("shape", "strides", "dtype", "data.device_id")
    else:  # packed weights in a Buffer
        form = operator.attrgetter("shape", "device")
    expected = form(array)
    return lambda other: type(other) is kind and form(other) == expected


def _check_alignment_like(array: Array) -> Check:
    gap = address(array) % _FULL_ALIGNMENT
    return lambda other: address(other) % _FULL_ALIGNMENT == gap


class Miss(NamedTuple):
    """What `repeat` was asked, and the name of each value."""

    calls: Calls
    key: Hashable
    values: Values
    names: Sequence[str]
    selects: bool  # whether the arrays chose the kernel


def _entry(call: Call, kernel: Kernel, positions: Mapping[str, int], miss: Miss) -> _Entry:
    values = miss.values
    checks = [(at, _check_like(values[at])) for at in positions.values()]
    if miss.selects and kernel.align < _FULL_ALIGNMENT:
        checks += [(at, _check_alignment_like(values[at])) for at in positions.values()]
    checks += [(at, _is_none) for at, value in enumerate(values) if value is None]
    keys = [
        at for at, name in enumerate(miss.names) if name not in positions and values[at] is not None
    ]
    pick_keys: Any = operator.itemgetter(*keys) if keys else len
    frozen = [copy.deepcopy(each) if isinstance(each, list | tuple) else each for each in values]
    return pick_keys, pick_keys(frozen), checks, call


@untraced
def run_and_keep(kernel: Kernel, given: Operands, packed: Packed | None, miss: Miss) -> list[Array]:
    calls, key, values, names, _ = miss
    positions = find_positions(given, names, values)
    outputs, call = run_first(kernel, given, packed, positions, values)
    if call and 0 in positions.values():
        if len(calls) >= _SHAPES:
            calls.clear()
        place = key, values[0].shape
        newest = _entry(call, kernel, positions, miss)
        calls[place] = (newest, *calls.get(place, ()))[:_CALLS_PER_SHAPE]
    return outputs
