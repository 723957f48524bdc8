"""A plan of the C library, over its generic entry: what it takes, running it and packing for it."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from visops import _cuda, _native
from visops._arrays import (
    Array,
    address,
    borrowed,
    check_kind,
    check_place,
    describe,
    is_torch,
    located,
    place,
)
from visops._imports import has_torch, untraced
from visops._memory import ForeignMemory, Memory, TorchMemory, conformed, memory_for
from visops._native import BYTES, PACKED_ALIGNMENT, Error, Handle, dense_tensor, encode, library

Operands = dict[str, Array]


@dataclass(frozen=True)
class Guarantee:
    math: str
    accumulator: str
    deterministic: bool
    bit_stable_on_same_hardware: bool
    error_bound: float


@dataclass(frozen=True)
class Operand:
    """An operand at the plan's largest sizes. Strides are in elements."""

    name: str
    role: str  # "input", "weight" or "output"
    dtype: str  # as NumPy and PyTorch spell it
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    optional: bool = False


@dataclass(frozen=True)
class KernelInfo:
    """The kernel that one call takes."""

    source: str
    problem: str  # the line of the sizes that it was prepared for
    sku: str


def no_gradient(problem: str, where: str = "") -> Error:
    return Error(
        f"'{problem}' has no gradient{where and ' '}{where}: detach its operands, or call it in a "
        "torch.autograd.Function that supplies one",
        "unsupported",
    )


class Packed:
    """Weights as a kernel wants them. They never change, so copies of a plan share them."""

    def __init__(self, data: Array, layout: str, absent: int) -> None:
        self.data, self.layout, self.absent = data, layout, absent

    def __deepcopy__(self, _memo: object) -> Packed:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        data, device = self.data, place("packed", self.data)
        if is_torch(data):
            data = data.cpu().numpy()
        elif device != "cpu":
            data = _cuda.download(device, address(data), data.shape[0])
        return _load_packed, (data, device, self.layout, self.absent, is_torch(self.data))


def _allocate_packed(memory: Memory, size: int) -> Array:
    """It is cleared, as the gaps would take stray memory into a saved file."""
    data = memory.zeros(dense_tensor(BYTES, [size]))
    if is_torch(data):
        # As torch.compile's mark_static_address: a CUDA graph then reads it in place.
        data._dynamo_static_input_type = "unguarded"
    return data


def _default_memory(device: str) -> Memory:
    return (TorchMemory if has_torch() else ForeignMemory)(device, PACKED_ALIGNMENT)


def _load_packed(
    saved: Array, device: str, layout: str, absent: int, was_in_torch: bool = True
) -> Packed:
    if was_in_torch and device != "cpu":
        importlib.import_module("torch")
    data = _allocate_packed(_default_memory(device), saved.size)
    if is_torch(data):
        data.copy_(sys.modules["torch"].from_numpy(np.require(saved, requirements="W")))
    elif device == "cpu":
        data[:] = saved
    else:
        _cuda.upload(device, address(data), saved)
    return Packed(data, layout, absent)


class Staged(NamedTuple):
    """Operands that are ready for work on the stream of `memory`."""

    memory: Memory
    arrays: Operands  # with a Buffer for each that does not follow that stream
    tensors: dict[str, _native.Tensor]
    has_borrowed: bool

    def finish(self) -> None:
        """DLPack cannot make a lender wait for our stream, to reuse the memory or to read it."""
        if self.has_borrowed and self.memory.device != "cpu":
            _cuda.synchronize(self.memory.device, self.memory.stream())


class Kernel:
    """It never changes. `recipe` is a text from which any process can select it again."""

    recipe: str

    def __init__(self, handle: Handle, device: str) -> None:
        self._handle = handle
        self.pointer = handle._as_parameter_
        self.device = device
        choice = library().visops_plan_choice(handle).contents
        self.problem: str = choice.problem.decode()
        align = re.search(r" align=(\d+)", self.problem)
        self.align = int(align[1]) if align else 16
        self.source: str = choice.source_name.decode()
        self.reason: str = os.fsdecode(choice.reason)
        self.sku: str = library().visops_plan_sku(handle).contents.text.decode()
        self.pin: str = library().visops_plan_pin(handle).decode()
        self.workspace_size: int = library().visops_plan_workspace_size(handle)
        self.workspace = dense_tensor(BYTES, [self.workspace_size])
        self.packed_size: int = library().visops_plan_packed_size(handle)
        promise = library().visops_plan_precision_guarantee(handle).contents
        self.guarantee = Guarantee(
            _native.MATHS[promise.math],
            library().visops_dtype_name(promise.accumulator).decode(),
            bool(promise.deterministic),
            bool(promise.bit_stable_on_same_hardware),
            promise.error_bound,
        )
        self.slots: dict[str, Operand] = {}  # with those that the problem switches off
        while found := library().visops_plan_operand(handle, len(self.slots)):
            name, tensor = found.contents.name.decode(), found.contents.tensor.contents
            self.slots[name] = Operand(
                name,
                _native.ROLES[found.contents.role],
                _native.DTYPES[tensor.dtype],
                tuple(tensor.shape[: tensor.rank]),
                tuple(tensor.strides[: tensor.rank]),
                bool(found.contents.optional),
            )
        self.operands = [operand for operand in self.slots.values() if operand.role != "unused"]
        self.names = tuple(self.slots)
        self.weights = tuple(each.name for each in self.operands if each.role == "weight")
        self.outputs = tuple(each.name for each in self.operands if each.role == "output")

    def conformed(self, name: str, array: Array) -> Array:
        """The array, or a copy with the layout and the alignment that this operand needs."""
        return conformed(name, array, self.slots[name].strides, self.align)

    def arguments(self, tensors: Mapping[str, _native.Tensor]) -> _native.Args:
        pointers = _native.pointers(self.names, tensors)
        return _native.Args(tensors=pointers, tensor_count=len(self.names))

    def stage(self, given: Operands, align: int = 1) -> Staged:
        in_order = [given[name] for name in self.names if name in given]
        memory = memory_for(in_order, self.device, max(self.align, align))
        arrays, tensors, has_borrowed = dict(given), {}, False
        for name, array in given.items():
            check_kind(name, array)
            check_place(name, array, self.device)
            if not memory.follows_stream(array):
                arrays[name], has_borrowed = borrowed(name, array, memory.stream()), True
            tensors[name] = located(name, arrays[name])
        return Staged(memory, arrays, tensors, has_borrowed)

    def add_output(self, args: _native.Args, name: str) -> _native.Tensor:
        """Describes an output for the inputs in `args`, and puts it there."""
        index, output = self.names.index(name), _native.Tensor()
        library().visops_describe_output(self._handle, args, index, output)
        args.tensors[index] = ctypes.pointer(output)
        return output

    @untraced
    def describe(self, given: Operands) -> KernelInfo:
        args = self.arguments({name: describe(name, array) for name, array in given.items()})
        info = _native.KernelInfo()
        library().visops_describe_kernel(self._handle, args, info)
        return KernelInfo(_native.SOURCES[info.source], info.problem.decode(), info.sku.decode())

    @untraced
    def pack(self, given: Operands) -> Packed:
        staged = self.stage(given, PACKED_ALIGNMENT)
        args, packed = self.arguments(staged.tensors), _native.Packed()
        args.stream = staged.memory.stream()
        data = _allocate_packed(staged.memory, self.packed_size)
        library().visops_pack(self._handle, args, address(data), self.packed_size, packed)
        staged.finish()
        return Packed(data, packed.layout.decode(), packed.absent)

    def packed_layout(self) -> str:
        """The library names it only when it packs."""
        memory, zeros = _default_memory(self.device), {}
        for name in self.weights:
            slot = self.slots[name]
            zeros[name] = memory.zeros(dense_tensor(_native.DTYPES.index(slot.dtype), slot.shape))
        return self.pack(zeros).layout

    @untraced
    def find_weights(self, checkpoint: Mapping[str, Array], prefix: str) -> Operands:
        """The operands of the module named `prefix`."""
        names = [name for name in checkpoint if name.startswith(prefix)]
        views = (_native.Tensor * len(names))()
        refusals = {}  # these matter only for a tensor that the plan takes
        for index, name in enumerate(names):
            try:
                views[index] = describe(name, checkpoint[name])
                if not getattr(checkpoint[name], "is_meta", False):
                    check_place(name, checkpoint[name], self.device)
                # Nothing reads it, and `bind` takes any address.
                views[index].data = PACKED_ALIGNMENT
            except Error as refusal:
                views[index] = _native.Tensor()
                refusals[f"'{name}':"] = refusal
        encoded = (ctypes.c_char_p * len(names))(*(encode("a name", name) for name in names))
        table = _native.Checkpoint(names=encoded, tensors=views, count=len(names))
        found = (ctypes.POINTER(_native.Tensor) * len(self.names))()
        try:
            library().visops_bind(self._handle, table, encode("prefix", prefix), found, len(found))
        except Error as error:
            raise next(
                (r for s, r in refusals.items() if str(error).startswith(s)), error
            ) from None
        name_at = {
            ctypes.addressof(tensor): name for tensor, name in zip(views, names, strict=True)
        }
        return {
            operand: checkpoint[name_at[ctypes.addressof(tensor.contents)]]
            for operand, tensor in zip(self.names, found, strict=True)
            if tensor
        }
