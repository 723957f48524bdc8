"""DLPack: borrowing the memory of any library's array, and lending ours to any library."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from visops._native import DTYPES, ITEM_SIZES, MAX_RANK, Error, Tensor, dense_tensor

_VERSION = (1, 0)
_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODE_OF = {name: code for code, name in _TYPE_CODES.items()}
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY_STREAM = 1  # DLPack's name for CUDA's stream 0


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_DLTensor, bool]:
    """With whether it may be written, which only version 1 can tell."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, name)), False
    if name != b"dltensor_versioned":
        raise BufferError(f"its capsule is named {name!r}")
    managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it has DLPack version {managed.major}")
    return managed.dl_tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)


class _Carrier(np.ndarray[Any, Any]):
    buffer: "Buffer"


class Buffer:
    """Memory that `owner` keeps alive. Any library's `from_dlpack` takes it without a copy."""

    def __init__(self, tensor: Tensor, device: str, owner: object, is_writable: bool) -> None:
        self.tensor, self.device, self.owner, self.is_writable = tensor, device, owner, is_writable
        self.shape = tuple(tensor.shape[: tensor.rank])
        self.dtype = DTYPES[tensor.dtype]

    def __repr__(self) -> str:
        return f"<DLPack array of {self.dtype} {list(self.shape)} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self.device == "cpu" else (_CUDA, int(self.device.partition(":")[2]))

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No stream need wait, as the work on a result is done before the caller gets it."""
        place = self.__dlpack_device__()
        if copy or dl_device not in (None, place):
            raise BufferError("visops lends its results where they lie, and copies none")
        # NumPy makes the capsule, as a deleter in Python could be called after Python has ended.
        carrier = _Carrier((1,), np.uint8)
        carrier.buffer = self
        try:
            capsule = carrier.__dlpack__(max_version=max_version)
        except TypeError:  # before NumPy 2.1
            capsule = carrier.__dlpack__()
        lent, tensor = _open(capsule)[0], self.tensor
        lent.data, lent.byte_offset = tensor.data, 0
        lent.device_type, lent.device_id = place
        lent.code = _CODE_OF[self.dtype.rstrip("0123456789")]
        lent.bits = 8 * ITEM_SIZES[tensor.dtype]
        lent.ndim, lent.shape, lent.strides = tensor.rank, tensor.shape, tensor.strides
        return capsule


def _refusal(name: str, array: Any, cause: object) -> Error:
    return Error(f"{name} is a {type(array).__name__} that DLPack cannot lend: {cause}")


def device_of(name: str, array: Any) -> str:
    try:
        kind, ordinal = array.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise _refusal(name, array, error) from error
    if kind in (_CPU, _CUDA_PINNED):
        return "cpu"
    return f"cuda:{ordinal}" if kind in (_CUDA, _CUDA_MANAGED) else f"DLPack device {int(kind)}"


def _export(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=_VERSION, copy=False)
    except TypeError:  # it knows only the protocol from before version 1
        return array.__dlpack__(stream=stream)


def borrow(name: str, array: Any, stream: int = 0) -> Buffer:
    """On CUDA, the array's library makes `stream` wait for the work that writes the array."""
    device = device_of(name, array)
    try:
        # The capsule stays unconsumed, and so gives the array back when it is dropped.
        capsule = _export(array, stream or _LEGACY_STREAM if device.startswith("cuda") else None)
        lent, is_writable = _open(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(name, array, error) from error
    dtype = f"{_TYPE_CODES.get(lent.code, f'DLPack code {lent.code} of ')}{lent.bits}"
    dtype += f"x{lent.lanes}" if lent.lanes != 1 else ""
    if dtype not in DTYPES:
        raise Error(f"{name} has dtype {dtype}, which visops does not take")
    if lent.ndim > MAX_RANK:
        raise Error(f"{name} has rank {lent.ndim}, above the limit of {MAX_RANK}")
    tensor = dense_tensor(DTYPES.index(dtype), lent.shape[: lent.ndim])
    if lent.strides:
        tensor.strides = tuple(lent.strides[: lent.ndim])
    tensor.data = (lent.data or 0) + lent.byte_offset
    # JAX's arrays are immutable, whatever a capsule says.
    is_jax = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
    return Buffer(tensor, device, capsule, is_writable and not is_jax)
