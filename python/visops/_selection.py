"""Opening the library's contexts and selecting kernels, at first or again from a recipe."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import weakref
from collections.abc import Mapping, Sequence

from visops import _native
from visops._catalogue import operators
from visops._imports import untraced
from visops._kernel import Kernel
from visops._native import Error, Handle, encode, library

Path = str | os.PathLike[str]

_CACHE_CAPACITY = 1024  # plans

_selected: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()


class Selector:
    """A context of the C library."""

    @untraced
    def __init__(
        self,
        device: str | None,
        db: Sequence[Path] | None,
        *,
        threads: int,
        early_launch: bool,
        isa: str | None = None,
        embedded_db: bytes | None = None,
        skip_bad_db: bool = False,
        record: Path | None = None,
    ) -> None:
        options = _native.ContextOptions(
            device=encode("device", device),
            threads=max(-1, min(threads, 2**31 - 1)),  # ctypes would wrap it around
            isa=encode("isa", isa),
            cache_capacity=_CACHE_CAPACITY,
            embedded_database=embedded_db,
            embedded_database_size=len(embedded_db or b""),
            skip_bad_databases=skip_bad_db,
            record_limit=4096,
            record=encode("record", record),
            early_launch=early_launch,
        )
        if db is not None:
            paths = [encode("db", path) for path in db]
            options.databases = (ctypes.c_char_p * (len(paths) + 1))(*paths)
            options.database_count = len(paths)
        pointer = ctypes.c_void_p()
        library().visops_context_create(options, pointer)
        self._handle = Handle(pointer, library().visops_context_release)
        info = library().visops_context_device(pointer).contents
        is_cuda = info.kind == _native.DEVICE_CUDA
        self.device = f"cuda:{info.ordinal}" if is_cuda else "cpu"
        self.identity: str = info.identity.decode()
        self._kernels: dict[int | None, Kernel] = {}  # those of select_for, by their address
        self._recipe = {
            "device": self.device,
            "isa": None if is_cuda else info.architecture.decode(),
            "threads": options.threads,
            "early_launch": bool(options.early_launch),
        }

    @untraced
    def select(
        self,
        problem: str,
        *,
        max_workspace: int | None = None,
        backend: str = "any",
        pin: str | None = None,
        strict: bool = False,
    ) -> Kernel:
        if backend not in _native.BACKENDS:
            raise Error(f"backend '{backend}': must be one of {', '.join(_native.BACKENDS)}")
        if max_workspace is not None and max_workspace < 0:
            raise Error(f"max_workspace is {max_workspace}: must be 0 or more")
        preference = _native.Preference(
            max_workspace=2**64 - 1 if max_workspace is None else min(max_workspace, 2**64 - 1),
            backend=_native.BACKENDS.index(backend),
            deterministic=True,
            strict=strict,
            pin=encode("pin", pin),
        )
        pointer = ctypes.c_void_p()
        library().visops_select(self._handle, encode("problem", problem), preference, pointer)
        limit = None if max_workspace is None else preference.max_workspace
        return self._adopt(pointer, limit, backend)

    def flush_recording(self) -> None:
        library().visops_context_flush_recording(self._handle)

    def select_for(self, line: str, tensors: Mapping[str, _native.Tensor]) -> Kernel:
        """The tensors give the keys that the line leaves out."""
        names = [operand.name for operand in operators()[line.split()[0]].operands]
        pointer, table = ctypes.c_void_p(), _native.pointers(names, tensors)
        library().visops_select_for(
            self._handle, encode("a key", line), table, len(table), None, pointer
        )
        # The library gives the plan that it has, and a living kernel keeps its address taken.
        if kernel := self._kernels.get(pointer.value):
            library().visops_plan_release(pointer)
            return kernel
        if len(self._kernels) >= _CACHE_CAPACITY:
            self._kernels.clear()
        kernel = self._kernels[pointer.value] = self._adopt(pointer, None, "any")
        return kernel

    def _adopt(self, pointer: ctypes.c_void_p, max_workspace: int | None, backend: str) -> Kernel:
        kernel = Kernel(Handle(pointer, library().visops_plan_release), self.device)
        request = {"problem": kernel.problem, "max_workspace": max_workspace, "backend": backend}
        kernel.recipe = json.dumps(request | {"sku": kernel.pin} | self._recipe)
        _selected.setdefault(kernel.recipe, kernel)
        return kernel


@functools.lru_cache(maxsize=16)
def _shared_selector(device: str | None, db: tuple[str, ...] | None, _stamp: object) -> Selector:
    return Selector(device, db, threads=0, early_launch=False)


def shared_selector(device: str | None, db: tuple[str, ...] | None = None) -> Selector:
    """It is kept until its files or its settings change."""
    names = ("DB", "ISA", "THREADS", "RECORD")
    settings = tuple(os.environ.get(f"VISOPS_{name}", "") for name in names)
    files = settings[0].split(":") if db is None else db
    stamp = settings, tuple(os.path.exists(f) and os.stat(f).st_ctime_ns for f in files if f)
    return _shared_selector(device, db, stamp)


def selector_for_shapes() -> Selector:
    """Its kernels only describe outputs, which are the same on every device."""
    return _selector_for_pins("cpu", None, 1, False)


@functools.lru_cache(maxsize=16)
def _selector_for_pins(device: str, isa: str | None, threads: int, early_launch: bool) -> Selector:
    return Selector(device, [], isa=isa, threads=threads, early_launch=early_launch, record="")


@untraced
@functools.lru_cache(maxsize=1024)
def follow_recipe(recipe: str, packed_layout: str = "") -> Kernel:
    """The recipe's kernel, or where that cannot be had another, which must read this layout."""
    if kernel := _selected.get(recipe):
        return kernel
    wanted = json.loads(recipe)
    request = {key: wanted[key] for key in ("problem", "max_workspace", "backend")}
    settings = {key: wanted[key] for key in ("device", "threads", "early_launch")}
    try:
        return _selector_for_pins(isa=wanted["isa"], **settings).select(
            **request, pin=wanted["sku"]
        )
    except Error as error:
        # Another version may know instruction sets and kernels that this one does not.
        if error.status not in {"no device", "pin unavailable", "invalid argument"}:
            raise
        obstacle = error
    kernel = Selector(db=None, **settings).select(**request)
    if packed_layout and packed_layout != kernel.packed_layout():
        raise Error(
            f"the weights of '{kernel.problem}' were packed for a kernel that is not here "
            f"({obstacle}): save the weights themselves, and bind them after loading",
            "pin unavailable",
        )
    return kernel
