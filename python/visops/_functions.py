"""Makes an operator's function in visops.ops, from what the catalogue says of it."""

import inspect
import keyword
import numbers
import operator
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from visops._arrays import Array
from visops._cache import Calls, Miss, graph_calls, repeat
from visops._call import PyTorch
from visops._catalogue import KeyInfo, OperandInfo, OperatorInfo
from visops._kernel import Operands
from visops._native import DTYPES, Error
from visops._plan import Plan
from visops._request import Request, select_for
from visops._routes import is_direct, run_in_pytorch, run_with_any_weights
from visops._shortcut import Arguments


def _word(name: str, value: Any) -> str:
    """One value as a problem line spells it."""
    if isinstance(value, str):
        if len(value.split()) == 1 and "#" not in value:
            return value
    elif isinstance(value, bool | np.bool_):
        return "1" if value else "0"
    elif isinstance(value, numbers.Integral):
        return f"{operator.index(value)}"
    elif isinstance(value, numbers.Real):
        return f"{float(value)}"
    elif (dtype := _dtype_name(value)) in DTYPES:
        return dtype
    raise Error(f"{name} is {value!r}: a key takes a number, a word, a dtype or a list of numbers")


def _dtype_name(value: Any) -> str:
    """Of a PyTorch or NumPy dtype, or of a scalar type such as `np.float16` or `jnp.float16`."""
    return value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")


def _spelled(name: str, value: Any, separator: str) -> str:
    if not isinstance(value, tuple | list):
        return _word(name, value)
    return separator.join([_spelled(name, each, "x") for each in value])


class _Parameters:
    """Sorts a call's arguments into operands and keys.

    A name that both have means the operand, but a number for an output switches that on.
    """

    def __init__(self, info: OperatorInfo) -> None:
        self.name = info.name
        self.operands = tuple(operand.name for operand in info.operands)
        self.outputs = tuple(operand.name for operand in info.operands if operand.role == "output")
        self.switched = tuple(o.name for o in info.operands if o.role == "output" and o.switched_by)
        self.separators = {
            key.name: "x" if re.search("joined by '?x", key.allowed) else ","
            for key in info.keys
            if key.name not in self.operands
        }

    def sort(self, arrays: tuple[Array, ...], named: Mapping[str, Any]) -> tuple[str, Operands]:
        """Gives the request's line, and the operands in the order in which they came."""
        if len(arrays) > len(self.operands):
            taken = ", ".join(self.operands)
            raise Error(f"{len(arrays)} operands are too many: {self.name} takes {taken}")
        operands = {self.operands[index]: array for index, array in enumerate(arrays)}
        line = self.name
        for name, value in named.items():
            if name in operands:
                raise Error(f"{name} is given both by position and by name")
            if name in self.switched and isinstance(value, int):
                line += f" {name}={value:d}"
            elif name in self.operands:
                operands[name] = value
            elif name not in self.separators:
                raise Error(
                    f"unknown operand or key '{name}': {self.name} takes "
                    f"{', '.join(self.operands)}, and the keys {', '.join(self.separators)}"
                )
            elif value is not None:
                line += f" {name}={_spelled(name, value, self.separators[name])}"
        given = {name: array for name, array in operands.items() if array is not None}
        if self.operands[0] not in given:
            raise Error(f"{self.operands[0]} is missing")
        return line, given

    def outputs_of(self, line: str, given: Operands) -> tuple[str, ...]:
        wanted = [name for name in self.switched if name in given or f"{name}=1" in line.split()]
        return tuple(name for name in self.outputs if name not in self.switched or name in wanted)


def _keys(info: OperatorInfo) -> list[KeyInfo]:
    """Those that a call can name."""
    taken = {operand.name for operand in info.operands}
    return [key for key in info.keys if key.name not in taken and not keyword.iskeyword(key.name)]


def _default(key: KeyInfo) -> Any:
    if key.from_tensors or key.follows:
        return None
    if key.default is None:
        return inspect.Parameter.empty
    for number in (int, float):
        try:
            return number(key.default)
        except ValueError:
            continue
    return key.default


def _is_required(operand: OperandInfo) -> bool:
    return operand.role != "output" and not operand.optional and not operand.switched_by


def _signature(info: OperatorInfo) -> inspect.Signature:
    parameter, is_leading = inspect.Parameter, True
    parameters: list[inspect.Parameter] = []
    for operand in info.operands:
        is_leading &= _is_required(operand) or not parameters
        default = parameter.empty if is_leading else None
        parameters.append(parameter(operand.name, parameter.POSITIONAL_OR_KEYWORD, default=default))
    # The keys that only the caller can give come first.
    for key in sorted(_keys(info), key=lambda key: key.from_tensors):
        parameters.append(parameter(key.name, parameter.KEYWORD_ONLY, default=_default(key)))
    return inspect.Signature(parameters)


def _describe_operand(operand: OperandInfo) -> str:
    if operand.role == "output" and operand.switched_by:
        return "output; only if it is given, or True to allocate it"
    if operand.role == "output":
        return "output; allocated unless it is given"
    if operand.switched_by:
        return f"{operand.role}; giving it sets the key `{operand.switched_by}`"
    return operand.role + "; optional" * operand.optional


def _describe_key(key: KeyInfo) -> str:
    default = f"as `{key.follows}`" if key.follows else key.default
    return f"{key.help}; {key.allowed}" + (f"; by default {default}" if default else "")


def _section(title: str, entries: Mapping[str, str]) -> str:
    rows = (
        textwrap.fill(f"{name}: {text}", 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in entries.items()
    )
    return "\n".join([f"{title}:", *rows])


def _documentation(info: OperatorInfo) -> str:
    keys = _keys(info)
    outputs = ", ".join(operand.name for operand in info.operands if operand.role == "output")
    sections = [
        f"{info.summary[0].upper()}{info.summary[1:]}. It returns {outputs}.",
        _section("Operands", {each.name: _describe_operand(each) for each in info.operands}),
        _section("Keys", {key.name: _describe_key(key) for key in keys if not key.from_tensors}),
        _section(
            "Keys that the arrays give, where they show them",
            {key.name: _describe_key(key) for key in keys if key.from_tensors},
        ),
        "`.plan(...)` gives the Plan that these arguments select, and `.cache_clear()` makes\n"
        "later calls select anew.",
    ]
    return "\n\n".join(sections)


def make_function(info: OperatorInfo) -> Callable[..., Any]:
    parameters, first = _Parameters(info), info.operands[0].name
    calls: Calls = {}

    def function(*arrays: Array, **named: Any) -> Array:
        if not arrays and first in named:  # the cache files a call under its first argument
            arrays = (named.pop(first),)
        mode = PyTorch.mode()
        if mode is not None and (result := repeat(calls, mode, arrays, named)) is not None:
            return result
        line, given = parameters.sort(arrays, named)
        if is_direct(given):
            miss = Miss(
                calls, mode, Arguments(parameters.operands, arrays, named, {}), selects=True
            )
            return run_with_any_weights(select_for(line, given), given, miss)
        request = Request(line, parameters.operands, parameters.outputs_of(line, given))
        return run_in_pytorch(request, given, None, ())

    def plan(*arrays: Array, **named: Any) -> Plan:
        return Plan(select_for(*parameters.sort(arrays, named)))

    def cache_clear() -> None:
        calls.clear()
        graph_calls.clear()

    # With code of its own, it has its name in tracebacks and its own graphs in torch.compile.
    function.__code__ = function.__code__.replace(co_name=info.name)
    function.__name__ = function.__qualname__ = info.name
    function.__module__, function.__doc__ = "visops.ops", _documentation(info)
    vars(function).update(__signature__=_signature(info), plan=plan, cache_clear=cache_clear)
    return function
