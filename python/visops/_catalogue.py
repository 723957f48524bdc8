"""The library's list of its operators, with their operands and keys."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from visops._native import ROLES, library


@dataclass(frozen=True)
class OperandInfo:
    name: str
    role: str  # "input", "weight" or "output"
    optional: bool  # a call may leave it out although the problem has it
    switched_by: str | None  # only problems with this key at `switched_from` or more have it
    switched_from: int


@dataclass(frozen=True)
class KeyInfo:
    name: str
    help: str
    allowed: str  # for people, such as "one of nchw, nhwc"
    default: str | None  # as a line spells it; None if the key is required or follows another
    follows: str | None  # the key whose value is its default
    required: bool
    from_tensors: bool  # visops.ops takes it from the arrays, where they show it
    affects_speed: bool


@dataclass(frozen=True)
class OperatorInfo:
    name: str
    category: str
    summary: str
    operands: tuple[OperandInfo, ...]
    keys: tuple[KeyInfo, ...]


def _listed(entry: Callable[..., Any], *leading: bytes) -> Iterator[Any]:
    pointers = (entry(*leading, index) for index in itertools.count())
    return (pointer.contents for pointer in itertools.takewhile(bool, pointers))


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


def _operand(info: Any) -> OperandInfo:
    return OperandInfo(
        info.name.decode(),
        ROLES[info.role],
        bool(info.optional),
        _text(info.switched_by),
        info.switched_from,
    )


def _key(info: Any) -> KeyInfo:
    return KeyInfo(
        info.name.decode(),
        info.help.decode(),
        info.allowed.decode(),
        _text(info.default_value),
        _text(info.follows),
        bool(info.required),
        bool(info.from_tensors),
        bool(info.affects_speed),
    )


def _operator(info: Any) -> OperatorInfo:
    return OperatorInfo(
        info.name.decode(),
        info.category.decode(),
        info.summary.decode(),
        tuple(map(_operand, _listed(library().visops_catalogue_operand, info.name))),
        tuple(map(_key, _listed(library().visops_catalogue_key, info.name))),
    )


@functools.cache
def operators() -> Mapping[str, OperatorInfo]:
    """Every operator, by its name."""
    found = map(_operator, _listed(library().visops_catalogue_operator))
    return MappingProxyType({each.name: each for each in found})
