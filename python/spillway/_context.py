"""A device with its budget: where arrays and kernels are made, and launches are run."""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from ctypes import byref, c_char_p, c_void_p, sizeof
from typing import Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from spillway import _abi
from spillway._aliases import loaded_file
from spillway._array import Array
from spillway._conversions import (
    FileName,
    Shape,
    byte_count,
    c_layout,
    c_string,
    natural,
    naturals,
    type_of,
)
from spillway._errors import ArgumentError, Error, OutOfMemoryError
from spillway._expression import Node, render
from spillway._formula import Formula, Operand, Scalar, refuse_numpy_keywords, take_axes
from spillway._kernel import Kernel, Launch
from spillway._library import call, create, load
from spillway._reports import ArrayReport, Report, array_report, copy_report
from spillway._small_copies import SmallCopies
from spillway._stores import Foreign, Sliceable, Store, Tensor, computed, host_array, open_inputs
from spillway._worker import Worker
from spillway._wrapping import AnyArray, Wrapping, as_foreign, refuse_loaded, refuse_mask

Out = TypeVar("Out", bound=AnyArray)
Reduction = Literal["sum", "mean", "min", "max", "argmin", "argmax", "var", "std"]


def _c_strings(texts: Iterable[FileName]) -> Any:
    encoded = [*map(c_string, texts), None]
    return (c_char_p * len(encoded))(*encoded)


def _foreign_for(method: str, given: object, name: str, written: bool) -> Foreign:
    array = None if isinstance(given, Array) else host_array(given, name)
    if array is None:
        raise TypeError(
            f"{method} takes a file's name, or an object with a shape, a dtype and slicing, not "
            f"{type(given).__name__}"
        )
    return as_foreign(array, name, written)


class Context:
    """Any thread may use a context, and calls take turns. Notes go to the logger "spillway".

    `device`, `memory` and `host_memory` are as on the command line. `progress` is called between
    tiles, on another thread; an exception from it stops the run and reaches the caller.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        memory: int | str | None = None,
        host_memory: int | str | None = None,
        progress: Callable[[Report], object] | None = None,
    ) -> None:
        budgets = byte_count(memory, "memory"), byte_count(host_memory, "host_memory")
        options = _abi.Options(sizeof(_abi.Options), c_string(device), *budgets)
        self._named: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._ndarray_reports: list[ArrayReport] = []
        self._small_copies = SmallCopies()
        # A file stays listed when its Arrays are gone, since recorded launches may still read it.
        self._loaded_files: dict[Hashable, weakref.WeakValueDictionary[int, Array]] = {}
        self._small_results: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._unnoted_bytes = 0  # of small Arrays that NumPy has copied to the host
        self._worker = Worker(progress)
        self._worker.when_collected(self, self._worker.mark_closed)
        self._worker.open(options)

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            self._small_results.clear()
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Context cannot be copied or pickled; create another instead")

    def close(self) -> None:
        """Frees the context's arrays and kernels, and drops launches that have not run. Views stay
        valid: nothing is freed until the last view is gone. Small results of NumPy's operators and
        functions are first computed, and stay readable."""
        try:
            for result in list(self._small_results.values()):
                # A result that cannot be computed is an error only for whoever asks for it.
                with contextlib.suppress(Error):
                    result._kept = result.numpy()
        finally:
            self._small_results.clear()
            self._worker.close()

    def report(self) -> Report:
        """Covers the launches that have run, and runs none."""
        return self._worker.run(self._report)

    def finish(self) -> None:
        """Runs every recorded launch and waits. Results may stay on the device."""
        self._worker.run(lambda: call("spw_finish", self._worker.handle))

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array of zeros, which takes no memory until it is used."""
        return self._worker.run(lambda: self._zeros(naturals(shape, "shape"), np.dtype(dtype)))

    def array(self, values: ArrayLike | Tensor) -> Array:
        """A copy of the values, whatever their strides and byte order."""
        values = computed(values)
        refuse_mask(values, "the array")
        is_only_tensor = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
        source = np.asarray(host_array(values, "the array") if is_only_tensor else values)

        def work() -> Array:
            array = self._zeros(source.shape, source.dtype.newbyteorder("="))
            array._fill(source)
            return array

        return self._worker.run(work)

    def load(
        self,
        path: FileName | Sliceable | Tensor,
        dtype: DTypeLike | None = None,
        *,
        offset: int | None = None,
    ) -> Array:
        """A file, or an object with a shape, a dtype and slicing. It is read as needed and never
        written, and must not change while the array lives. `dtype` is that of a raw file's
        elements, or the one to convert another file to. With `offset`, a file of any name is raw
        from that byte on."""
        if not isinstance(path, str | bytes | os.PathLike):
            if offset is not None:
                raise ArgumentError("only a raw file takes an offset; leave it out")
            return self._load_object(path, dtype)
        options = _abi.LoadOptions(sizeof(_abi.LoadOptions))
        if dtype is not None:
            options.type, options.cast = type_of(np.dtype(dtype).newbyteorder("=")), True
            options.big_endian = not np.dtype(dtype).isnative
        if offset is not None:
            options.format, options.offset = _abi.Format.RAW, natural(offset, "offset")
        if options.type == _abi.Type.STRUCT:
            raise ArgumentError(
                "load cannot read records by a dtype; use np.memmap, or np.fromfile and array()"
            )
        name = c_string(path) or b""
        return self._worker.run(lambda: self._load_file(name, options))

    def kernel(
        self,
        path: FileName,
        name: str | None = None,
        *,
        source: str | None = None,
        access: str | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[FileName] = (),
        compiler_flags: str | None = None,
        trust: bool = False,
    ) -> Kernel:
        """Compiles a kernel of a .cl or .cu file; `name` is needed if it has several. With
        `source`, the path only names the text. `access` wins over the kernel's declaration. With
        `trust`, the first launch does not test an unproved declaration on a sample."""
        if isinstance(include_dirs, str):
            raise TypeError("include_dirs takes a list of folders, not one string")
        if not isinstance(defines, Mapping | None):
            raise TypeError("defines takes a dict of names and values, such as {'N': 4}")
        macros = (f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in (defines or {}).items())
        options = _abi.KernelOptions(
            size=sizeof(_abi.KernelOptions),
            source=c_string(source),
            access=c_string(access),
            defines=_c_strings(macros),
            include_dirs=_c_strings(include_dirs),
            compiler_flags=c_string(compiler_flags),
            trust=trust,
        )
        arguments = self._worker.handle, c_string(path), c_string(name), byref(options)
        return self._worker.run(lambda: Kernel(self, create("spw_kernel_load", *arguments)))

    def run(self, launches: Iterable[Launch]) -> None:
        """Launches in order, as one chain that shares its trips over the bus. NumPy arrays are used
        in place and hold their results on return; with none, this only records."""
        # A generator is used up first, because it could touch an ndarray that is already wrapped.
        listed = list(launches)
        for launch in listed:
            if not isinstance(launch, Launch):
                raise TypeError(f"run takes what Kernel.bind returns, not {type(launch).__name__}")
            if launch._kernel._context is not self:
                raise ArgumentError(f"{launch._kernel!r} belongs to another context; load it here")
        self._worker.run(lambda: self._record(listed))

    @overload
    def map(
        self,
        expression: str,
        /,
        *,
        out: Out,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Operand,
    ) -> Out: ...

    # A type cannot say "at least one operand is an ndarray". The overload without ndarrays comes
    # first instead, so that the last overload catches the calls that have one.
    @overload
    def map(  # type: ignore[overload-overlap]
        self,
        expression: str,
        /,
        *,
        out: None = None,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Array | Scalar,
    ) -> Array: ...

    @overload
    def map(
        self,
        expression: str,
        /,
        *,
        out: None = None,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Operand,
    ) -> NDArray[Any]: ...

    def map(
        self,
        expression: str,
        /,
        *,
        out: AnyArray | None = None,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Operand,
    ) -> AnyArray:
        """A C expression for every element. The result is `out`, else an ndarray if an operand is
        one, else an `Array`. `count` gives the length where no array does."""
        refuse_numpy_keywords(None, expression, operands)
        return self._worker.run(lambda: Formula(self, expression, operands, dtype, count).map(out))

    def reduce(
        self,
        reduction: Reduction,
        expression: str,
        /,
        *,
        lanes: int | None = None,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Operand,
    ) -> Any:
        """Combines an expression's values into a NumPy scalar. `axis` and `keepdims` are as in
        NumPy, unless the expression uses those names. With `lanes`, the result is an ndarray, and
        element `i` counts towards `i % lanes`."""
        axes = take_axes(expression, operands)
        refuse_numpy_keywords(reduction, expression, operands)
        arguments = self, expression, operands, dtype, count
        return self._worker.run(lambda: Formula(*arguments).reduce(reduction, lanes, *axes))

    def record_reduce(
        self,
        reduction: Reduction,
        expression: str,
        /,
        *,
        lanes: int | None = None,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        **operands: Operand,
    ) -> Array:
        """As `reduce`, but the result is an `Array`, which without an axis has one element for each
        lane. Unless an operand is an ndarray, this only records, and reductions that are read
        later share their trips over the bus."""
        axes = take_axes(expression, operands)
        refuse_numpy_keywords(reduction, expression, operands)
        arguments = self, expression, operands, dtype, count
        return self._worker.run(lambda: Formula(*arguments).record_reduce(reduction, lanes, *axes))

    def _load_object(self, given: object, dtype: DTypeLike | None) -> Array:
        name = f"the {type(given).__name__} that was loaded"
        foreign = _foreign_for("load", given, "the array", written=False)
        if dtype is not None and np.dtype(dtype) != foreign.dtype:
            raise ArgumentError(f"{name} holds {foreign.dtype}; convert it with astype afterwards")

        def work() -> Array:
            store = Store(self._worker, foreign, name, is_output=False).open()
            handle = create("spw_array_open", self._worker.handle, byref(store))
            return Array(self, handle, (foreign.dtype, foreign.shape))

        return self._worker.run(work)

    def _save_target(self, given: object) -> bytes | Foreign:
        if isinstance(given, str | bytes | os.PathLike):
            return c_string(os.fsdecode(given)) or b""
        return _foreign_for("save", given, "the target", written=True)

    def _refuse_loaded(self, target: NDArray[Any], name: str) -> None:
        if self._loaded_files or open_inputs(self._worker):
            self._worker.run(lambda: refuse_loaded(self, target, name))

    # The methods below run on the context's worker thread.

    def _load_file(self, path: bytes, options: _abi.LoadOptions) -> Array:
        handle = create("spw_array_load", self._worker.handle, path, byref(options))
        array = Array(self, handle)
        # A file that had to be converted has been read whole by now.
        if load().spw_array_description(handle).contents.backing == _abi.Backing.FILE:
            readers = self._loaded_files.setdefault(
                loaded_file(path), weakref.WeakValueDictionary()
            )
            readers[id(array)] = array
        return array

    def _snapshot_in(self, array: Array, target: Foreign) -> c_void_p:
        if (array.dtype, array.shape) != (target.dtype, target.shape):
            raise ArgumentError(
                f"the array is {array.dtype} of shape {array.shape}, but the target is "
                f"{target.dtype} of shape {target.shape}; use astype or reshape first"
            )
        refuse_loaded(self, target.located, "the target")
        store = Store(self._worker, target, "the target", is_output=True).open()
        return create("spw_snapshot_create_in", array._handle, byref(store))

    def _name(self, array: Array, name: str) -> None:
        """An array goes into the report under the first name that it gets."""
        array._name = array._name or name
        self._named[id(array)] = array

    def _formula(self, expression: str, operands: Mapping[str, Any], dtype: DTypeLike) -> Formula:
        return Formula(self, expression, operands, dtype, None)

    def _formula_of(self, node: Node, rank: int) -> Formula:
        return self._formula(*render(node, rank), node.dtype)

    def _report(self) -> Report:
        totals = copy_report(load().spw_context_report(self._worker.handle).contents)
        owned = [array_report(array._name, array._handle) for array in self._named.values()]
        lent = self._ndarray_reports or self._small_copies.latest_reports()
        return dataclasses.replace(totals, arrays=(*owned, *lent))

    def _zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        handle = create("spw_array_create", self._worker.handle, *c_layout(dtype, shape))
        return Array(self, handle, (dtype, shape))

    def _record(self, launches: list[Launch]) -> None:
        distinct = dict.fromkeys(launches)
        with Wrapping(self, (a for launch in distinct for a in launch._arrays())) as wrapping:
            # Every ndarray is wrapped first, so that an unusable one is refused before any launch.
            calls = {launch: launch._resolve(wrapping) for launch in distinct}
            wrapping.refuse_overlaps()
            for done, launch in enumerate(launches):
                try:
                    self._worker.check_wanted()
                    launch._submit("spw_launch", calls[launch])
                except Exception as error:
                    # The output of half a chain would pass for a result, and a second attempt would
                    # repeat the launches that were accepted.
                    for each in calls if done else ():
                        each._poison_results(f"at launch {done + 1} of {len(launches)}: {error}")
                    if isinstance(error, OutOfMemoryError):
                        _raise_for_largest_need({each: calls[each] for each in launches[done:]})
                    raise


def _raise_for_largest_need(calls: dict[Launch, list[tuple[Any, ...]]]) -> None:
    """The first launch has been refused for lack of memory. If a later launch needs even more, this
    raises that launch's refusal, so that the message names a budget that serves the whole chain."""
    needs = {}
    for launch, bindings in calls.items():
        # A launch with a mistake of another kind is reported once the budget is large enough.
        with contextlib.suppress(Error, TypeError):
            needs[launch] = launch._least_budget(bindings)
    neediest = max(needs, key=needs.__getitem__, default=None)
    if neediest and needs[neediest] > needs.get(next(iter(calls)), 0) > 0:
        neediest._submit("spw_launch", calls[neediest])
