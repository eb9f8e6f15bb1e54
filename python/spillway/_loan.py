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

from spillway._array import Array, Memory
from spillway._errors import ArgumentError, Error, call, create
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

    def overlaps(self, other: "_FilePart") -> bool:
        return self.file == other.file and max(self.begin, other.begin) < min(self.end, other.end)


def _file_part(values: NDArray[Any]) -> _FilePart | None:
    whole = _outermost(values)
    if not isinstance(whole, np.memmap) or whole.filename is None:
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
    file_part: _FilePart | None
    written: bool = False
    handle: c_void_p | None = None

    def clashes_with(self, other: "_Lent") -> bool:
        if self.file_part and other.file_part and (self.written or other.written):
            return self.file_part.overlaps(other.file_part)
        return np.may_share_memory(self.values, other.values)


class Loan:
    """Leaving it runs the launches on what was lent, and brings their results home."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._lent: dict[object, _Lent] = {}

    def __enter__(self) -> "Loan":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        wrapped = [lent for lent in self._lent.values() if lent.handle]
        for lent in wrapped:
            if lent.written:
                call("spw_array_prefetch", lent.handle)
        failures = []
        for lent in wrapped:
            try:
                call("spw_array_destroy", lent.handle)
            except Error as failure:
                failures.append(failure)
        if failures and not error:
            raise failures[0]

    def handle(self, array: AnyArray, name: str, written: bool) -> c_void_p:
        if isinstance(array, Array):
            if array._context is not self._context:
                raise ArgumentError(f"{name} belongs to another context; pass its numpy()")
            return array._unviewed_handle(name)
        _check_usable(array, name, written)
        key = array.ctypes.data, array.dtype, array.shape
        if key not in self._lent:
            self._lent[key] = _Lent(name, array, _file_part(array))
        lent = self._lent[key]
        if not lent.handle or (written and not lent.written):
            lent.written |= written
            self._refuse_overlap(lent)
        lent.handle = lent.handle or self._wrap(array)
        return lent.handle

    def _refuse_overlap(self, lent: _Lent) -> None:
        for other in self._lent.values():
            if other is not lent and lent.clashes_with(other):
                raise ArgumentError(
                    f"{lent.name} overlaps {other.name}; pass one array for both, or a copy of one"
                )

    def _wrap(self, values: NDArray[Any]) -> c_void_p:
        layout = c_layout(values.dtype, values.shape)
        return create("spw_array_wrap", self._context._worker.handle, values.ctypes.data, *layout)
