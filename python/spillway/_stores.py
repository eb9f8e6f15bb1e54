"""Other libraries' arrays as the library's stores: anything with a shape, a dtype and slicing.

Nothing here imports those libraries. The library calls the hooks on threads of its own, and only
while the context's worker is in a call. Unless an object is known to be thread-safe, the hooks hand
its slicing to the thread that made that call.
"""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Callable, Coroutine
from ctypes import c_uint64, sizeof
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from spillway import _abi
from spillway._aliases import h5py_object, locate, package_of
from spillway._conversions import c_layout, naturals
from spillway._errors import ArgumentError
from spillway._worker import Worker, on_caller

# DLPack's numbers for ordinary memory, and for memory that CUDA or ROCm has pinned.
_HOST_DEVICES = 1, 3, 11
# Packages whose arrays several threads may read at once, or write in different chunks.
_SHARED_READS = "numpy", "zarr", "dask", "xarray"
_SHARED_WRITES = "numpy", "zarr"

T = TypeVar("T")


class Sliceable(Protocol):
    """Such as an array of h5py, Zarr, Dask or xarray."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


class Tensor(Protocol):
    def __dlpack_device__(self) -> Any: ...


def _chunk_shape(source: Any, shape: tuple[int, ...], is_output: bool) -> tuple[int, ...] | None:
    """Zarr writes a shard as a whole, Dask lists each chunk's length, and xarray knows a file's
    chunks by the names of the axes. Whatever else goes by these names is ignored."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        chunks = (is_output and getattr(source, "shards", None)) or getattr(source, "chunks", None)
        if chunks is None:
            chunks = [source.encoding["preferred_chunks"][axis] for axis in source.dims]
        lengths = naturals([np.max(each) for each in chunks], "chunks")
        if len(lengths) == len(shape) and all(lengths):
            return lengths
    return None


def _asynchronous(source: Any) -> Any:
    """Zarr's slicing does a third of all threads' work on one event loop, which would leave most
    cores idle. So each thread drives the asynchronous array on a loop of its own. That is for
    local folders only, since a connection belongs to Zarr's loop. Any other object gives None."""
    is_local = package_of(source) == "zarr" and type(source.store).__name__ == "LocalStore"
    return getattr(source, "async_array", None) if is_local else None


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    # Zarr has imported this already. For other programs it would be an eighth of our import time.
    import asyncio  # noqa: PLC0415

    return asyncio.run(coroutine)


def _hides_values(values: Any) -> bool:
    """np.ma.is_masked fails on records, whose masks have a flag for each field."""
    return bool(np.ascontiguousarray(np.ma.getmask(values)).view(bool).any())


def computed(values: Any) -> Any:
    """A Dask array keeps its mask if any value is masked. NumPy's conversion would drop it."""
    if package_of(values) != "dask":
        return values
    values = values.compute()
    return values if _hides_values(values) else np.asarray(values)


def _why_unwritable(source: Any) -> str | None:
    package = package_of(source)
    if not hasattr(source, "__setitem__"):
        return "takes no assignment to a slice"
    if package in ("dask", "xarray"):
        return (
            "is lazy, so it would keep all results in memory and write no file; write to a Zarr "
            "array or an h5py dataset, and open that again"
        )
    if (package == "h5py" and source.file.mode == "r") or (package == "zarr" and source.read_only):
        return "is read-only; open it with mode 'r+'"
    return None


class Foreign:
    """An object that is read and written by slices. `dtype` is its type in native byte order. All
    else that there is to know is asked here, on the caller's thread."""

    def __init__(self, source: Any, name: str) -> None:
        if hasattr(source, "aszarr"):
            raise ArgumentError(
                f"{name} is tifffile's {type(source).__name__}, which cannot be sliced like an "
                f"array; pass zarr.open({name}.aszarr()), or tifffile.memmap of a plain file"
            )
        try:
            self.shape = naturals(source.shape, f"the shape of {name}")
            self.dtype: np.dtype[Any] = np.dtype(source.dtype).newbyteorder("=")
        except TypeError as error:
            raise ArgumentError(
                f"{name} needs a known shape and a NumPy dtype, but has {source.shape} and "
                f"{source.dtype}"
            ) from error
        self.source, self.size, self.located = source, math.prod(self.shape), locate(source)
        self.chunks = {each: _chunk_shape(source, self.shape, each) for each in (False, True)}
        self._why_unwritable = _why_unwritable(source)

    def check_writable(self, name: str) -> None:
        if self._why_unwritable:
            raise ArgumentError(f"{name} would be written, but {self._why_unwritable}")


def host_array(value: Any, name: str) -> NDArray[Any] | Foreign | None:
    """Gives an ndarray for values that lie in host memory, and None for what is no array."""
    if isinstance(value, np.ndarray):
        return value
    return (
        None
        if isinstance(value, np.generic | float | int)
        else on_caller(lambda: _examine(value, name))
    )


def _examine(value: Any, name: str) -> NDArray[Any] | Foreign | None:
    if package_of(value) == "h5py" and not h5py_object(value):
        raise ArgumentError(f"{name} belongs to an HDF5 file that is closed; open it again")
    # xarray has no public way to ask whether its values are loaded, except by loading them.
    if package_of(value) == "xarray" and getattr(value, "_in_memory", False):
        return np.asarray(value)
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise ArgumentError(
                f"{name} lies in a device's memory; copy it to the host, or run the whole program "
                "under `spillway exec`"
            )
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"NumPy cannot view {name} through DLPack: {error}") from error
    can_slice = hasattr(value, "__getitem__") or hasattr(value, "__setitem__")
    if can_slice and hasattr(value, "shape") and hasattr(value, "dtype"):
        return Foreign(value, name)
    return None


class Store:
    """One use of a foreign object by the library, from its opening until the `close` hook."""

    def __init__(self, worker: Worker, foreign: Foreign, name: str, is_output: bool) -> None:
        self.worker, self.foreign, self.name, self.is_output = worker, foreign, name, is_output
        shared = _SHARED_WRITES if is_output else _SHARED_READS
        self.is_shared = package_of(foreign.source) in shared
        # The library copies a message before the thread's next hook, which may be long after it.
        self._messages: dict[int, bytes] = {}

    def open(self) -> _abi.Store:
        """The struct must go to the library, which is what closes the store."""
        foreign = self.foreign
        element, rank, shape = c_layout(foreign.dtype, foreign.shape)
        chunks = foreign.chunks[self.is_output]
        if element == _abi.Type.STRUCT:
            chunks = (*(chunks or (1 for _ in foreign.shape)), foreign.dtype.itemsize)
        struct = _abi.Store(
            size=sizeof(_abi.Store),
            name=self.name.encode(errors="replace"),
            type=element,
            rank=rank,
            shape=shape,
            chunk_shape=(c_uint64 * rank)(*chunks) if chunks else None,
            is_thread_safe=self.is_shared,
            user=id(self),
            read=_READ,
            write=_WRITE,
            close=_CLOSE,
        )
        _open_stores[id(self)] = self
        return struct

    def serve(self, start: Any, count: Any, address: int, why: Any) -> bool:
        try:
            rank, dtype = len(self.foreign.shape), self.foreign.dtype
            slices = tuple(slice(start[axis], start[axis] + count[axis]) for axis in range(rank))
            memory = ctypes.c_char * (math.prod(count[:rank]) * dtype.itemsize)
            box = np.frombuffer(memoryview(memory.from_address(address)), dtype)
            (self._write if self.is_output else self._read)(slices, box.reshape(count[:rank]))
        except BaseException as error:
            message = f"{type(error).__name__}: {error}"
            why[0] = self._messages[threading.get_ident()] = message.encode(errors="replace")
            return False
        return True

    def _call(self, work: Callable[[], T]) -> T:
        guarded = functools.partial(self.worker.as_hook, work)
        return guarded() if self.is_shared else self.worker.on_caller(guarded)

    def _read(self, slices: tuple[slice, ...], box: NDArray[Any]) -> None:
        source, zarr = self.foreign.source, _asynchronous(self.foreign.source)
        if zarr is None:
            values = self._call(lambda: np.asanyarray(computed(source[slices])))
        else:
            values = np.asarray(_run(zarr.getitem(slices)))
        if _hides_values(values):
            raise ValueError("some values are masked, which kernels would ignore; fill them first")
        if values.shape != box.shape or values.dtype.newbyteorder("=") != box.dtype:
            raise ValueError(
                f"the slice is {values.dtype} of shape {values.shape}, where the object's dtype "
                f"and shape promise {box.dtype} of shape {box.shape}"
            )
        np.copyto(box, values)

    def _write(self, slices: tuple[slice, ...], box: NDArray[Any]) -> None:
        target, zarr = self.foreign.source, _asynchronous(self.foreign.source)
        if zarr is not None:
            _run(zarr.setitem(slices, box))
            return
        # The box's memory serves another box next, so an object that might keep it gets a copy.
        values = box if isinstance(target, np.ndarray) else box.copy()
        self._call(lambda: target.__setitem__(slices, values))


_open_stores: dict[int, Store] = {}


def open_inputs(worker: Worker) -> list[Store]:
    """The stores that a context may still read."""
    return [s for s in list(_open_stores.values()) if s.worker is worker and not s.is_output]


def _serve(user: int, *arguments: Any) -> bool:
    return _open_stores[user].serve(*arguments)


def _close(user: int) -> None:
    store = _open_stores.pop(user)
    if not store.is_shared:
        store.worker.discarded.append(store.foreign.source)


_READ, _WRITE = _abi.ReadCallback(_serve), _abi.WriteCallback(_serve)
_CLOSE = _abi.CloseCallback(_close)
