"""The calls of spillway.h that the Python package does not offer, made on the package's objects.

The package hides explicit lifetimes, lasting bindings and shared regions on purpose, and it refuses
some misuse before the library sees it. Tests and benchmarks come here for those things only.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_void_p, sizeof
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway import Array, Context, Grid, Kernel, _abi, _library
from spillway._abi import Access, Format, Sharing
from spillway._array import Memory
from spillway._conversions import FileName, c_layout, c_string, type_of


def _handle(value: Any) -> Any:
    return value._worker.handle if isinstance(value, Context) else getattr(value, "_handle", value)


def on_worker(owner: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function on the only thread that may use the context of `owner`. The package's
    objects among the arguments are replaced by their handles."""
    worker = getattr(owner, "_context", owner)._worker
    return worker.run(functools.partial(function, *map(_handle, arguments)))


def call(name: str, owner: Any, *arguments: Any) -> None:
    """Calls a function whose first argument is a context or belongs to one, and raises failures."""
    on_worker(owner, _library.call, name, owner, *arguments)


def create(name: str, owner: Any, *arguments: Any) -> Any:
    """Like `call`, for a function whose last parameter receives a pointer."""
    return on_worker(owner, _library.create, name, owner, *arguments)


def result(name: str, owner: Any, *arguments: Any) -> Any:
    """Like `call`, but returns whatever the function returns, a failing status too."""
    return on_worker(owner, getattr(_library.load(), name), owner, *arguments)


def snapshot(pointer: Any) -> SimpleNamespace:
    """A copy of the fields of a struct that the library owns."""
    fields = {name: getattr(pointer.contents, name) for name, _ in pointer.contents._fields_}
    for name, value in fields.items():
        if isinstance(value, bytes):
            fields[name] = value.decode(errors="replace")
        elif isinstance(value, ctypes.Array):
            fields[name] = tuple(value)
    return SimpleNamespace(**fields)


def open_context(
    device: str | None = None,
    memory: int | None = None,
    *,
    progress: Callable[[SimpleNamespace], bool] | None = None,
    trace: Callable[[SimpleNamespace], None] | None = None,
    dry: bool = False,
) -> Context:
    """A context as a C program has it: messages name settings as spillway.h does, there is no
    progress callback unless one is given, and that callback cancels by returning False."""
    context, library = Context(), _library.load()
    options = _abi.Options(sizeof(_abi.Options), c_string(device), memory or 0)
    worker = context._worker
    options.note = worker._callbacks[0]
    if progress:
        options.progress = _abi.ProgressCallback(lambda _, report: progress(snapshot(report)))
    if trace:
        options.trace = _abi.TraceCallback(lambda _, event: trace(snapshot(event)))

    def replace_handle() -> None:
        library.spw_set_caller(_abi.Caller.C)
        creation = (
            ("spw_context_create_dry", options, None) if dry else ("spw_context_create", options)
        )
        handle = _library.create(*creation)
        # The options keep the callbacks alive.
        vars(handle)["options"] = options
        library.spw_context_destroy(worker.handle)
        worker.handle = handle

    worker.run(replace_handle)
    return context


@contextlib.contextmanager
def on_this_thread(context: Context) -> Iterator[None]:
    """Within the block, the context's worker sleeps, and the calling thread runs the package's jobs
    itself. A timed stretch then has no waits for another thread, just as in a C program."""
    worker, asleep, wake = context._worker, threading.Event(), threading.Event()

    def sleep() -> None:
        asleep.set()
        wake.wait()

    def run_queued_jobs() -> None:
        """These jobs release the views and destroy the arrays that Python has collected."""
        while not worker._jobs.empty():
            worker._jobs.get().perform()

    def run(work: Callable[[], Any]) -> Any:
        run_queued_jobs()
        outcome = work()
        run_queued_jobs()
        return outcome

    worker._post(sleep)
    try:
        asleep.wait()
        vars(worker)["run"] = run
        yield
    finally:
        vars(worker).pop("run", None)
        wake.set()


def devices() -> list[SimpleNamespace]:
    """Every field of spw_device_info, where `spillway.devices` gives a few."""
    library, listing = _library.load(), _library.create("spw_device_list_create")
    found: list[SimpleNamespace] = []
    while pointer := library.spw_device_list_get(listing, len(found)):
        found.append(snapshot(pointer))
    library.spw_device_list_destroy(listing)
    return found


def report(context: Context) -> SimpleNamespace:
    return snapshot(result("spw_context_report", context))


def device_info(context: Context) -> SimpleNamespace:
    return snapshot(report(context).device)


def device_reports(context: Context) -> list[SimpleNamespace]:
    found: list[SimpleNamespace] = []
    while pointer := result("spw_context_device_report", context, len(found)):
        found.append(snapshot(pointer))
    return found


def plan(context: Context) -> SimpleNamespace:
    found = snapshot(result("spw_context_plan", context))
    found.kernels = [snapshot(found.kernels[i]) for i in range(found.kernel_count)]
    return found


def describe(array: Array) -> SimpleNamespace:
    return snapshot(result("spw_array_description", array))


def new_array(name: str, owner: Any, *arguments: Any) -> Array:
    """Like `create`, for a function that makes an array."""
    context = getattr(owner, "_context", owner)
    handle = create(name, owner, *arguments)
    return context._worker.run(lambda: Array(context, handle))  # type: ignore[no-any-return]


def wrap(context: Context, values: NDArray[Any]) -> Array:
    """An array in the caller's memory that outlasts a call, which the package never allows."""
    if not values.flags.c_contiguous:
        raise ValueError("only arrays in C order can be wrapped")
    layout = c_layout(values.dtype, values.shape)
    array = new_array("spw_array_wrap", context, values.ctypes.data, *layout)
    array._dtype, array._shape = values.dtype, values.shape
    # The handle outlives the array until the worker has destroyed it, and so must the memory.
    vars(array._handle)["memory"] = values
    return array


@contextlib.contextmanager
def acquire(array: Array, mode: Access = Access.READ) -> Iterator[NDArray[Any]]:
    """A view that the package does not know of, so that the library has to refuse its misuse."""
    address = create("spw_array_acquire", array, mode).value
    try:
        nbytes = array.size * array.dtype.itemsize
        yield array._values_in(Memory(address, nbytes, mode != Access.READ))
    finally:
        call("spw_array_release", array)


def overwrite(array: Array, values: Any) -> None:
    with acquire(array, Access.OVERWRITE) as view:
        view[...] = values


def destroy(array: Array) -> None:
    """Destroys an array now and raises its failure. The package is left with a null handle."""
    handle, array._handle.value = array._handle.value, None
    array._context._named.pop(id(array), None)
    on_worker(array, _library.call, "spw_array_destroy", handle)


def save(*outputs: tuple[Array, FileName], file_format: Format = Format.BY_NAME) -> None:
    """Saves all of the arrays or none."""
    listed = [_abi.Output(array._handle, os.fsencode(path), file_format) for array, path in outputs]
    arguments = (_abi.Output * len(listed))(*listed), len(listed)
    on_worker(outputs[0][0], _library.call, "spw_arrays_save", *arguments)


def bind(kernel: Kernel, **arguments: Any) -> Kernel:
    """Changes some bindings and keeps the others, where the package binds all for each launch."""
    for name, value in arguments.items():
        parameter = kernel._find(name)
        if isinstance(value, Region):
            call("spw_bind_region", kernel, parameter.c_name, value)
        else:
            function, *rest = parameter.binding(value)
            call(function, kernel, parameter.c_name, *rest)
    return kernel


def launch(kernel: Kernel, *sizes: Any, **options: Any) -> None:
    """Launches with the bindings that the kernel has. The other arguments are those of a `Grid`."""
    call("spw_launch", kernel, byref(Grid(*sizes, **options)._options))


def reduce(
    context: Context, reduction: str, expression: str, operands: dict[str, Any], **fields: int
) -> Array:
    """Records a reduction without waiting for it. Operands are Arrays or NumPy scalars, and
    `fields` are those of spw_formula."""
    scalars = {k: np.array(v) for k, v in operands.items() if not isinstance(v, Array)}
    listed = [
        _abi.Operand(name.encode(), None, type_of(value.dtype), scalars[name].ctypes.data)
        if name in scalars
        else _abi.Operand(name.encode(), value._handle)
        for name, value in operands.items()
    ]
    head = sizeof(_abi.Formula), expression.encode(), (_abi.Operand * len(listed))(*listed)
    formula = _abi.Formula(*head, len(listed), **fields)
    return new_array("spw_reduce", context, _abi.Reduction[reduction.upper()], byref(formula))


def records_at(address: int, dtype: DTypeLike, count: int = 1) -> NDArray[Any]:
    return np.asarray(Memory(int(address), count * np.dtype(dtype).itemsize, True)).view(dtype)


class Region:
    """A shared region. Its nodes are NumPy records, and its pointers are their addresses."""

    def __init__(self, context: Context, nbytes: int, sharing: Sharing = Sharing.BEST) -> None:
        self._context = context
        self._handle: c_void_p = create("spw_region_create", context, nbytes, sharing)

    def destroy(self) -> None:
        call("spw_region_destroy", self)

    def sharing(self) -> Sharing:
        return Sharing(result("spw_region_sharing", self))

    @contextlib.contextmanager
    def acquire(self, mode: Access = Access.READ) -> Iterator[int]:
        """Yields the root's address, or 0."""
        root = create("spw_region_acquire", self, mode).value
        try:
            yield root or 0
        finally:
            call("spw_region_release", self)

    def allocate(self, dtype: DTypeLike, count: int = 1) -> NDArray[Any]:
        address = create("spw_region_allocate", self, count * np.dtype(dtype).itemsize).value
        return records_at(address, dtype, count)
