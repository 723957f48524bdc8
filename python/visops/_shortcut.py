"""Writes the function that repeats a call.

It has a line for each operand and no loop, as loops and lists add a third to Python's time.
Calls whose arguments come in the same way share its code.
"""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from visops import _native
from visops._arrays import Array, address, address_reader, is_cupy, is_torch
from visops._call import Call, Check, PyTorch

# It takes the arguments by position and by name, and gives None unless they repeat its call.
Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Array]

_FULL_ALIGNMENT = 16  # below it, addresses have a say in which plan a function selects

_SOURCE = """
def make(call, held, keys, checks, readers, run, note_change, refuse, is_same):
    [{keys}], [{checks}], [{readers}] = keys, checks, readers
    [{allocators}] = call.allocators.values()
    plan, idle, stream = call.kernel.pointer, call.idle, call.stream

    def shortcut(arrays, named):
        try:
            {fetch}
            if not ({conditions}):
                return None
        except (LookupError, RuntimeError, TypeError, ValueError):
            return None
        try:
            frame = idle.pop()
        except IndexError:
            frame = call.another_frame()
        args, reference, {structs} = frame
        {fill}
        if stream:
            args.stream = stream()
        status = run(plan, reference)
        idle.append(frame)
        if status:
            return refuse(status)
        {note_changes}
        return {results}

    return shortcut
"""


class Arguments(NamedTuple):
    """How a call came. Its operands are `by_position`, those that are named, and the held ones."""

    by_position: Sequence[str]
    arrays: Sequence[Any]
    named: Mapping[str, Any]
    held: Mapping[str, Array]  # bound operands and packed weights, for where none is passed


class _Outline(NamedTuple):
    """All that the code depends on. A number is an index among the arrays: given, then made."""

    counts: tuple[int, int]  # of the arguments by position and by name
    given: tuple[str, ...]  # an expression for each
    absent: tuple[str, ...]  # one for each argument that is None
    keys: tuple[str, ...]
    checks: tuple[tuple[int, ...], ...]  # the arrays that each takes
    allocations: int
    written: tuple[int, ...]
    results: tuple[int, ...]


def _listed(prefix: str, numbers: Sequence[int]) -> str:
    return ", ".join(f"{prefix}{number}" for number in numbers)


@functools.lru_cache(maxsize=256)
def _maker(outline: _Outline) -> Callable[..., Shortcut]:
    given = range(len(outline.given))
    made = range(len(given), len(given) + outline.allocations)
    conditions = [
        "len(arrays) == {} and len(named) == {}".format(*outline.counts),
        *(f"{each} is None" for each in outline.absent),
        *(
            f"(named[{name!r}] is key{i} or is_same(named[{name!r}], key{i}))"
            for i, name in enumerate(outline.keys)
        ),
        *(f"check{i}({_listed('array', taken)})" for i, taken in enumerate(outline.checks)),
    ]
    fill = [
        *(f"struct{i}.data = read{i}(array{i})" for i in given),
        *(f"array{i}, struct{i}.data = allocate{i}()" for i in made),
    ]
    source = _SOURCE.format(
        keys=_listed("key", range(len(outline.keys))),
        checks=_listed("check", range(len(outline.checks))),
        readers=_listed("read", given),
        allocators=_listed("allocate", made),
        fetch="; ".join(f"array{i} = {each}" for i, each in enumerate(outline.given)),
        conditions=" and ".join(conditions),
        structs=_listed("struct", [*given, *made]),
        fill="; ".join(fill),
        note_changes="; ".join(f"note_change(array{i})" for i in outline.written),
        results=_listed("array", outline.results),
    )
    namespace: dict[str, Callable[..., Shortcut]] = {}
    exec(compile(source, "<visops shortcut>", "exec"), namespace)
    return namespace["make"]


def _refuse(status: int) -> None:
    """Another plan may take an address that this one does not, and else the full checks object."""
    if status != _native.INVALID_ARGUMENT:
        _native.raise_failure(status)


def _is_same(value: Any, key: Any) -> bool:
    """Equal values of two types may be two keys, as 0.1 and np.float16(0.1) are."""
    if type(value) is not type(key):
        return False
    if isinstance(value, (tuple, list)):
        return len(value) == len(key) and all(map(_is_same, value, key))
    return bool(value == key)


def _check_like(array: Array) -> Check:
    if is_torch(array):
        return PyTorch.check_like(array)
    form: Callable[[Array], object]
    if isinstance(array, np.ndarray):
        form = operator.attrgetter("shape", "strides", "dtype", "flags.writeable")
    elif is_cupy(array):
        form = operator.attrgetter("shape", "strides", "dtype", "data.device_id")
    else:  # packed weights in a Buffer
        form = operator.attrgetter("shape", "device")
    kind, expected = type(array), form(array)
    return lambda other: type(other) is kind and form(other) == expected


def _check_alignment_like(arrays: Sequence[Array]) -> Check:
    gaps = [address(array) % _FULL_ALIGNMENT for array in arrays]
    return lambda *others: [address(other) % _FULL_ALIGNMENT for other in others] == gaps


def _checks(
    call: Call, arrays: Sequence[Array], selects: bool
) -> list[tuple[tuple[int, ...], Check]]:
    """Each with the arrays that it takes."""
    every = tuple(range(len(arrays)))
    if all(map(is_torch, arrays)) and len(set(map(id, arrays))) == len(arrays):
        checks = [(every, PyTorch.check_like(*arrays))]
    else:
        checks = [((index,), _check_like(array)) for index, array in enumerate(arrays)]
    if selects and call.kernel.align < _FULL_ALIGNMENT:
        checks.append((every, _check_alignment_like(arrays)))
    return checks


def make_shortcut(call: Call, arguments: Arguments, selects: bool) -> Shortcut:
    """`selects` says whether the arrays chose the kernel. It keeps none but those that are held."""
    by_position, passed, named, held = arguments
    found = {name: (f"held[{name!r}]", array) for name, array in held.items()}
    absent = []
    for name, expression, value in (
        *((by_position[i], f"arrays[{i}]", value) for i, value in enumerate(passed)),
        *((name, f"named[{name!r}]", value) for name, value in named.items()),
    ):
        if value is None:
            absent.append(expression)
        else:
            found[name] = expression, value
    expressions, arrays = zip(*[found.pop(name) for name in call.given], strict=True)
    checks, names = _checks(call, arrays, selects), [*call.given, *call.allocators]
    outline = _Outline(
        (len(passed), len(named)),
        expressions,
        tuple(absent),
        tuple(found),
        tuple([taken for taken, _ in checks]),
        len(call.allocators),
        tuple(map(names.index, call.written)),
        tuple(map(names.index, call.kernel.outputs)),
    )
    return _maker(outline)(
        call,
        held,
        [copy.deepcopy(value) for _, value in found.values()],  # a list may change
        [check for _, check in checks],
        map(address_reader, arrays),
        _native.unchecked_run(),
        PyTorch.note_change,
        _refuse,
        _is_same,
    )
