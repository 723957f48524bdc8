"""Where a call's results go and which stream it runs on, for each library of arrays."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from visops import _cuda
from visops._arrays import (
    Array,
    address,
    dense_like,
    describe,
    is_cupy,
    is_torch,
    numpy_address,
    place,
)
from visops._dlpack import Buffer, borrow
from visops._native import DTYPES, ITEM_SIZES, Error, Tensor, axis_order

# Each call of one makes an array, and gives it with its address.
Allocator = Callable[[], tuple[Array, int]]


class Memory:
    """A library's memory on one device."""

    def __init__(self, device: str, align: int) -> None:
        self.device = device
        self.align = align  # bytes; on the CPU, NumPy gives only 16 and PyTorch 64
        self.ordinal = int(device.partition(":")[2] or -1)

    def stream_reader(self) -> Callable[[], int]:
        """It gives the library's current stream."""
        return lambda: 0

    def stream(self) -> int:
        return self.stream_reader()()

    def follows_stream(self, array: Array) -> bool:
        """Whether the array's library works on it, and reuses it, in the order of `stream`."""
        return isinstance(array, np.ndarray)

    def allocator(self, tensor: Tensor) -> Allocator:
        """For arrays as `tensor` describes them, which is dense in some order."""
        raise NotImplementedError

    def allocate(self, tensor: Tensor) -> Array:
        return self.allocator(tensor)()[0]

    def zeros(self, tensor: Tensor) -> Array:
        array = self.allocate(tensor)
        array[...] = 0
        return array

    def hand_over(self, array: Array) -> Array:
        """An allocated array as the caller gets it, once its work is queued or done."""
        return array


def _numpy_dtype(tensor: Tensor) -> np.dtype[Any]:
    try:
        return np.dtype(DTYPES[tensor.dtype])
    except TypeError:
        raise Error(
            f"NumPy has no {DTYPES[tensor.dtype]}: import ml_dtypes, or pass PyTorch tensors"
        ) from None


class NumpyMemory(Memory):
    def allocator(self, tensor: Tensor) -> Allocator:
        dtype, align, shape = _numpy_dtype(tensor), self.align, tuple(tensor.shape[: tensor.rank])
        steps = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.rank])

        def allocate() -> tuple[Array, int]:
            array: Array = np.ndarray(shape, dtype, None, 0, steps)
            start = numpy_address(array)
            if start % align:
                room = np.empty(array.nbytes + align, np.uint8)
                array = np.ndarray(shape, dtype, room, -numpy_address(room) % align, steps)
                start = numpy_address(array)
            return array, start

        return allocate


class TorchMemory(Memory):
    def __init__(self, device: str, align: int) -> None:
        super().__init__(device, align)
        self._torch = sys.modules["torch"]

    def stream_reader(self) -> Callable[[], int]:
        if self.ordinal < 0:
            return super().stream_reader()
        return functools.partial(self._torch._C._cuda_getCurrentRawStream, self.ordinal)

    def follows_stream(self, array: Array) -> bool:
        return is_torch(array) or isinstance(array, np.ndarray)

    def _quick_empty(self) -> Any:
        """What Inductor's code allocates with, on the current device. It skips the dispatcher."""
        functions = getattr(getattr(self._torch._C, "_dynamo", None), "guards", None)
        return getattr(functions, f"_empty_strided_{self.device.partition(':')[0]}", None)

    def allocator(self, tensor: Tensor) -> Allocator:
        torch, device, ordinal, align = self._torch, self.device, self.ordinal, self.align
        shape, strides = tuple(tensor.shape[: tensor.rank]), tuple(tensor.strides[: tensor.rank])
        dtype, quick_empty = getattr(torch, DTYPES[tensor.dtype]), self._quick_empty()
        current_device = torch._C._cuda_getDevice if ordinal >= 0 else None
        if current_device:
            torch.cuda.init()

        def allocate() -> tuple[Array, int]:
            if quick_empty and (not current_device or current_device() == ordinal):
                array = quick_empty(shape, strides, dtype)
            else:
                array = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            start = array.data_ptr()
            if start % align:
                # The storage is cut, since autograd and compilers take a result for no view.
                room = torch.UntypedStorage(array.nbytes + align, device=device)
                gap = -room.data_ptr() % align
                start = array.set_(room[gap : gap + array.nbytes], 0, shape, strides).data_ptr()
            return array, start

        return allocate


class CupyMemory(Memory):
    def __init__(self, device: str, align: int) -> None:
        super().__init__(device, align)
        self._cupy = sys.modules["cupy"]

    def stream_reader(self) -> Callable[[], int]:
        current_stream, ordinal = self._cupy.cuda.get_current_stream, self.ordinal
        return lambda: current_stream(ordinal).ptr

    def follows_stream(self, array: Array) -> bool:
        return is_cupy(array)

    def allocator(self, tensor: Tensor) -> Allocator:
        cupy, ordinal, dtype = self._cupy, self.ordinal, _numpy_dtype(tensor)
        order = axis_order(tensor.strides[: tensor.rank], tensor.rank)
        extents = tuple(tensor.shape[axis] for axis in order)
        axes = None if order == sorted(order) else [order.index(axis) for axis in sorted(order)]

        def allocate() -> tuple[Array, int]:
            if cupy.cuda.runtime.getDevice() != ordinal:
                with cupy.cuda.Device(ordinal):
                    return allocate_here()
            return allocate_here()

        def allocate_here() -> tuple[Array, int]:
            array = cupy.ndarray(extents, dtype)
            return array.transpose(axes) if axes else array, array.data.ptr

        return allocate

    def zeros(self, tensor: Tensor) -> Array:
        with self._cupy.cuda.Device(self.ordinal):
            return super().zeros(tensor)


class ForeignMemory(Memory):
    """For the library of `sample`, by the array API standard. Its arrays are Buffers."""

    def __init__(self, device: str, align: int, sample: Array = None) -> None:
        super().__init__(device, max(align, 64))  # JAX would copy what is less aligned
        self._sample = sample
        self._is_standard = hasattr(sample, "__array_namespace__")
        package = sys.modules.get(type(sample).__module__.partition(".")[0])
        self._namespace: Any = sample.__array_namespace__() if self._is_standard else package

    def _room(self, size: int) -> tuple[object, int]:
        if self.ordinal < 0:
            room = np.empty(size, np.uint8)
            return room, numpy_address(room)
        if not self._is_standard:
            allocation = _cuda.Allocation(self.device, size)
            return allocation, allocation.address
        # From the library's pool, which may have taken most of the device's memory.
        spare = self._namespace.empty(size, dtype=self._namespace.uint8, device=self._sample.device)
        buffer = borrow("a new array", spare)
        return buffer, address(buffer)

    def _allocate(self, tensor: Tensor) -> tuple[Array, int]:
        owner, start = self._room(_size(tensor) + self.align)
        start += -start % self.align
        return Buffer(tensor.at(start), self.device, owner, True), start

    def allocator(self, tensor: Tensor) -> Allocator:
        return functools.partial(self._allocate, tensor)

    def zeros(self, tensor: Tensor) -> Array:
        if self.ordinal < 0:
            return NumpyMemory(self.device, self.align).zeros(tensor)
        buffer, start = self._allocate(tensor)
        _cuda.clear(self.device, start, _size(tensor))
        return buffer

    def hand_over(self, array: Array) -> Array:
        from_dlpack = getattr(self._namespace, "from_dlpack", None)
        return from_dlpack(array) if from_dlpack else array


def _size(tensor: Tensor) -> int:
    return int(math.prod(tensor.shape[: tensor.rank]) * ITEM_SIZES[tensor.dtype])


def memory_for(arrays: Sequence[Array], device: str, align: int) -> Memory:
    """PyTorch's if any array is a tensor, else that of the first one's library."""
    if any(map(is_torch, arrays)):
        return TorchMemory(device, align)
    if isinstance(arrays[0], np.ndarray):
        return NumpyMemory(device, align)
    if is_cupy(arrays[0]):
        return CupyMemory(device, align)
    return ForeignMemory(device, align, arrays[0])


def conformed(name: str, array: Array, strides: Sequence[int], align: int) -> Array:
    """The array if it is aligned and dense in the order of `strides`, else a copy that is.

    It must not be foreign.
    """
    tensor = describe(name, array)
    dense = dense_like(tensor, strides)
    is_dense = all(
        tensor.strides[axis] == dense.strides[axis] or tensor.shape[axis] == 1
        for axis in range(tensor.rank)
    )
    if is_dense and not address(array) % max(align, array.itemsize):
        return array
    copy = memory_for([array], place(name, array), align).allocate(dense)
    if not is_torch(array):
        copy[...] = array
        return copy
    with sys.modules["torch"].enable_grad():  # the copy needs a gradient if the tensor does
        return copy.copy_(array)
