"""Calls that go straight to the library."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from visops import _native
from visops._arrays import Array, address_reader, check_writable, is_torch
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed, Staged
from visops._memory import Allocator
from visops._native import raise_failure

PACKED = "(packed)"
_WORKSPACE = "(workspace)"

Check = Callable[[Any], bool]


class PyTorch:
    """Its part in the calls that bypass it. `_torch` sets these once it is imported."""

    # None if it may intercept a call, else whether gradients are recorded.
    mode: ClassVar[Callable[[], bool | None]] = lambda: False
    # Makes a test for the tensors that it would treat as it now treats this one.
    check_like: ClassVar[Callable[[Array], Check]]
    note_change: ClassVar[Callable[[Array], None]] = lambda _tensor: None


class _Address(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p),)


class Call:
    """A kernel's run on arrays of fixed shapes, strides and dtypes. It holds none of them.

    A run gets a sequence of values. `positions` says where each operand is, and PACKED.
    """

    def __init__(
        self,
        kernel: Kernel,
        staged: Staged,
        packed: Packed | None,
        positions: Mapping[str, int],
        values: Sequence[Any],
    ) -> None:
        memory, tensors = staged.memory, dict(staged.tensors)
        args = kernel.arguments(tensors)
        self._kernel, self._tensors = kernel, tensors
        self._layout = packed and (packed.layout.encode(), packed.absent)
        self._readers = [(name, at, address_reader(values[at])) for name, at in positions.items()]
        self._allocators: list[tuple[str, Allocator]] = []
        self._written, results = [], []  # positions; autograd must learn that the first changed
        for name in kernel.outputs:
            if name in positions:
                results.append(positions[name])
                self._written += [positions[name]] * is_torch(values[positions[name]])
            else:
                results.append(len(values) + len(self._allocators))
                tensors[name] = kernel.add_output(args, name)
                self._allocators.append((name, memory.allocator(tensors[name])))
        if kernel.workspace_size:
            self._allocators.append((_WORKSPACE, memory.allocator(kernel.workspace)))
        self._results = operator.itemgetter(*results)
        self._stream = None if kernel.device == "cpu" else memory.stream_reader()
        self._run, self._plan = _native.unchecked_run(), kernel.pointer
        self._idle = [self._frame(args, tensors)]

    def _frame(self, args: _native.Args, tensors: Mapping[str, _native.Tensor]) -> tuple[Any, ...]:
        """The structs of a run, which one thread uses at a time, with what fills in each."""
        structs: dict[str, Any] = dict(tensors)
        if self._kernel.workspace_size:
            args.workspace_size = self._kernel.workspace_size
            structs[_WORKSPACE] = _Address.from_buffer(args, _native.Args.workspace.offset)
        if self._layout:
            structs[PACKED] = _native.Packed(layout=self._layout[0], absent=self._layout[1])
            args.packed = ctypes.pointer(structs[PACKED])
        given = [(structs[name], at, read) for name, at, read in self._readers]
        blanks = [(structs[name], allocate) for name, allocate in self._allocators]
        return args, ctypes.byref(args), given, blanks

    def run(self, values: Sequence[Any]) -> Array:
        """Gives the output, or a tuple of several.

        The workspace may go once the call is queued, where memory is reused in stream order.
        """
        try:
            frame = self._idle.pop()
        except IndexError:  # other threads are in their runs
            tensors = {name: tensor.at(0) for name, tensor in self._tensors.items()}
            frame = self._frame(self._kernel.arguments(tensors), tensors)
        args, reference, given, blanks = frame
        arrays = [*values]
        for struct, position, read_address in given:
            struct.data = read_address(arrays[position])
        for struct, allocate in blanks:
            array, struct.data = allocate()
            arrays.append(array)
        if self._stream:
            args.stream = self._stream()
        status = self._run(self._plan, reference)
        self._idle.append(frame)
        if status:
            raise_failure(status)
        for position in self._written:
            PyTorch.note_change(arrays[position])
        return self._results(arrays)


@untraced
def run(kernel: Kernel, given: Operands, packed: Packed | None) -> list[Array]:
    """Gives the outputs. Those that are not given are allocated like the inputs."""
    names, values = [*given, PACKED], [*given.values(), packed and packed.data]
    return run_first(kernel, given, packed, find_positions(given, names, values), values)[0]


def find_positions(given: Operands, names: Sequence[str], values: Sequence[Any]) -> dict[str, int]:
    """Of the operands and the packed weights. Of two values with one name, the first counts."""
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        if values[position] is not None and (name in given or name == PACKED):
            positions.setdefault(name, position)
    return positions


def run_first(
    kernel: Kernel,
    given: Operands,
    packed: Packed | None,
    positions: Mapping[str, int],
    values: Sequence[Any],
) -> tuple[list[Array], Call | None]:
    """The outputs, and the call if it can be repeated."""
    staged, arrays = kernel.stage(given), list(values)
    for name, array in staged.arrays.items():
        arrays[positions[name]] = array
        if name in kernel.outputs:
            check_writable(name, array)
    call = Call(kernel, staged, packed, positions, arrays)
    results = call.run(arrays)
    staged.finish()
    outputs = [
        given[name] if name in given else staged.memory.hand_over(result)
        for name, result in zip(
            kernel.outputs, results if len(kernel.outputs) > 1 else [results], strict=True
        )
    ]
    return outputs, None if staged.has_borrowed else call
