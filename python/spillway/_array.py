"""Arrays that the library owns, and NumPy's views of them."""

import functools
import logging
import math
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway._abi import Access, Output, Type
from spillway._conversions import FileName, dtype_of
from spillway._copying import copy_values
from spillway._errors import ArgumentError, StoppedError
from spillway._library import call, create, load

if TYPE_CHECKING:
    from spillway._context import Context
    from spillway._stores import Foreign, Sliceable, Tensor


class Memory:
    """An acquired array's bytes. Every NumPy view of them keeps this object alive as its base, so
    the array can be released when this object is collected."""

    def __init__(self, address: int | None, nbytes: int, writable: bool) -> None:
        data = address, not writable
        self.__array_interface__ = {"version": 3, "typestr": "u1", "shape": (nbytes,), "data": data}


class Array:
    """Lives on the device, in host memory or in a file. Made by a `Context`.

    Launches on it are recorded, and run when its values are asked for.
    """

    def __init__(
        self,
        context: "Context",
        handle: c_void_p,
        layout: tuple[np.dtype[Any], tuple[int, ...]] | None = None,
    ) -> None:
        self._context, self._worker, self._handle = context, context._worker, handle
        # Why the contents are invalid, after a run that was refused half way.
        self._poison = ""
        self._worker.when_collected(self, functools.partial(call, "spw_array_destroy", handle))
        info = load().spw_array_description(handle).contents
        shape: tuple[int, ...] = tuple(info.shape[: info.rank])
        self._dtype, self._shape = layout or (dtype_of(info.type, info.item_bytes), shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def numpy(self) -> NDArray[Any]:
        """A copy of the values, after the launches recorded so far."""
        return self._worker.run(self._copy)

    def item(self) -> Any:
        """The value of an array of one element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"an Array of {self.size} elements is not one number; use its numpy()")
        return self.numpy().item()

    def view(self, *, writable: bool = False) -> NDArray[Any]:
        """The values without a copy. Until the view and every view of it are gone, any other use
        of this array is an error."""
        return self._worker.run(lambda: self._view(Access.WRITE if writable else Access.READ))

    def save(self, path: "FileName | Sliceable | Tensor", *, keep: bool = True) -> None:
        """Writes a file in the format that its name implies, or fills an object with a shape, a
        dtype and slicing. A failure leaves an old file as it was. Without `keep` the array is given
        up, so that its values go from the device to the target and nowhere else."""
        target = self._context._save_target(path)
        saved = False

        def work() -> None:
            nonlocal saved
            self._save(target, keep)
            saved = True

        try:
            self._worker.run(work)
        except BaseException:
            # Ctrl-C still has to stop the program when it comes too late to stop the saving.
            if saved:
                logging.getLogger("spillway").warning("%s was saved before the interrupt", path)
            raise

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.view() if copy is False else self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __reduce__(self) -> Any:
        raise TypeError("an Array cannot be copied or pickled; use its numpy() instead")

    def __repr__(self) -> str:
        return f"spillway.Array(shape={self._shape}, dtype={self._dtype})"

    # The methods below run on the context's worker thread.

    def _unviewed_handle(self, name: str = "this array") -> c_void_p:
        if self._poison:
            raise StoppedError(f"{name} has no valid contents: {self._poison}")
        if self._handle.value in self._worker.viewed:
            raise ArgumentError(
                f"a NumPy view of {name} is still alive; delete it and any view of it, or take a "
                "copy with numpy() instead"
            )
        return self._handle

    def _save(self, target: "bytes | Foreign", keep: bool) -> None:
        handle = self._unviewed_handle()
        info = load().spw_array_description(handle).contents
        if not isinstance(target, bytes):
            snapshot = self._context._snapshot_in(self, target)
        elif info.type == Type.STRUCT and info.item_bytes != self._dtype.itemsize:
            raise ArgumentError("the library does not know these records; use np.save on view()")
        elif keep:
            call("spw_array_save", handle, target)
            return
        else:
            snapshot = create("spw_snapshot_create", byref(Output(handle, target)))
        try:
            if not keep:
                call("spw_array_discard", handle)
                self._poison = "it was given up when it was saved; load it again"
        finally:
            call("spw_snapshot_save", snapshot)

    def _acquire(self, mode: Access) -> Memory:
        address = create("spw_array_acquire", self._unviewed_handle(), mode).value
        self._worker.viewed.add(self._handle.value)
        return Memory(address, self.size * self._dtype.itemsize, mode != Access.READ)

    def _release(self) -> None:
        call("spw_array_release", self._handle)
        self._worker.viewed.remove(self._handle.value)

    def _values_in(self, memory: Memory) -> NDArray[Any]:
        if self.size == 0:
            return np.empty(self._shape, self._dtype)
        return np.asarray(memory).view(self._dtype).reshape(self._shape)

    def _view(self, mode: Access) -> NDArray[Any]:
        memory = self._acquire(mode)
        self._worker.when_collected(memory, self._release)
        return self._values_in(memory)

    def _copy(self) -> NDArray[Any]:
        values = np.empty(self._shape, self._dtype)
        memory = self._acquire(Access.READ)
        try:
            copy_values(values, self._values_in(memory))
        finally:
            self._release()
        return values

    def _fill(self, values: NDArray[Any]) -> None:
        if values.flags.c_contiguous and values.dtype == self._dtype:
            # Unlike a release, this leaves the pinning until passes show that it pays.
            call("spw_array_write", self._handle, 0, values.nbytes, values.ctypes.data)
            return
        memory = self._acquire(Access.OVERWRITE)
        try:
            copy_values(self._values_in(memory), values)
        finally:
            self._release()
