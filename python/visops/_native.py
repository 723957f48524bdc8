"""The C library's structs and functions, as include/visops declares them."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char, c_char_p, c_double, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar, NoReturn

# A wheel has the library, visops-tune and the databases here. A checkout has none of them.
PACKAGE = Path(__file__).resolve().parent
FROM_WHEEL = (PACKAGE / "libvisops.so").exists()

MAX_RANK = 8
PACKED_ALIGNMENT = 256  # of the data in a visops_packed
DEVICE_CUDA = 2
INVALID_ARGUMENT = 1
SOURCES = ("default", "tuned", "pinned", "borrowed")
ROLES = ("input", "weight", "output", "unused")
MATHS = ("full", "tf32", "split")
BACKENDS = ("any", "cpu", "cuda", "cublaslt")
# By visops_dtype, in the spelling that NumPy and PyTorch share.
DTYPES = ("none", "float32", "float16", "bfloat16", "float64", "uint8", "int32", "int64")
ITEM_SIZES = (0, 4, 2, 2, 8, 1, 4, 8)
BYTES = DTYPES.index("uint8")


class Error(Exception):
    """A failed call. `status` is the C status's name, such as "invalid argument"."""

    def __init__(self, message: str, status: str = "invalid argument") -> None:
        super().__init__(message)
        self.status = status


def encode(name: str, text: str | os.PathLike[str] | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise Error(f"{name} holds a zero byte")
    return encoded


class Handle:
    """Owns a C object for as long as anything refers to it."""

    def __init__(self, pointer: c_void_p, release: Any) -> None:
        self._as_parameter_ = pointer
        weakref.finalize(self, release, pointer)


class Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[Any]] = (("struct_size", c_uint64),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Tensor(Sized):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )

    def at(self, address: int) -> "Tensor":
        """A copy with other data."""
        copy = Tensor.from_buffer_copy(self)
        copy.data = address
        return copy


def axis_order(strides: Sequence[int], rank: int) -> list[int]:
    """From the outermost axis in, for an array of this rank that stands for one with `strides`."""
    axes = list(range(rank))
    return sorted(axes, key=lambda axis: -strides[axis]) if rank == len(strides) else axes


def dense_tensor(dtype: int, shape: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
    """Without data. `order` has its axes from the outermost in, and is row-major by default."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis]
    return Tensor(dtype=dtype, rank=len(shape), shape=tuple(shape), strides=tuple(strides))


class ContextOptions(Sized):
    _fields_ = (
        ("device", c_char_p),
        ("databases", POINTER(c_char_p)),
        ("database_count", c_int32),
        ("threads", c_int32),
        ("isa", c_char_p),
        ("parallel_for", c_void_p),
        ("parallel_for_user", c_void_p),
        ("cache_capacity", c_int64),
        ("embedded_database", c_char_p),
        ("embedded_database_size", c_uint64),
        ("skip_bad_databases", c_int32),
        ("record_limit", c_int32),
        ("record", c_char_p),
        ("early_launch", c_int32),
    )


class DeviceInfo(Sized):
    _fields_ = (
        ("kind", c_int32),
        ("ordinal", c_int32),
        ("model", c_char_p),
        ("architecture", c_char_p),
        ("identity", c_char_p),
        ("units", c_int64),
    )


class Preference(Sized):
    _fields_ = (
        ("max_workspace", c_uint64),
        ("backend", c_int32),
        ("math", c_int32),
        ("deterministic", c_int32),
        ("strict", c_int32),
        ("pin", c_char_p),
    )


class Guarantee(Sized):
    _fields_ = (
        ("math", c_int32),
        ("accumulator", c_int32),
        ("deterministic", c_int32),
        ("bit_stable_on_same_hardware", c_int32),
        ("error_bound", c_double),
    )


class SkuStart(Sized):
    _fields_ = (("text", c_char_p),)


class Choice(Sized):
    _fields_ = (
        ("problem", c_char_p),
        ("source_name", c_char_p),
        ("source", c_int32),
        ("database", c_int32),
        ("time_us", c_double),
        ("default_time_us", c_double),
        ("reason", c_char_p),
    )


class KernelInfo(Sized):
    _fields_ = (
        ("source", c_int32),
        ("reserved", c_int32),
        ("problem", c_char * 512),
        ("sku", c_char * 640),
    )


class Packed(Sized):
    _fields_ = (("data", c_void_p), ("absent", c_uint64), ("layout", c_char * 232))


class Args(Sized):
    _fields_ = (
        ("workspace", c_void_p),
        ("workspace_size", c_uint64),
        ("stream", c_void_p),
        ("packed", POINTER(Packed)),
        ("tensors", POINTER(POINTER(Tensor))),
        ("tensor_count", c_int64),
        ("threads", c_void_p),
    )


class Checkpoint(Sized):
    _fields_ = (("names", POINTER(c_char_p)), ("tensors", POINTER(Tensor)), ("count", c_int64))


class Operand(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("tensor", POINTER(Tensor)),
        ("role", c_int32),
        ("optional", c_int32),
    )


class OperatorInfo(Sized):
    _fields_ = (("name", c_char_p), ("category", c_char_p), ("summary", c_char_p))


class OperandInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("switched_by", c_char_p),
        ("switched_from", c_int64),
        ("role", c_int32),
        ("optional", c_int32),
        ("stored_as", c_char_p * 2),
        ("joins", c_int32),
        ("reserved", c_int32),
    )


class KeyInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("help", c_char_p),
        ("allowed", c_char_p),
        ("default_value", c_char_p),
        ("follows", c_char_p),
        ("required", c_int32),
        ("from_tensors", c_int32),
        ("affects_speed", c_int32),
    )


_STATUS = object()
# Each function's result, then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "status_name": (c_char_p, c_int32),
    "dtype_name": (c_char_p, c_int32),
    "context_create": (_STATUS, POINTER(ContextOptions), POINTER(c_void_p)),
    "context_release": (None, c_void_p),
    "context_flush_recording": (None, c_void_p),
    "context_device": (POINTER(DeviceInfo), c_void_p),
    "select": (_STATUS, c_void_p, c_char_p, POINTER(Preference), POINTER(c_void_p)),
    "select_for": (
        _STATUS,
        c_void_p,
        c_char_p,
        POINTER(POINTER(Tensor)),
        c_int64,
        POINTER(Preference),
        POINTER(c_void_p),
    ),
    "describe_output": (_STATUS, c_void_p, POINTER(Args), c_int32, POINTER(Tensor)),
    "describe_kernel": (_STATUS, c_void_p, POINTER(Args), POINTER(KernelInfo)),
    "plan_pin": (c_char_p, c_void_p),
    "bind": (_STATUS, c_void_p, POINTER(Checkpoint), c_char_p, POINTER(POINTER(Tensor)), c_int64),
    "pack": (_STATUS, c_void_p, POINTER(Args), c_void_p, c_uint64, POINTER(Packed)),
    "plan_release": (None, c_void_p),
    "plan_workspace_size": (c_uint64, c_void_p),
    "plan_packed_size": (c_uint64, c_void_p),
    "plan_sku": (POINTER(SkuStart), c_void_p),
    "plan_precision_guarantee": (POINTER(Guarantee), c_void_p),
    "plan_choice": (POINTER(Choice), c_void_p),
    "plan_operand": (POINTER(Operand), c_void_p, c_int32),
    "catalogue_operator": (POINTER(OperatorInfo), c_int32),
    "catalogue_operand": (POINTER(OperandInfo), c_char_p, c_int32),
    "catalogue_key": (POINTER(KeyInfo), c_char_p, c_int32),
}


def raise_failure(status: int) -> NoReturn:
    message = library().visops_last_error().decode(errors="replace")
    raise Error(message, library().visops_status_name(status).decode())


def _raise_on_failure(status: int, _function: Callable[..., Any], _arguments: Any) -> None:
    if status:
        raise_failure(status)


@functools.cache
def library() -> ctypes.CDLL:
    default = PACKAGE / "libvisops.so" if FROM_WHEEL else "libvisops.so.0"
    path = os.environ.get("VISOPS_LIBRARY") or str(default)
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"{error}; set VISOPS_LIBRARY to the path of libvisops.so") from None
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, f"visops_{name}")
        function.argtypes = parameters
        function.restype = c_int32 if result is _STATUS else result
        if result is _STATUS:
            function.errcheck = _raise_on_failure
    return loaded


@functools.cache
def unchecked_run() -> Callable[[c_void_p, object], int]:
    """visops_run, without the conversions that would double the time of calling it."""
    return library()["visops_run"]


def pointers(names: Sequence[str], tensors: Mapping[str, Tensor]) -> Any:
    """An array with a pointer for each name, which is NULL where `tensors` has none."""
    array = (POINTER(Tensor) * len(names))()
    for name, tensor in tensors.items():
        array[names.index(name)] = ctypes.pointer(tensor)
    return array
