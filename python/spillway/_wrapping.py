"""Lending the caller's arrays to the library, for the length of one call.

Nothing can stop a program from reaching an ndarray's memory through a view or a base. So a call
that is given an ndarray finishes before it returns, and NumPy never sees a half-written result. The
same goes for other libraries' arrays. A plain ndarray is used in place, and all else as a store.
"""

import dataclasses
from collections.abc import Callable, Container, Iterable
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from spillway._abi import Access
from spillway._aliases import Located, files_changed, find_overlap, identity, outermost
from spillway._array import Array, Memory
from spillway._conversions import c_layout
from spillway._errors import ArgumentError, Error
from spillway._library import call, create, load
from spillway._reports import array_report
from spillway._small_copies import small_bytes
from spillway._stores import Foreign, Sliceable, Store, Tensor, host_array, open_inputs

if TYPE_CHECKING:
    from spillway._context import Context

# What callers may give, and what `as_array` makes of it.
AnyArray = Array | NDArray[Any] | Sliceable | Tensor
KnownArray = Array | NDArray[Any] | Foreign

T = TypeVar("T")


def as_array(value: object, name: str) -> KnownArray | None:
    return value if isinstance(value, Array) else host_array(value, name)


def refuse_mask(values: object, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray):
        raise ArgumentError(
            f"{name} has a mask, which kernels would ignore; fill it with np.ma.filled, or with "
            "dask.array.ma.filled"
        )


def _check_usable(values: NDArray[Any], name: str, written: bool) -> None:
    refuse_mask(values, name)
    if isinstance(outermost(values).base, Memory):
        raise ArgumentError(f"{name} is a view of an Array; pass the Array itself, or a copy")
    if written and not values.flags.writeable:
        raise ArgumentError(
            f"{name} is read-only, but would be written; pass a copy, map its file with mode 'r+', "
            "or declare it `read`"
        )


def _is_plain(values: NDArray[Any]) -> bool:
    return values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative


def _nbytes(array: KnownArray) -> int:
    return array.size * array.dtype.itemsize


def as_foreign(array: NDArray[Any] | Foreign, name: str, written: bool) -> Foreign:
    if isinstance(array, np.ndarray):
        _check_usable(array, name, written)
        return Foreign(array, name)
    if written:
        array.check_writable(name)
    return array


def refuse_loaded(
    context: "Context", target: Located, name: str, own: Container[Store] = ()
) -> None:
    """An Array that was loaded from the target would change when that is written."""

    def is_loaded() -> bool:
        loaded = [(s.foreign.located, False) for s in open_inputs(context._worker) if s not in own]
        return find_overlap([*loaded, (target, True)]) is not None

    # Recorded launches may be all that keeps such an Array alive.
    if is_loaded():
        call("spw_finish", context._worker.handle)
    if is_loaded():
        raise ArgumentError(
            f"{name} would be written, but an Array still reads from it; write somewhere else, or "
            "give the object itself as both input and output to work in place"
        )
    for file in files_changed(target) & context._loaded_files.keys():
        if context._loaded_files[file]:
            raise ArgumentError(
                f"{name} would be written, but an Array still reads from its file; write somewhere "
                "else, or give `save` a name, which replaces the file safely"
            )
        call("spw_finish", context._worker.handle)
        del context._loaded_files[file]


@dataclasses.dataclass
class _Wrapped:
    name: str
    values: Located
    handle: c_void_p
    store: Store | None
    written: bool = False
    output: Store | None = None


def _overlap_error(name: str, other: str) -> ArgumentError:
    return ArgumentError(f"{name} overlaps {other}; pass one array for both, or a copy of one")


class Wrapping:
    """The caller's arrays in one call. Leaving the block runs their launches and delivers the
    results. `arguments`, where the call may only record, has each array and whether it is written.
    """

    def __init__(
        self, context: "Context", arguments: Iterable[tuple[KnownArray, bool]] = ()
    ) -> None:
        self._context = context
        self._wrapped: dict[object, _Wrapped] = {}
        self._failures: list[Error] = []
        listed = list(arguments)
        small = small_bytes(max((_nbytes(a) for a, _ in listed if isinstance(a, Array)), default=0))
        # Small inputs, such as a filter's taps, are copied if the call then need not wait.
        self._copies_inputs = bool(listed) and all(
            isinstance(a, Array) or (isinstance(a, np.ndarray) and not w and 0 < a.nbytes <= small)
            for a, w in listed
        )
        self._copies: dict[int | None, str] = {}
        self._written_ids = {id(a._owner) for a, w in listed if w and isinstance(a, Array)}
        self._temporaries: list[Array] = []

    def __enter__(self) -> "Wrapping":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if any(wrapped.store for wrapped in self._wrapped.values()):
            self._deliver_to_stores(saves=error is None)
        reports = []
        # The last array waits for the most launches. Asking for it first lets them share passes.
        for wrapped in reversed(self._wrapped.values()):
            # Destroying the array would run the launches too, but would lose its report.
            if not wrapped.store and self._attempt(
                create, "spw_array_acquire", wrapped.handle, Access.WRITE
            ):
                self._attempt(call, "spw_array_release", wrapped.handle)
            reports.append(array_report(wrapped.name, wrapped.handle))
            self._attempt(call, "spw_array_destroy", wrapped.handle)
        if reports or self._copies:
            self._context._ndarray_reports = reports[::-1]
            self._context._small_copies.end_call(self._copies)
        if self._failures and not error:
            raise self._failures[0]

    @property
    def will_wait(self) -> bool:
        return bool(self._wrapped)

    def handle(self, array: KnownArray, name: str, written: bool) -> c_void_p:
        """The library's array for an argument, which is wrapped at its first use."""
        if isinstance(array, np.ndarray):
            _check_usable(array, name, written)
            if self._copies_inputs:
                copy = self._context._small_copies.of(array, self._context._worker.handle)
                self._copies.setdefault(copy.value, name)
                return copy
        if isinstance(array, Array):
            if array._context is not self._context:
                raise ArgumentError(f"{name} belongs to another context; pass its numpy()")
            return self._own_handle(array, name, written)
        key = identity(array.located if isinstance(array, Foreign) else array)
        if key not in self._wrapped:
            self._wrapped[key] = self._lend(array, name)
        wrapped = self._wrapped[key]
        if written and not wrapped.written:
            self._mark_written(wrapped, array, name)
        return wrapped.handle

    def refuse_overlaps(self) -> None:
        """Refuses two arguments that share memory or a part of a file, if either is written. It
        must be called after the last `handle`, and before any launch is recorded."""
        listed = list(self._wrapped.values())
        if pair := find_overlap([(wrapped.values, wrapped.written) for wrapped in listed]):
            raise _overlap_error(listed[pair[1]].name, listed[pair[0]].name)

    def _own_handle(self, array: Array, name: str, written: bool) -> c_void_p:
        """A kernel takes whole arrays, so it reads a copy of a slice or of a reshaped Array."""
        owner = array._owner
        if array._selection != owner._selection:
            if written or id(owner) in self._written_ids:
                raise ArgumentError(
                    f"{name} is a slice or a reshape of an Array that would be written; give the "
                    "kernel its copy(), and assign results back, as in x[1:] = part"
                )
            owner = array._temporary()
            self._temporaries.append(owner)
        handle = owner._unviewed_handle(name)
        if written:
            owner._before_write()
        self._context._name(owner, name)
        return handle

    def _attempt(self, function: Callable[..., T], *arguments: Any) -> tuple[T] | None:
        """Each array must be given back, whatever has happened to the others."""
        try:
            return (function(*arguments),)
        except Error as failure:
            self._failures.append(failure)
            return None

    def _lend(self, array: NDArray[Any] | Foreign, name: str) -> _Wrapped:
        if isinstance(array, np.ndarray) and _is_plain(array):
            return _Wrapped(name, array, self._wrap(array, name), None)
        worker, foreign = self._context._worker, as_foreign(array, name, written=False)
        store = Store(worker, foreign, name, is_output=False)
        handle = create("spw_array_open", worker.handle, byref(store.open()))
        return _Wrapped(name, foreign.located, handle, store)

    def _mark_written(self, wrapped: _Wrapped, given: NDArray[Any] | Foreign, name: str) -> None:
        if wrapped.store:
            # The handle that was given for reading may be a read-only one.
            foreign = as_foreign(given, name, written=True)
            wrapped.output = Store(self._context._worker, foreign, name, is_output=True)
        else:
            # A long chain starts to run while it is still being recorded. With this hint, those
            # passes download their results while kernels run.
            call("spw_array_prefetch", wrapped.handle)
        own = {each.store for each in self._wrapped.values() if each.store}
        refuse_loaded(self._context, wrapped.values, name, own)
        wrapped.written = True

    def _deliver_to_stores(self, saves: bool) -> None:
        """Runs the launches, whose results go to their stores meanwhile. Large results come first,
        since a small one is often complete only when its pass has ended."""
        worker = self._context._worker
        snapshots: list[c_void_p] = []
        stored = [(-_nbytes(w.store.foreign), w) for w in self._wrapped.values() if w.store]
        for _, wrapped in sorted(stored, key=lambda pair: pair[0]):
            is_written = load().spw_array_description(wrapped.handle).contents.written
            if saves and wrapped.output and is_written and not self._failures:
                output = wrapped.output.open()
                made = self._attempt(
                    create, "spw_snapshot_create_in", wrapped.handle, byref(output)
                )
                snapshots += made or ()
            self._attempt(call, "spw_array_discard", wrapped.handle)
        self._attempt(call, "spw_finish", worker.handle)
        for snapshot in snapshots:
            self._attempt(call, "spw_snapshot_save", snapshot)

    def _wrap(self, values: NDArray[Any], name: str) -> c_void_p:
        arguments = values.ctypes.data, *c_layout(values.dtype, values.shape)
        try:
            return create("spw_array_wrap", self._context._worker.handle, *arguments)
        except ArgumentError:
            # The library finds overlapping memory, but does not know the names.
            for other in self._wrapped.values():
                if find_overlap([(values, True), (other.values, True)]):
                    raise _overlap_error(name, other.name) from None
            raise
