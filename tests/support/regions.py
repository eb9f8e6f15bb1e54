"""Shared regions. Nodes are NumPy records, and pointers are their addresses as integers."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway._abi import Access, Sharing
from tests.support import abi
from tests.support.library import Context, Kernel, _call, _create


def records_at(address: int, dtype: DTypeLike, count: int = 1) -> NDArray[Any]:
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(int(address))
    return np.frombuffer(memoryview(memory), dtype)


class Region:
    def __init__(self, context: Context, nbytes: int, sharing: Sharing = Sharing.BEST) -> None:
        self.handle = _create("spw_region_create", context.handle, nbytes, sharing)

    def destroy(self) -> None:
        handle, self.handle = self.handle, ctypes.c_void_p()
        _call("spw_region_destroy", handle)

    def sharing(self) -> Sharing:
        return Sharing(abi.load().spw_region_sharing(self.handle))

    @contextlib.contextmanager
    def acquire(self, mode: Access = Access.READ) -> Iterator[int]:
        """The root's address, or 0."""
        root = _create("spw_region_acquire", self.handle, mode).value
        try:
            yield root or 0
        finally:
            _call("spw_region_release", self.handle)

    def allocate(self, dtype: DTypeLike, count: int = 1) -> NDArray[Any]:
        nbytes = count * np.dtype(dtype).itemsize
        address = _create("spw_region_allocate", self.handle, nbytes).value
        return records_at(address or 0, dtype, count)

    def bind(self, kernel: Kernel, name: str) -> Kernel:
        _call("spw_bind_region", kernel.handle, name.encode(), self.handle)
        return kernel
