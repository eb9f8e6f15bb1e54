"""A thin binding of spillway.h.

    with Context("cpu", memory=1 << 20) as context:
        kernel = context.kernel("scale.cl")
        x = context.copy(values)
        kernel.bind(x=x, factor=2.0).launch()
        result = x.read()

Structs come back as snapshots with the header's field names.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_void_p, sizeof
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway._abi import (
    Access,
    Activity,
    Backing,
    DeviceType,
    Format,
    ParameterKind,
    Place,
    Status,
    Svm,
    Type,
)
from tests.support import abi

__all__ = [
    "Access",
    "Activity",
    "Array",
    "Backing",
    "Context",
    "DeviceType",
    "Format",
    "Kernel",
    "Local",
    "ParameterKind",
    "Place",
    "SpillwayError",
    "Status",
    "Svm",
    "Type",
    "device_remarks",
    "devices",
    "evaluate",
    "save",
    "type_name",
    "version",
]

# The card of tests/support/cuda, which must never pass for a GPU.
CUDA_DOUBLE_NAME = "CUDA test double"

Shape = int | Sequence[int]


class SpillwayError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(f"{status.name}: {message}")
        self.status = status
        self.message = message


@dataclasses.dataclass(frozen=True)
class Local:
    """The binding of a local-memory parameter."""

    elements: int


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _encode(text: str | Path | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def _call(name: str, *arguments: Any) -> None:
    status = getattr(abi.load(), name)(*arguments)
    if status:
        raise SpillwayError(Status(status), _decode(abi.load().spw_error_message()))


def _create(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(name, *arguments, byref(handle))
    return handle


def _plain(value: Any) -> Any:
    if isinstance(value, ctypes.Array):
        return tuple(value)
    return _decode(value) if isinstance(value, bytes) else value


def _snapshot(pointer: Any) -> SimpleNamespace:
    struct = pointer.contents
    fields = {name: getattr(struct, name) for name, _ in struct._fields_}
    return SimpleNamespace(**{name: _plain(value) for name, value in fields.items()})


def _report(pointer: Any) -> SimpleNamespace:
    report = _snapshot(pointer)
    report.device = _snapshot(report.device) if report.device else None
    return report


def _sizes(shape: Shape) -> tuple[int, ...]:
    return tuple(int(size) for size in shape) if isinstance(shape, Sequence) else (int(shape),)


def _shape(shape: Shape) -> tuple[int, Any]:
    sizes = _sizes(shape)
    return len(sizes), (ctypes.c_uint64 * len(sizes))(*sizes)


def _strings(items: Sequence[str | Path]) -> Any:
    return (ctypes.c_char_p * (len(items) + 1))(*map(_encode, items), None)


def _type(dtype: DTypeLike) -> Type:
    described = np.dtype(dtype)
    return Type.STRUCT if described.kind == "V" else Type[described.name.upper()]


def _launch_options(
    global_size: Shape | None, local_size: Shape | None, shared_bytes: int, pad: bool
) -> abi.LaunchOptions:
    items = () if global_size is None else _sizes(global_size)
    group = () if local_size is None else _sizes(local_size)
    return abi.LaunchOptions(sizeof(abi.LaunchOptions), len(items), items, group, shared_bytes, pad)


def version() -> str:
    return _decode(abi.load().spw_version())


def type_name(element: Type) -> str:
    return _decode(abi.load().spw_type_name(element))


@contextlib.contextmanager
def _device_list() -> Iterator[c_void_p]:
    handle = _create("spw_device_list_create")
    try:
        yield handle
    finally:
        abi.load().spw_device_list_destroy(handle)


def devices() -> list[SimpleNamespace]:
    found: list[SimpleNamespace] = []
    with _device_list() as handle:
        while info := abi.load().spw_device_list_get(handle, len(found)):
            found.append(_snapshot(info))
    return found


def device_remarks() -> str:
    with _device_list() as handle:
        return _decode(abi.load().spw_device_list_remarks(handle))


def evaluate(expression: str, names: dict[str, int] | None = None) -> tuple[int, bool]:
    """The expression's value, and whether a division left a remainder."""
    known = names or {}

    def look_up(_user: int, name: bytes, value: Any) -> bool:
        value[0] = known.get(_decode(name), 0)
        return _decode(name) in known

    value, rounded = ctypes.c_int64(), ctypes.c_bool()
    callback = abi.LookupCallback(look_up)
    _call("spw_evaluate", _encode(expression), callback, None, byref(value), byref(rounded))
    return value.value, rounded.value


def save(*outputs: tuple[Array, str | Path], file_format: Format = Format.BY_NAME) -> None:
    """Saves all of the arrays or none."""
    items = [abi.Output(array.handle, _encode(path), file_format) for array, path in outputs]
    _call("spw_arrays_save", (abi.Output * len(items))(*items), len(items))


class Context:
    """Notes gather in `notes`."""

    def __init__(
        self,
        device: str | None = None,
        memory: int = 0,
        host_memory: int = 0,
        progress: Callable[[SimpleNamespace], bool] | None = None,
        trace: Callable[[SimpleNamespace], None] | None = None,
        dry: bool = False,
    ) -> None:
        self.notes: list[str] = []
        self._wrapped: dict[int | None, NDArray[Any]] = {}
        # Kept, because it keeps the callbacks alive.
        self._options = abi.Options(sizeof(abi.Options), _encode(device), memory, host_memory)
        self._options.note = abi.NoteCallback(lambda _, text: self.notes.append(_decode(text)))
        if progress:
            self._options.progress = abi.ProgressCallback(lambda _, now: progress(_report(now)))
        if trace:
            self._options.trace = abi.TraceCallback(lambda _, event: trace(_snapshot(event)))
        if dry:
            self.handle = _create("spw_context_create_dry", byref(self._options), None)
        else:
            self.handle = _create("spw_context_create", byref(self._options))

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def destroy(self) -> None:
        if self.handle:
            abi.load().spw_context_destroy(self.handle)
        self.handle = c_void_p()
        self._wrapped.clear()

    def report(self) -> SimpleNamespace:
        return _report(abi.load().spw_context_report(self.handle))

    def device_reports(self) -> list[SimpleNamespace]:
        found: list[SimpleNamespace] = []
        while report := abi.load().spw_context_device_report(self.handle, len(found)):
            found.append(_report(report))
        return found

    def plan(self) -> SimpleNamespace:
        """Of a dry context."""
        found = _snapshot(abi.load().spw_context_plan(self.handle))
        found.kernels = [_snapshot(found.kernels[i]) for i in range(found.kernel_count)]
        return found

    def finish(self) -> None:
        _call("spw_finish", self.handle)

    def create(self, dtype: DTypeLike, shape: Shape) -> Array:
        return Array(self, _create("spw_array_create", self.handle, _type(dtype), *_shape(shape)))

    def copy(self, values: NDArray[Any]) -> Array:
        """A library-owned array that starts with these values."""
        element = _type(values.dtype)
        if element == Type.STRUCT:
            values = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        handle = _create("spw_array_create", self.handle, element, *_shape(values.shape))
        array = Array(self, handle)
        array.write(values)
        return array

    def wrap(self, values: NDArray[Any]) -> Array:
        if not values.flags.c_contiguous or not values.dtype.isnative:
            raise ValueError("only C-ordered arrays of native byte order can be wrapped")
        element = _type(values.dtype)
        shape = _shape(values.nbytes if element == Type.STRUCT else values.shape)
        handle = _create("spw_array_wrap", self.handle, values.ctypes.data, element, *shape)
        self._wrapped[handle.value] = values
        return Array(self, handle)

    def load(
        self,
        path: str | Path,
        dtype: DTypeLike | None = None,
        cast: bool = False,
        file_format: Format = Format.BY_NAME,
    ) -> Array:
        element = Type.NONE if dtype is None else _type(dtype)
        options = abi.LoadOptions(sizeof(abi.LoadOptions), file_format, element, cast)
        return Array(self, _create("spw_array_load", self.handle, _encode(path), byref(options)))

    def kernel(
        self,
        path: str | Path,
        name: str | None = None,
        source: str | None = None,
        access: str | None = None,
        defines: Sequence[str] = (),
        include_dirs: Sequence[str | Path] = (),
        compiler_flags: str | None = None,
    ) -> Kernel:
        options = abi.KernelOptions(
            sizeof(abi.KernelOptions),
            _encode(source),
            _encode(access),
            _strings(defines),
            _strings(include_dirs),
            _encode(compiler_flags),
        )
        arguments = self.handle, _encode(path), _encode(name), byref(options)
        return Kernel(self, _create("spw_kernel_load", *arguments))


class Array:
    def __init__(self, context: Context, handle: c_void_p) -> None:
        self.context = context
        self.handle = handle

    def destroy(self) -> None:
        handle, self.handle = self.handle, c_void_p()
        try:
            _call("spw_array_destroy", handle)
        finally:
            self.context._wrapped.pop(handle.value, None)

    def prefetch(self) -> None:
        _call("spw_array_prefetch", self.handle)

    def discard(self) -> None:
        _call("spw_array_discard", self.handle)

    def like(self) -> Array:
        return Array(self.context, _create("spw_array_like", self.handle))

    def describe(self) -> SimpleNamespace:
        info = _snapshot(abi.load().spw_array_description(self.handle))
        info.shape = tuple(info.shape[: info.rank])
        return info

    @contextlib.contextmanager
    def acquire(self, mode: Access = Access.READ) -> Iterator[NDArray[Any]]:
        """A view of the array, valid inside the block only. Structs appear as bytes."""
        address = _create("spw_array_acquire", self.handle, mode).value
        try:
            view = self._view(address)
            view.flags.writeable = mode != Access.READ
            yield view
        finally:
            _call("spw_array_release", self.handle)

    def _view(self, address: int | None) -> NDArray[Any]:
        info = self.describe()
        dtype = np.dtype(np.uint8 if info.type == Type.STRUCT else Type(info.type).name.lower())
        shape = info.shape if dtype.itemsize == info.item_bytes else (info.bytes,)
        if not info.bytes or not address:
            return np.empty(shape, dtype)
        memory = (ctypes.c_char * info.bytes).from_address(address)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def read(self) -> NDArray[Any]:
        with self.acquire() as view:
            return view.copy()

    def write(self, values: Any) -> None:
        with self.acquire(Access.OVERWRITE) as view:
            view[...] = values

    def save(self, path: str | Path) -> None:
        _call("spw_array_save", self.handle, _encode(path))


class Kernel:
    def __init__(self, context: Context, handle: c_void_p) -> None:
        self.context = context
        self.handle = handle

    def destroy(self) -> None:
        abi.load().spw_kernel_destroy(self.handle)
        self.handle = c_void_p()

    def signature(self) -> SimpleNamespace:
        found = _snapshot(abi.load().spw_kernel_signature(self.handle))
        found.parameters = [_snapshot(found.parameters[i]) for i in range(found.parameter_count)]
        return found

    def bind(self, bindings: dict[str, Any] | None = None, /, **more: Any) -> Kernel:
        """Binds each Array, Local, number or bytes. The dictionary serves names such as `in`."""
        for name, value in {**(bindings or {}), **more}.items():
            self._bind(name.encode(), value)
        return self

    def _bind(self, name: bytes, value: Any) -> None:
        if isinstance(value, Array):
            _call("spw_bind_array", self.handle, name, value.handle)
        elif isinstance(value, Local):
            _call("spw_bind_local", self.handle, name, value.elements)
        elif isinstance(value, bytes):
            _call("spw_bind_bytes", self.handle, name, value, len(value))
        elif isinstance(value, float | np.floating):
            _call("spw_bind_float", self.handle, name, float(value))
        elif not isinstance(value, int | np.integer):
            raise TypeError(f"cannot bind a {type(value).__name__}")
        elif not -(2**63) <= int(value) < 2**64:
            raise OverflowError(f"{value} does not fit 64 bits")
        else:
            function = "spw_bind_int" if int(value) < 2**63 else "spw_bind_uint"
            _call(function, self.handle, name, int(value))

    def launch(
        self,
        global_size: Shape | None = None,
        local_size: Shape | None = None,
        shared_bytes: int = 0,
        pad: bool = False,
    ) -> None:
        options = _launch_options(global_size, local_size, shared_bytes, pad)
        _call("spw_launch", self.handle, byref(options))

    def verify(
        self,
        global_size: Shape | None = None,
        local_size: Shape | None = None,
        shared_bytes: int = 0,
        pad: bool = False,
    ) -> None:
        options = _launch_options(global_size, local_size, shared_bytes, pad)
        _call("spw_verify", self.handle, byref(options))
