"""Reading arrays of any library. This imports none but NumPy.

Those of NumPy, PyTorch and CuPy are read by their attributes, and any other through DLPack.
"""

import ctypes
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from visops._dlpack import Buffer, borrow, device_of
from visops._native import DTYPES, MAX_RANK, Error, Tensor, axis_order, dense_tensor

Array = Any

_word_at = ctypes.c_size_t.from_address
_OBJECT_HEADER = object.__basicsize__


def is_torch(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_cupy(array: Array) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_foreign(array: Array) -> bool:
    """Whether only DLPack tells of it."""
    return not (isinstance(array, np.ndarray) or is_torch(array) or is_cupy(array))


def numpy_address(array: Array) -> int:
    """NumPy's ABI fixes it as the first member. `array.ctypes.data` takes eight times as long."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def _buffer_address(buffer: Buffer) -> int:
    return int(buffer.tensor.data or 0)


def address_reader(array: Array) -> Callable[[Array], int]:
    """For arrays of this one's kind, which is a Buffer or not foreign."""
    if isinstance(array, np.ndarray):
        return numpy_address
    if isinstance(array, Buffer):
        return _buffer_address
    return type(array).data_ptr if is_torch(array) else operator.attrgetter("data.ptr")


def address(array: Array) -> int:
    return address_reader(array)(array)


def check_kind(name: str, array: Array) -> None:
    if is_torch(array):
        if array.is_nested:
            raise Error(f"{name} is a nested tensor, which visops does not take")
        if array.layout != sys.modules["torch"].strided:
            raise Error(f"{name} has layout {array.layout}, which visops does not take")
    elif not hasattr(array, "__dlpack__"):
        raise Error(f"{name} is a {type(array).__name__}, not an array with __dlpack__")


def place(name: str, array: Array) -> str:
    if isinstance(array, np.ndarray):
        return "cpu"
    if is_torch(array):
        return str(array.device)
    return f"cuda:{array.data.device_id}" if is_cupy(array) else device_of(name, array)


def check_place(name: str, array: Array, device: str) -> None:
    if (found := place(name, array)) != device:
        raise Error(f"{name} is on {found}, but the plan is for {device}")


def check_writable(name: str, array: Array) -> None:
    if isinstance(array, np.ndarray):
        if not array.flags.writeable:
            raise Error(f"{name} is read-only")
    elif is_foreign(array) and not borrowed(name, array).is_writable:
        raise Error(f"{name} is read-only, or its library does not say otherwise by DLPack 1.0")


def borrowed(name: str, array: Array, stream: int = 0) -> Buffer:
    return array if isinstance(array, Buffer) else borrow(name, array, stream)


# By the libraries' dtype objects, as NumPy is slow to print one.
_dtype_codes: dict[object, int] = {}


def dtype_code(name: str, array: Array) -> int:
    if (code := _dtype_codes.get(array.dtype)) is None:
        dtype = str(array.dtype).removeprefix("torch.")
        if dtype not in DTYPES:
            raise Error(f"{name} has dtype {dtype}, which visops does not take")
        code = _dtype_codes[array.dtype] = DTYPES.index(dtype)
    return code


def _attributes(name: str, array: Array, strides: tuple[int, ...]) -> Tensor:
    dtype = dtype_code(name, array)
    if len(strides) > MAX_RANK:
        raise Error(f"{name} has rank {len(strides)}, above the limit of {MAX_RANK}")
    return Tensor(dtype=dtype, rank=len(strides), shape=tuple(array.shape), strides=strides)


def _element_strides(name: str, array: Array) -> tuple[int, ...]:
    itemsize = array.itemsize or 1
    if any(stride % itemsize for stride in array.strides):
        raise Error(f"{name} has strides that are not whole elements")
    return tuple(stride // itemsize for stride in array.strides)


def describe(name: str, array: Array) -> Tensor:
    """All but where the data is."""
    check_kind(name, array)
    if is_torch(array):
        return _attributes(name, array, array.stride())
    return located(name, array).at(0)


def located(name: str, array: Array) -> Tensor:
    """After `check_kind`. The address of a foreign array that is no Buffer tells only alignment."""
    if is_torch(array):
        tensor = _attributes(name, array, array.stride())
        tensor.data = array.data_ptr()
    elif is_foreign(array):
        tensor = Tensor.from_buffer_copy(borrowed(name, array).tensor)
    else:
        tensor = _attributes(name, array, _element_strides(name, array))
        tensor.data = address(array)
    return tensor


def dense_like(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """The same shape and dtype without data, and dense in the order of `strides`."""
    return dense_tensor(tensor.dtype, tensor.shape[: tensor.rank], axis_order(strides, tensor.rank))
