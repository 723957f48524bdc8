"""Contexts and plans, over the library's generic entry."""

from __future__ import annotations

import copy
import ctypes
import functools
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from visops import _native
from visops._arrays import Array, Memory, is_torch, view
from visops._native import Error, library

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Guarantee:
    math: str
    accumulator: str
    deterministic: bool
    bit_stable_on_same_hardware: bool
    error_bound: float


@dataclass(frozen=True)
class Operand:
    """An operand at the plan's largest counts. Strides are in elements."""

    name: str
    role: str  # "input", "weight" or "output"
    dtype: str  # as NumPy and PyTorch spell it
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    optional: bool = False


def _encode(name: str, text: Path | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise Error(f"{name} holds a zero byte")
    return encoded


def _paths(db: Path | Sequence[Path]) -> Sequence[Path]:
    return [db] if isinstance(db, str | os.PathLike) else db


class _Handle:
    """Owns a C object for as long as anything refers to it."""

    def __init__(self, pointer: ctypes.c_void_p, release: Any) -> None:
        self._as_parameter_ = pointer
        weakref.finalize(self, release, pointer)


class Context:
    """One device with the rows of its tuned databases.

    `db=None` reads VISOPS_DB, and `record=None` VISOPS_RECORD.
    """

    def __init__(
        self,
        device: object = None,
        db: Path | Sequence[Path] | None = None,
        *,
        threads: int = 0,
        isa: str | None = None,
        embedded_db: bytes | None = None,
        skip_bad_db: bool = False,
        record: Path | None = None,
    ) -> None:
        options = _native.ContextOptions(
            device=None if device is None else _encode("device", str(device)),
            threads=max(-1, min(threads, 2**31 - 1)),  # ctypes would wrap it around
            isa=_encode("isa", isa),
            cache_capacity=1024,
            embedded_database=embedded_db,
            embedded_database_size=len(embedded_db or b""),
            skip_bad_databases=skip_bad_db,
            record_limit=4096,
            record=_encode("record", record),
        )
        if db is not None:
            paths = [_encode("db", path) for path in _paths(db)]
            options.databases = (ctypes.c_char_p * (len(paths) + 1))(*paths)
            options.database_count = len(paths)
        pointer = ctypes.c_void_p()
        library().visops_context_create(options, pointer)
        self._handle = _Handle(pointer, library().visops_context_release)
        info = library().visops_context_device(pointer).contents
        self.device = f"cuda:{info.ordinal}" if info.kind == _native.DEVICE_CUDA else "cpu"
        self.identity: str = info.identity.decode()

    def select(
        self,
        problem: str,
        *,
        max_workspace: int | None = None,
        backend: str = "any",
        pin: str | None = None,
        strict: bool = False,
    ) -> Plan:
        if backend not in _native.BACKENDS:
            raise Error(f"backend '{backend}': must be one of {', '.join(_native.BACKENDS)}")
        if max_workspace is not None and max_workspace < 0:
            raise Error(f"max_workspace is {max_workspace}: must be 0 or more")
        preference = _native.Preference(
            max_workspace=2**64 - 1 if max_workspace is None else min(max_workspace, 2**64 - 1),
            backend=_native.BACKENDS.index(backend),
            deterministic=True,
            strict=strict,
            pin=_encode("pin", pin),
        )
        pointer = ctypes.c_void_p()
        library().visops_select(self._handle, _encode("problem", problem), preference, pointer)
        return Plan(_Handle(pointer, library().visops_plan_release), self.device)


class Plan:
    """Call it with its inputs and weights by name. Several outputs come as a tuple."""

    def __init__(self, handle: _Handle, device: str) -> None:
        self._handle = handle
        self._bound: dict[str, Array] = {}
        self._packed: tuple[_native.Packed, Array] | None = None
        self.device = device
        choice = library().visops_plan_choice(handle).contents
        self.problem: str = choice.problem.decode()
        align = re.search(r" align=(\d+)", self.problem)
        self._align = int(align[1]) if align else 16
        self.source: str = choice.source_name.decode()
        self.reason: str = os.fsdecode(choice.reason)
        self.sku: str = library().visops_plan_sku(handle).contents.text.decode()
        self.workspace_size: int = library().visops_plan_workspace_size(handle)
        promise = library().visops_plan_precision_guarantee(handle).contents
        self.guarantee = Guarantee(
            _native.MATHS[promise.math],
            library().visops_dtype_name(promise.accumulator).decode(),
            bool(promise.deterministic),
            bool(promise.bit_stable_on_same_hardware),
            promise.error_bound,
        )
        self._slots: list[Operand] = []  # with those that the problem switches off
        while found := library().visops_plan_operand(handle, len(self._slots)):
            tensor = found.contents.tensor.contents
            self._slots.append(
                Operand(
                    found.contents.name.decode(),
                    _native.ROLES[found.contents.role],
                    _native.DTYPES[tensor.dtype],
                    tuple(tensor.shape[: tensor.rank]),
                    tuple(tensor.strides[: tensor.rank]),
                    bool(found.contents.optional),
                )
            )
        self.operands = [operand for operand in self._slots if operand.role != "unused"]
        self._weights = {operand.name for operand in self.operands if operand.role == "weight"}

    def __repr__(self) -> str:
        return f"<visops.Plan {self.problem} ({self.source})>"

    def _with_bound(self, operands: dict[str, Array]) -> dict[str, Array]:
        """None stands for an operand that is not given."""
        return self._bound | {name: array for name, array in operands.items() if array is not None}

    def _arguments(self, given: dict[str, Array]) -> tuple[_native.Args, Memory]:
        names = [operand.name for operand in self._slots]
        if unknown := [name for name in given if name not in names]:
            taken = ", ".join(operand.name for operand in self.operands)
            raise Error(f"unknown operand '{unknown[0]}': the plan takes {taken}")
        tensors = (ctypes.POINTER(_native.Tensor) * len(names))()
        for name, array in given.items():
            tensors[names.index(name)] = ctypes.pointer(view(name, array, self.device))
        memory = Memory(self.device, any(map(is_torch, given.values())), self._align)
        args = _native.Args(tensors=tensors, tensor_count=len(names), stream=memory.stream)
        return args, memory

    def __call__(self, **operands: Array) -> Array:
        """Outputs that are not given are allocated like the inputs."""
        given = self._with_bound(operands)
        if not given:
            raise Error(f"{self.operands[0].name} is missing")
        args, memory = self._arguments(given)
        outputs = []
        for index, operand in enumerate(self._slots):
            if operand.role != "output":
                continue
            if operand.name not in given:
                tensor = _native.Tensor()
                library().visops_describe_output(self._handle, args, index, tensor)
                given[operand.name] = memory.allocate(tensor)
                args.tensors[index] = ctypes.pointer(tensor)
            elif not is_torch(given[operand.name]) and not given[operand.name].flags.writeable:
                raise Error(f"{operand.name} is read-only")
            outputs.append(given[operand.name])
        if self._packed:
            args.packed = ctypes.pointer(self._packed[0])
        # PyTorch reuses freed memory only in stream order, so it may go once the call is queued.
        _workspace, args.workspace = memory.allocate_bytes(self.workspace_size)
        args.workspace_size = self.workspace_size
        library().visops_run(self._handle, args)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def bind(self, **constants: Array) -> Plan:
        """The same plan with these operands fixed. Once all its weights are, they are packed.

        Pass None for an optional weight that is to stay out.
        """
        given = self._with_bound(constants)
        if self._weights & given.keys() and self._weights <= given.keys() | constants.keys():
            return self._pack(given)
        if given:
            self._arguments(given)
        bound = copy.copy(self)
        bound._bound = given
        return bound

    def _pack(self, given: dict[str, Array]) -> Plan:
        args, memory = self._arguments(given)
        size = library().visops_plan_packed_size(self._handle)
        owner, address = memory.allocate_bytes(size)
        bound = copy.copy(self)
        bound._packed = (_native.Packed(), owner)
        library().visops_pack(self._handle, args, address, size, bound._packed[0])
        bound._bound = {name: array for name, array in given.items() if name not in self._weights}
        return bound

    def bind_checkpoint(self, checkpoint: Mapping[str, Array], prefix: str = "") -> Plan:
        """`bind` with the weights of the module named `prefix`, from a state dictionary."""
        names = [name for name in checkpoint if name.startswith(prefix)]
        views = (_native.Tensor * len(names))()
        refusals = {}  # these matter only for a tensor that the plan takes
        for index, name in enumerate(names):
            try:
                views[index] = view(name, checkpoint[name], self.device)
            except Error as refusal:
                refusals[f"'{name}':"] = refusal
        encoded = (ctypes.c_char_p * len(names))(*(_encode("a name", name) for name in names))
        table = _native.Checkpoint(names=encoded, tensors=views, count=len(names))
        found = (ctypes.POINTER(_native.Tensor) * len(self._slots))()
        try:
            library().visops_bind(self._handle, table, _encode("prefix", prefix), found, len(found))
        except Error as error:
            raise next(
                (r for s, r in refusals.items() if str(error).startswith(s)), error
            ) from None
        name_at = {
            ctypes.addressof(tensor): name for tensor, name in zip(views, names, strict=True)
        }
        weights = {
            operand.name: checkpoint[name_at[ctypes.addressof(tensor.contents)]]
            for operand, tensor in zip(self._slots, found, strict=True)
            if tensor
        }
        return self._pack(self._bound | weights) if weights else self


@functools.lru_cache(maxsize=16)
def _shared_context(device: str | None, db: tuple[str, ...] | None, _stamp: object) -> Context:
    return Context(device, db)


def select(
    problem: str, device: object = None, db: Path | Sequence[Path] | None = None, **preference: Any
) -> Plan:
    """Context.select on a context that is kept until its files or its settings change."""
    paths = None if db is None else tuple(os.fspath(path) for path in _paths(db))
    names = ("DB", "ISA", "THREADS", "RECORD")
    settings = tuple(os.environ.get(f"VISOPS_{name}", "") for name in names)
    files = settings[0].split(":") if paths is None else paths
    stamp = settings, tuple(os.path.exists(f) and os.stat(f).st_ctime_ns for f in files)
    context = _shared_context(None if device is None else str(device), paths, stamp)
    return context.select(problem, **preference)
