"""The few calls to the CUDA driver that stand in where no array library makes them."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np

from visops._native import Error

_OUT_OF_MEMORY = 2


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if code := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p(b"unknown error")
        _driver().cuGetErrorString(code, byref(text))
        status = "out of memory" if code == _OUT_OF_MEMORY else "device error"
        raise Error(f"{function}: {(text.value or b'').decode()}", status)


@functools.cache
def _primary_context(device: str) -> c_void_p:
    handle, context = ctypes.c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(handle), int(device.partition(":")[2]))
    _call("cuDevicePrimaryCtxRetain", byref(context), handle)
    return context


@contextlib.contextmanager
def _on(device: str) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def synchronize(device: str, stream: int) -> None:
    with _on(device):
        _call("cuStreamSynchronize", c_void_p(stream))


def clear(device: str, address: int, size: int) -> None:
    """On stream 0."""
    with _on(device):
        _call("cuMemsetD8_v2", c_void_p(address), 0, c_size_t(size))


def download(device: str, address: int, size: int) -> Any:
    data = np.empty(size, np.uint8)
    with _on(device):
        _call("cuCtxSynchronize")
        _call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), c_void_p(address), c_size_t(size))
    return data


def upload(device: str, address: int, data: Any) -> None:
    with _on(device):
        _call("cuMemcpyHtoD_v2", c_void_p(address), data.tobytes(), c_size_t(data.nbytes))
        _call("cuStreamSynchronize", None)


def _free(device: str, pointer: c_void_p, process: int) -> None:
    if os.getpid() == process:  # CUDA does not survive a fork
        with _on(device):
            _call("cuCtxSynchronize")  # any stream may still be reading it
            _call("cuMemFree_v2", pointer)


class Allocation:
    def __init__(self, device: str, size: int) -> None:
        pointer = c_void_p()
        with _on(device):
            _call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        self.address = pointer.value or 0
        weakref.finalize(self, _free, device, pointer, os.getpid()).atexit = False
