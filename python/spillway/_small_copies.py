"""Copies of small ndarrays that launches only read, such as a filter's taps.

A call that used such an ndarray in place would have to run its launches before it returns, and a
loop of those calls would make a pass at each step. Copies go by their values, so a loop that gives
the same values again and again uses one copy, which stays on the device.
"""

from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillway._conversions import c_layout
from spillway._library import call, create
from spillway._reports import ArrayReport, array_report

_MOST_BYTES, _MOST_SHARE = 1 << 20, 4
_MOST_KEPT = 16


def small_bytes(largest: int) -> int:
    """The most that a small ndarray has, beside an Array of this many bytes."""
    return min(_MOST_BYTES, largest // _MOST_SHARE)


class SmallCopies:
    """It keeps bare handles, since an Array would keep its context alive. Its methods run on the
    context's worker thread."""

    def __init__(self) -> None:
        # The copy that was used last comes last.
        self._handles: dict[tuple[object, ...], c_void_p] = {}
        self._latest: dict[int | None, str] = {}

    def of(self, values: NDArray[Any], context: c_void_p) -> c_void_p:
        dtype = values.dtype.newbyteorder("=")
        layout = c_layout(dtype, values.shape)
        packed = np.asarray(values, dtype).tobytes()
        key = dtype, values.shape, packed
        if (handle := self._handles.pop(key, None)) is None:
            handle = create("spw_array_create", context, *layout)
            call("spw_array_write", handle, 0, len(packed), packed)
        self._handles[key] = handle
        return handle

    def end_call(self, names: dict[int | None, str]) -> None:
        """Takes the names of the copies that the call has used, and drops the oldest others."""
        self._latest = names
        while len(self._handles) > max(_MOST_KEPT, len(names)):
            call("spw_array_destroy", self._handles.pop(next(iter(self._handles))))

    def latest_reports(self) -> list[ArrayReport]:
        return [array_report(name, c_void_p(handle)) for handle, name in self._latest.items()]
