"""Calls that go straight to the library."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from visops import _native
from visops._arrays import Array, address, check_writable, is_torch
from visops._imports import untraced
from visops._kernel import Kernel, Operands, Packed, Staged
from visops._memory import Allocator

PACKED = "(packed)"
_WORKSPACE = "(workspace)"

Check = Callable[..., bool]
# A visops_args, a reference to it, and then a struct for each array, whose `data` is its address.
Frame = tuple[Any, ...]


class PyTorch:
    """Its part in the calls that bypass it. `_torch` sets these once it is imported."""

    # None if it may intercept a call, else whether it records gradients.
    mode: ClassVar[Callable[[], bool | None]] = lambda: False
    # Makes a test for tensors that it treats as it does these, no two of which are the same.
    check_like: ClassVar[Callable[..., Check]]
    note_change: ClassVar[Callable[[Array], None]] = lambda _tensor: None


class _Address(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p),)


class Call:
    """The structs of a kernel's runs on arrays of fixed shapes, strides and dtypes."""

    def __init__(self, kernel: Kernel, staged: Staged, packed: Packed | None) -> None:
        memory, tensors = staged.memory, dict(staged.tensors)
        args = kernel.arguments(tensors)
        self.kernel, self._tensors = kernel, tensors
        self._layout = packed and (packed.layout.encode(), packed.absent)
        self.given = [*tensors, PACKED] if packed else [*tensors]
        # The workspace may go once a run is queued, where memory is reused in stream order.
        self.allocators: dict[str, Allocator] = {}
        for name in kernel.outputs:
            if name not in tensors:
                tensors[name] = kernel.add_output(args, name)
                self.allocators[name] = memory.allocator(tensors[name])
        if kernel.workspace_size:
            self.allocators[_WORKSPACE] = memory.allocator(kernel.workspace)
        # Autograd must learn that these have changed.
        self.written = [name for name in kernel.outputs if is_torch(staged.arrays.get(name))]
        self.stream = None if kernel.device == "cpu" else memory.stream_reader()
        self.idle = [self._frame(args, tensors)]  # a thread takes one for as long as it runs

    def _frame(self, args: _native.Args, tensors: Mapping[str, _native.Tensor]) -> Frame:
        structs: dict[str, Any] = dict(tensors)
        if self.kernel.workspace_size:
            args.workspace_size = self.kernel.workspace_size
            structs[_WORKSPACE] = _Address.from_buffer(args, _native.Args.workspace.offset)
        if self._layout:
            structs[PACKED] = _native.Packed(layout=self._layout[0], absent=self._layout[1])
            args.packed = ctypes.pointer(structs[PACKED])
        in_order = [structs[name] for name in (*self.given, *self.allocators)]
        return args, ctypes.byref(args), *in_order

    def another_frame(self) -> Frame:
        tensors = {name: tensor.at(0) for name, tensor in self._tensors.items()}
        return self._frame(self.kernel.arguments(tensors), tensors)


def run_first(
    kernel: Kernel, given: Operands, packed: Packed | None
) -> tuple[list[Array], Call | None]:
    """The outputs, and the call if it can be repeated."""
    staged = kernel.stage(given)
    for name in kernel.outputs:
        if name in given:
            check_writable(name, staged.arrays[name])
    call, made = Call(kernel, staged, packed), {}
    args, reference, *structs = call.idle[0]
    if packed:
        structs[len(given)].data = address(packed.data)
    for index, (name, allocate) in enumerate(call.allocators.items(), len(call.given)):
        made[name], structs[index].data = allocate()
    if call.stream:
        args.stream = call.stream()
    if status := _native.unchecked_run()(kernel.pointer, reference):
        _native.raise_failure(status)
    staged.finish()
    for name in call.written:
        PyTorch.note_change(given[name])
    outputs = [
        given[name] if name in given else staged.memory.hand_over(made[name])
        for name in kernel.outputs
    ]
    return outputs, None if staged.has_borrowed else call


@untraced
def run(kernel: Kernel, given: Operands, packed: Packed | None) -> list[Array]:
    """Gives the outputs. Those that are not given are allocated like the inputs."""
    return run_first(kernel, given, packed)[0]
