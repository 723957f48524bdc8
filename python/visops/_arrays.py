"""Viewing and allocating NumPy arrays and PyTorch tensors. This never imports PyTorch."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from visops._native import DTYPES, MAX_RANK, Error, Tensor

Array = Any  # a numpy.ndarray or a torch.Tensor


def is_torch(array: Array) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def view(name: str, array: Array, device: str) -> Tensor:
    if is_torch(array):
        if array.layout != sys.modules["torch"].strided:
            raise Error(f"{name} has layout {array.layout}, which visops does not take")
        place, data, strides = str(array.device), array.data_ptr(), array.stride()
    elif isinstance(array, np.ndarray):
        itemsize = array.itemsize or 1
        if any(stride % itemsize for stride in array.strides):
            raise Error(f"{name} has strides that are not whole elements")
        place, data = "cpu", array.ctypes.data
        strides = tuple(stride // itemsize for stride in array.strides)
    else:
        raise Error(f"{name} is a {type(array).__name__}, not a NumPy array or a PyTorch tensor")

    dtype = str(array.dtype).removeprefix("torch.")
    if place != device:
        raise Error(f"{name} is on {place}, but the plan is for {device}")
    if dtype not in DTYPES:
        raise Error(f"{name} has dtype {dtype}, which visops does not take")
    if array.ndim > MAX_RANK:
        raise Error(f"{name} has rank {array.ndim}, above the limit of {MAX_RANK}")
    return Tensor(
        data=data,
        dtype=DTYPES.index(dtype),
        rank=array.ndim,
        shape=tuple(array.shape),
        strides=strides,
    )


@dataclass(frozen=True)
class Memory:
    """Where a call's results go: the plan's device, in the library that the inputs came from."""

    device: str
    in_torch: bool
    align: int  # bytes; on the CPU, NumPy gives only 16 and PyTorch 64

    @property
    def stream(self) -> int | None:
        if self.device == "cpu":
            return None
        return int(sys.modules["torch"].cuda.current_stream(self.device).cuda_stream)

    def allocate(self, tensor: Tensor) -> Array:
        """Makes an array as `tensor` describes it, and points `tensor` at it."""
        shape, strides = tensor.shape[: tensor.rank], tensor.strides[: tensor.rank]
        if self.in_torch:
            torch = sys.modules["torch"]
            dtype = getattr(torch, DTYPES[tensor.dtype])
            array = torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
            if array.data_ptr() % self.align:
                flat = array.new_empty(math.prod(shape) + self.align)
                skipped = -flat.data_ptr() % self.align // flat.element_size()
                array = flat.as_strided(shape, strides, skipped)
            tensor.data = array.data_ptr()
        else:
            try:
                flat = np.empty(math.prod(shape) + self.align, DTYPES[tensor.dtype])
            except TypeError:
                raise Error(f"NumPy has no {DTYPES[tensor.dtype]}: pass PyTorch tensors") from None
            steps = [stride * flat.itemsize for stride in strides]
            array = np.ndarray(shape, flat.dtype, flat, -flat.ctypes.data % self.align, steps)
            tensor.data = array.ctypes.data
        return array

    def allocate_bytes(self, size: int) -> tuple[Array, int]:
        """The array that owns the bytes, and their address."""
        tensor = Tensor(dtype=DTYPES.index("uint8"), rank=1, shape=(size,), strides=(1,))
        return self.allocate(tensor), tensor.data
