"""Lending NumPy's memory to the library for the length of one job.

Nothing can stop a program from reaching an ndarray through a view or a base. So no launch on one
outlives the call that it was given to, and the caller has no moment at which to see or spoil it.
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
from spillway._errors import ArgumentError, Error, call, create
from spillway._facts import array_report
from spillway._values import c_layout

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


@dataclasses.dataclass(frozen=True)
class _FilePart:
    """What a memory map shows. Two maps of one file overlap without sharing an address."""

    file: object
    begin: int
    end: int


def _file_part(values: NDArray[Any]) -> _FilePart | None:
    whole = _outermost(values)
    if not isinstance(whole, np.memmap) or whole.filename is None or values.size == 0:
        return None
    file: object = str(whole.filename)
    with contextlib.suppress(OSError):
        facts = Path(whole.filename).stat()
        file = facts.st_dev, facts.st_ino
    begin = whole.offset + values.ctypes.data - whole.ctypes.data
    return _FilePart(file, begin, begin + values.nbytes)


@dataclasses.dataclass
class _Lent:
    name: str
    values: NDArray[Any]
    handle: c_void_p
    written: bool = False


def _overlap_error(name: str, other: str) -> ArgumentError:
    return ArgumentError(f"{name} overlaps {other}; pass one array for both, or a copy of one")


class Loan:
    """Leaving it runs the launches on what was lent, and brings their results home."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._lent: dict[object, _Lent] = {}

    def __enter__(self) -> "Loan":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        failures, reports = [], []
        # The last array needs the most launches, which then share passes.
        for lent in reversed(self._lent.values()):
            try:
                # Destroying would run the launches too, but would take the figures with it.
                create("spw_array_acquire", lent.handle, Access.WRITE)
                call("spw_array_release", lent.handle)
            except Error as failure:
                failures.append(failure)
            reports.append(array_report(lent.name, lent.handle))
            try:
                call("spw_array_destroy", lent.handle)
            except Error as failure:
                failures.append(failure)
        if reports:
            self._context._lent_reports = reports[::-1]
        if failures and not error:
            raise failures[0]

    def handle(self, array: AnyArray, name: str, written: bool) -> c_void_p:
        if isinstance(array, Array):
            if array._context is not self._context:
                raise ArgumentError(f"{name} belongs to another context; pass its numpy()")
            self._context._array_names.setdefault(array, name)
            return array._unviewed_handle(name)
        _check_usable(array, name, written)
        key = array.ctypes.data, array.dtype, array.shape
        if key not in self._lent:
            self._lent[key] = _Lent(name, array, self._wrap(array, name))
        lent = self._lent[key]
        if written and not lent.written:
            lent.written = True
            # A long chain starts to run while it is recorded, and its results then travel early.
            call("spw_array_prefetch", lent.handle)
        return lent.handle

    def refuse_shared_files(self) -> None:
        """Refuses maps of the same part of a file, if one is written. Call it after the last
        `handle`, before anything is recorded."""
        mapped = [(part, lent) for lent in self._lent.values() if (part := _file_part(lent.values))]
        # For each file, the written part and the part only read that reach furthest so far.
        furthest: dict[tuple[object, bool], tuple[int, str]] = {}
        for part, lent in sorted(mapped, key=lambda pair: pair[0].begin):
            for written in (True, False) if lent.written else (True,):
                end, name = furthest.get((part.file, written), (0, ""))
                if end > part.begin:
                    raise _overlap_error(lent.name, name)
            key = part.file, lent.written
            furthest[key] = max(furthest.get(key, (0, "")), (part.end, lent.name))

    def _wrap(self, values: NDArray[Any], name: str) -> c_void_p:
        arguments = values.ctypes.data, *c_layout(values.dtype, values.shape)
        try:
            return create("spw_array_wrap", self._context._worker.handle, *arguments)
        except ArgumentError:
            # The library finds overlapping memory, but does not know the names.
            for other in self._lent.values():
                if np.may_share_memory(values, other.values):
                    raise _overlap_error(name, other.name) from None
            raise
