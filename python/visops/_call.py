"""Calls that go straight to the library, and the cache that makes a repeated one quick."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from visops import _native
from visops._arrays import Array, address, check_writable, is_torch, numpy_address
from visops._dlpack import Buffer
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed, Staged
from visops._native import raise_failure

PACKED = "(packed)"
CAPACITY = 256  # of the calls that one plan or function keeps


class _Frame(NamedTuple):
    """A call's structs, which one thread uses at a time."""

    args: _native.Args
    reference: object  # to `args`
    views: list[_native.Tensor | _native.Packed]  # one for each array of a run


class Call:
    """A kernel's run on operands of fixed shapes, strides and dtypes. It holds none of them.

    `names` says which operand each array of a run is, or PACKED. Of two with one name, the later
    counts.
    """

    def __init__(
        self, kernel: Kernel, names: Sequence[str], staged: Staged, packed: Packed | None
    ) -> None:
        memory, tensors = staged.memory, dict(staged.tensors)
        args = kernel.arguments(tensors)
        self._kernel, self._names = kernel, list(names)
        self._packed = None
        if packed:
            self._packed = _native.Packed(absent=packed.absent, layout=packed.layout.encode())
        self._allocators = []
        self.written = []  # the given outputs that autograd must learn have changed
        for name in kernel.outputs:
            if name not in tensors:
                tensors[name] = kernel.add_output(args, name)
                self._allocators.append(memory.allocator(tensors[name]))
                self._names.append(name)
            elif is_torch(staged.arrays[name]):
                self.written += [i for i, each in enumerate(names) if each == name]
        if kernel.workspace_size:
            self._allocators.append(memory.allocator(kernel.workspace))
        self._stream = None if kernel.device == "cpu" else memory.stream
        positions = {name: position for position, name in enumerate(self._names)}
        self._results = operator.itemgetter(*[positions[name] for name in kernel.outputs])
        self._run, self._plan = _native.unchecked_run(), kernel.pointer
        self._tensors = tensors
        self._idle = [self._frame(args, tensors)]

    def _frame(self, args: _native.Args, tensors: dict[str, _native.Tensor]) -> _Frame:
        views: dict[str, _native.Tensor | _native.Packed] = dict(tensors)
        args.workspace_size = self._kernel.workspace_size
        if self._packed:
            views[PACKED] = packed = _native.Packed.from_buffer_copy(self._packed)
            args.packed = ctypes.pointer(packed)
        return _Frame(args, ctypes.byref(args), [views[name] for name in self._names])

    def _another_frame(self) -> _Frame:
        tensors = {name: tensor.at(0) for name, tensor in self._tensors.items()}
        return self._frame(self._kernel.arguments(tensors), tensors)

    def run(self, arrays: list[Array], addresses: list[int]) -> Array:
        """Gives the output, or a tuple of several. It appends what it allocates to both lists.

        The workspace may go once the call is queued, where memory is reused in stream order.
        """
        for allocate in self._allocators:
            array, start = allocate()
            arrays.append(array)
            addresses.append(start)
        try:
            frame = self._idle.pop()
        except IndexError:  # other threads are in their runs
            frame = self._another_frame()
        args, reference, views = frame
        for position, view in enumerate(views):
            view.data = addresses[position]
        if len(addresses) > len(views):
            args.workspace = addresses[-1]
        if self._stream:
            args.stream = self._stream()
        status = self._run(self._plan, reference)
        self._idle.append(frame)
        if status:
            raise_failure(status)
        return self._results(arrays)


# A reader gives an array's address, and all else that decides how a call treats the array.
Reader = Callable[[Array], tuple[int, Hashable]]


def _read_numpy(array: Array) -> tuple[int, Hashable]:
    return numpy_address(array), (array.shape, array.strides, array.dtype, array.flags.writeable)


def _read_cupy(array: Array) -> tuple[int, Hashable]:
    data = array.data
    return data.ptr, (array.shape, array.strides, array.dtype, data.device_id)


def _read_torch(tensor: Array) -> tuple[int, Hashable]:
    return tensor.data_ptr(), (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.device,
        tensor.requires_grad,
        tensor.is_neg(),
    )


def _read_buffer(buffer: Buffer) -> tuple[int, Hashable]:
    """For packed weights. No call that has one as an operand is kept."""
    return address(buffer), None


def _read_foreign(_array: Array) -> tuple[int, Hashable]:
    raise TypeError("it is borrowed anew for each call")


@functools.lru_cache(maxsize=256)
def _reader_of(kind: type) -> Reader | None:
    """None for what is no array."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if issubclass(kind, np.ndarray):
        return _read_numpy
    if kind is Buffer:
        return _read_buffer
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return _read_torch
    if kind is getattr(cupy, "ndarray", None):
        return _read_cupy
    return _read_foreign if hasattr(kind, "__dlpack__") else None


class Watch:
    """PyTorch's part in this thread's calls. `_torch` sets both once that is imported."""

    # None if PyTorch may intercept a call, else whether it records gradients.
    mode: ClassVar[Callable[[], bool | None]] = lambda: False
    note_change: ClassVar[Callable[[Array], None]] = lambda _tensor: None


Calls = dict[Hashable, Call]
graph_calls: Calls = {}  # those of PyTorch's operator


def repeat(calls: Calls, key: Hashable, values: tuple[Any, ...]) -> Any:
    """The result of the call that is kept for this key and values like these, or a Miss."""
    parts: list[Any] = [key]
    arrays, addresses = [], []
    try:
        for value in values:
            kind: Any = type(value)
            if read := _reader_of(kind):
                start, form = read(value)
                parts += form, start & 15  # which may lower the key `align`
                arrays.append(value)
                addresses.append(start)
            else:
                parts += kind, tuple(value) if kind is list else value
        signature = tuple(parts)
        call = calls.get(signature)
    except (RuntimeError, TypeError):  # such as a sparse tensor, which the full checks then name
        return Miss(calls, None, 0)
    if call is None:
        return Miss(calls, signature, len(arrays))
    result = call.run(arrays, addresses)
    for position in call.written:
        Watch.note_change(arrays[position])
    return result


class Miss(NamedTuple):
    """Where to keep a call that was not found."""

    calls: Calls
    signature: Hashable
    array_count: int  # 0 if it cannot be kept


@untraced
def run(
    kernel: Kernel,
    given: Operands,
    packed: Packed | None,
    miss: Miss | None = None,
    names: Sequence[str] = (),
) -> list[Array]:
    """Gives the outputs. Those that are not given are allocated like the inputs.

    After a miss, `names` are those of the operands that `repeat` saw, in their order. The packed
    weights came after them.
    """
    staged, names = kernel.stage(given), names or list(given)
    for name in kernel.outputs:
        if name in given:
            check_writable(name, staged.arrays[name])
    arrays = [staged.arrays[name] for name in names]
    addresses = [staged.tensors[name].data or 0 for name in names]
    if packed:
        names = [*names, PACKED]
        arrays.append(packed.data)
        addresses.append(address(packed.data))
    call = Call(kernel, names, staged, packed)
    results = call.run(arrays, addresses)
    staged.finish()
    for position in call.written:
        Watch.note_change(arrays[position])
    if miss and miss.array_count == len(names) and not staged.has_borrowed:
        if len(miss.calls) >= CAPACITY:
            miss.calls.clear()  # in one step, which needs no lock that a fork could leave held
        miss.calls[miss.signature] = call
    return [
        given[name] if name in given else staged.memory.hand_over(result)
        for name, result in zip(
            kernel.outputs, results if len(kernel.outputs) > 1 else [results], strict=True
        )
    ]
