"""Wrapping ndarrays as the library's arrays, for the length of one call.

Nothing can stop a program from reaching an ndarray's memory through a view or a base. So a call
that is given an ndarray finishes before it returns, and NumPy never sees a half-written result.
"""

import contextlib
import dataclasses
from ctypes import c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spillway._abi import Access
from spillway._array import Array, Memory
from spillway._conversions import c_layout
from spillway._errors import ArgumentError, Error
from spillway._library import call, create
from spillway._reports import array_report

if TYPE_CHECKING:
    from spillway._context import Context

AnyArray = Array | NDArray[Any]


def refuse_mask(values: object, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray):
        raise ArgumentError(f"{name} has a mask, which kernels would ignore; use its filled()")


def _outermost(values: NDArray[Any]) -> NDArray[Any]:
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def _check_usable(values: NDArray[Any], name: str, written: bool) -> None:
    refuse_mask(values, name)
    if isinstance(_outermost(values).base, Memory):
        raise ArgumentError(f"{name} is a view of an Array; pass the Array itself, or a copy")
    if not (values.flags.c_contiguous and values.flags.aligned):
        raise ArgumentError(
            f"{name} is not contiguous and aligned in C order, so it cannot be used in place; pass "
            f"its copy(){', and copy the result back' if written else ''}"
        )
    if written and not values.flags.writeable:
        raise ArgumentError(
            f"{name} is read-only, but would be written; pass a copy, map its file with mode 'r+', "
            "or declare it `read`"
        )


def _file_part(values: NDArray[Any]) -> tuple[int, int, object] | None:
    """The bytes that a memmap shows, as their begin, their end and their file. Two memmaps can
    overlap at different addresses."""
    whole = _outermost(values)
    if not isinstance(whole, np.memmap) or whole.filename is None or values.size == 0:
        return None
    file: object = str(whole.filename)
    with contextlib.suppress(OSError):
        facts = Path(whole.filename).stat()
        file = facts.st_dev, facts.st_ino
    begin = whole.offset + values.ctypes.data - whole.ctypes.data
    return begin, begin + values.nbytes, file


@dataclasses.dataclass
class _Wrapped:
    name: str
    values: NDArray[Any]
    handle: c_void_p
    written: bool = False


def _overlap_error(name: str, other: str) -> ArgumentError:
    return ArgumentError(f"{name} overlaps {other}; pass one array for both, or a copy of one")


class Wrapping:
    """The ndarrays of one call. Leaving the block runs their launches and downloads the results."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._wrapped: dict[object, _Wrapped] = {}

    def __enter__(self) -> "Wrapping":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        failures, reports = [], []
        # The last array waits for the most launches. Asking for it first lets them share passes.
        for wrapped in reversed(self._wrapped.values()):
            try:
                # Destroying the array would run the launches too, but would lose its report.
                create("spw_array_acquire", wrapped.handle, Access.WRITE)
                call("spw_array_release", wrapped.handle)
            except Error as failure:
                failures.append(failure)
            reports.append(array_report(wrapped.name, wrapped.handle))
            try:
                call("spw_array_destroy", wrapped.handle)
            except Error as failure:
                failures.append(failure)
        if reports:
            self._context._ndarray_reports = reports[::-1]
        if failures and not error:
            raise failures[0]

    def handle(self, array: AnyArray, name: str, written: bool) -> c_void_p:
        """The library's array for an argument. An ndarray is wrapped at its first use."""
        if isinstance(array, Array):
            if array._context is not self._context:
                raise ArgumentError(f"{name} belongs to another context; pass its numpy()")
            self._context._array_names.setdefault(array, name)
            return array._unviewed_handle(name)
        _check_usable(array, name, written)
        key = array.ctypes.data, array.dtype, array.shape
        if key not in self._wrapped:
            self._wrapped[key] = _Wrapped(name, array, self._wrap(array, name))
        wrapped = self._wrapped[key]
        if written and not wrapped.written:
            wrapped.written = True
            # A long chain starts to run while it is still being recorded. With this hint, those
            # passes download their results while kernels run.
            call("spw_array_prefetch", wrapped.handle)
        return wrapped.handle

    def refuse_shared_files(self) -> None:
        """Refuses two memmaps of the same part of a file, if either is written. It must be called
        after the last `handle`, and before any launch is recorded."""
        mapped = [(part, w) for w in self._wrapped.values() if (part := _file_part(w.values))]
        # The end and name of the part that ends last so far, by file and by whether it is written.
        furthest: dict[tuple[object, bool], tuple[int, str]] = {}
        for (begin, end, file), wrapped in sorted(mapped, key=lambda pair: pair[0][0]):
            for written in (True, False) if wrapped.written else (True,):
                other_end, other = furthest.get((file, written), (0, ""))
                if other_end > begin:
                    raise _overlap_error(wrapped.name, other)
            key = file, wrapped.written
            furthest[key] = max(furthest.get(key, (0, "")), (end, wrapped.name))

    def _wrap(self, values: NDArray[Any], name: str) -> c_void_p:
        arguments = values.ctypes.data, *c_layout(values.dtype, values.shape)
        try:
            return create("spw_array_wrap", self._context._worker.handle, *arguments)
        except ArgumentError:
            # The library finds overlapping memory, but does not know the names.
            for other in self._wrapped.values():
                if np.may_share_memory(values, other.values):
                    raise _overlap_error(name, other.name) from None
            raise
