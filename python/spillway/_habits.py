"""NumPy's operators, functions and methods on an Array. They run on the caller's thread.

What an expression cannot do is left to NumPy, which asks for the values through `__array__`.

A result is an Array that an operator or one of NumPy's functions gave. Code that knows only NumPy
takes it for an ndarray or a scalar, so a result does on the host whatever else those can do.
"""

import functools
import logging
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from spillway import _ufuncs
from spillway._errors import ArgumentError
from spillway._expression import Node, constant
from spillway._indexing import UnsupportedIndexError
from spillway._on_host import (
    LARGE_BYTES,
    WRITING_FUNCTIONS,
    WRITING_METHODS,
    Fetchable,
    cannot_write,
    note_copy,
    on_host,
    read_only_copy,
)
from spillway._ufuncs import UnsupportedError, checked_dtype

if TYPE_CHECKING:
    from spillway._array import Array

Axis = int | tuple[int, ...] | None

_REDUCTIONS = {"sum", "mean", "var", "std", "min", "max", "amin", "amax", "argmin", "argmax"}
_REDUCTIONS |= {"any", "all"}
_OF_THE_SHAPE = {np.empty_like, np.zeros_like, np.ones_like, np.full_like}
# What NumPy's functions that write to their first argument call it.
_FIRST_PARAMETERS = ("dst", "a", "arr", "x")
_IN_PLACE = "add sub mul truediv floordiv mod pow lshift rshift and or xor"

_log = logging.getLogger("spillway")


class _NotAnOperandError(TypeError):
    """The other side of the operation may know what to do."""


class Habits(NDArrayOperatorsMixin, Fetchable):
    """The base class of Array, and of nothing else."""

    @property
    def _array(self) -> "Array":
        return cast("Array", self)

    # ---- Shapes and types

    @property
    def ndim(self) -> int:
        return len(self._array.shape)

    @property
    def nbytes(self) -> int:
        return self._array.size * self._array.dtype.itemsize

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self._array.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """A view, as in NumPy. A single element is a copy, since NumPy gives a scalar."""
        if self._array._kept is not None:
            return self._array._kept[index]
        try:
            view = self._array._select(self._array._selection.indexed(index))
        except UnsupportedIndexError:
            if not self._array._owner._is_result:
                raise
            return read_only_copy(self)[index]
        is_scalar = not view.shape and ... not in (index if isinstance(index, tuple) else (index,))
        return view._snapshot() if is_scalar else view

    def __setitem__(self, index: Any, value: Any) -> None:
        is_mask = getattr(index, "dtype", None) == np.bool_ and index.shape == self._array.shape
        # Unlike an ndarray, a list has no type of its own, and its numbers must fit this one.
        value = np.array(value, self._array.dtype) if isinstance(value, list | tuple) else value
        if is_mask and not np.ndim(value):
            is_number = isinstance(value, int | float)
            value = (
                np.array(value, self._array.dtype) if is_number else value.astype(self._array.dtype)
            )
            index, value = ..., np.where(index, value, self._array)
        target = self._array._select(self._array._selection.indexed(index))
        build = functools.partial(_ufuncs.cast, dtype=checked_dtype(target.dtype))
        target._derive(build, [self._operand(value)], out=target)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"an Array has no attribute {name!r}")
            if name in WRITING_METHODS or not self._owner._is_result:
                raise AttributeError(f"an Array has no {name}; use that of its numpy() or view()")
            return getattr(read_only_copy(self)[()], name)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        """A view of the same elements in another shape."""
        if self._array._kept is not None:
            return self._array._kept.reshape(*shape, order=order)
        if order not in ("C", "A"):
            raise UnsupportedError("an Array is reshaped in C order only; reshape its numpy()")
        selection = self._array._selection.reshaped(shape[0] if len(shape) == 1 else shape)
        return self._array._select(selection)

    def ravel(self, order: Any = "C") -> Any:
        return self.reshape(-1, order="C" if order == "K" else order)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Any:
        if not copy and self._array.dtype == dtype:
            return self._array
        try:
            build = functools.partial(_ufuncs.cast, dtype=checked_dtype(dtype))
            return self._array._derive(build, [self._operand(self)])
        except UnsupportedError:
            if not self._array._owner._is_result:
                raise
            return np.asarray(self).astype(dtype)

    def copy(self) -> Any:
        """Like any expression, it takes no memory until it is used or the original is written."""
        return self.astype(self._array.dtype)

    def tolist(self) -> Any:
        return self._array.numpy().tolist()

    # ---- Reductions, which only record

    def sum(self, axis: Axis = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("sum", axis, out, dtype=dtype, **more)

    def mean(self, axis: Axis = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("mean", axis, out, dtype=dtype, **more)

    def var(self, axis: Axis = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("var", axis, out, dtype=dtype, **more)

    def std(self, axis: Axis = None, dtype: Any = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("std", axis, out, dtype=dtype, **more)

    def min(self, axis: Axis = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("min", axis, out, **more)

    def max(self, axis: Axis = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("max", axis, out, **more)

    def argmin(self, axis: int | None = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("argmin", axis, out, **more)

    def argmax(self, axis: int | None = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("argmax", axis, out, **more)

    def any(self, axis: Axis = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("any", axis, out, **more)

    def all(self, axis: Axis = None, out: Any = None, **more: Any) -> Any:
        return self._reduce("all", axis, out, **more)

    def _reduce(self, name: str, axis: Axis, out: Any, **options: Any) -> Any:
        if isinstance(out, Habits):
            raise UnsupportedError(
                f"{name} makes its own result; assign that, as in out[...] = ..."
            )
        self._refuse_loaded(out)
        try:
            if out is not None:
                raise UnsupportedError
            return _reduce(self._operand(self), name, axis, **options)
        except UnsupportedError:
            return getattr(np.asarray(self), name)(axis=axis, out=out, **options)

    # ---- Elementwise functions

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:  # noqa: A002
        (out,) = out if isinstance(out, tuple) else (out,)
        self._refuse_loaded(out)
        result = self.copy()
        for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
            if type(bound) is int and result.dtype.kind in "iu":
                limits = np.iinfo(result.dtype)
                is_beyond = bound < limits.min if ufunc is np.maximum else bound > limits.max
                bound = None if is_beyond else bound  # noqa: PLW2901
            result = result if bound is None else ufunc(result, bound)
        if out is None:
            return result
        _check_cast("clip", result.dtype, out.dtype)
        out[...] = result
        return out

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        self._refuse_loaded(out)
        if (
            out is not None
            or not 0 <= decimals <= sys.float_info.max_10_exp
            or self._array.dtype.kind not in "iuf"
        ):
            return on_host(np.round, [self], decimals=decimals, out=out)
        if self._array.dtype.kind != "f":
            return self.copy()
        return np.rint(self * 10.0**decimals) / 10.0**decimals if decimals else np.rint(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        self._refuse_loaded(*options.get("out", ()), inputs[0] if method == "at" else None)
        try:
            if method != "__call__":
                raise UnsupportedError
            if ufunc is np.divmod and not options:
                return np.floor_divide(*inputs), np.remainder(*inputs)
            return self._apply(ufunc, inputs, **options)
        except _NotAnOperandError:
            return NotImplemented
        except UnsupportedError:
            if method == "at" and isinstance(inputs[0], Habits):
                raise cannot_write(f"{ufunc.__name__}.at") from None
        return on_host(getattr(ufunc, method), inputs, **options)

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            try:
                return self._array._derive(_ufuncs.where, [*map(self._operand, arguments)])
            except (UnsupportedError, _NotAnOperandError):
                return on_host(function, arguments)
        name = function.__name__
        first = (options[key] for key in (*_FIRST_PARAMETERS, *options) if key in options)
        target = arguments[0] if arguments else next(first)
        is_array = isinstance(target, Habits)
        if is_array and (
            name in WRITING_FUNCTIONS or (name == "nan_to_num" and not options.get("copy", True))
        ):
            raise cannot_write(name)
        if isinstance(options.get("out"), Habits) and name != "clip":
            raise cannot_write(name)
        self._refuse_loaded(options.get("out"), target if name in WRITING_FUNCTIONS else None)
        if is_array and arguments and function in _OF_THE_SHAPE:
            model = np.broadcast_to(np.zeros((), target.dtype), target.shape)
            return function(model, *arguments[1:], **options)
        if function is np.ravel and len(arguments) + len(options) == 1:
            return target.ravel()
        result = self._call_numpys_own(function, arguments, options)
        is_number = name in _REDUCTIONS and isinstance(result, Habits) and not result.ndim
        return result.numpy()[()] if is_number else result

    def _refuse_loaded(self, *targets: object) -> None:
        """Takes what NumPy is about to write on the host."""
        for target in targets:
            if isinstance(target, np.ndarray):
                self._array._context._refuse_loaded(target, "an ndarray")

    def _call_numpys_own(self, function: Any, arguments: Any, options: Any) -> Any:
        """NumPy's own code calls the method of that name, where there is one."""
        own, context = getattr(function, "_implementation", None), self._array._context
        before = context._unnoted_bytes
        try:
            return own(*arguments, **options) if own else NotImplemented
        except UnsupportedIndexError:
            return on_host(function, arguments, **options)
        finally:
            # Many small Arrays, such as the rows of one, make a large copy too.
            note_copy(context._unnoted_bytes - before)
            context._unnoted_bytes = before

    def _apply(
        self, ufunc: np.ufunc, inputs: Sequence[Any], out: Any = (None,), **options: Any
    ) -> "Array":
        target = out[0]
        is_plain = options.keys() <= {"dtype", "casting"} and isinstance(target, Habits | None)
        if not is_plain or not _ufuncs.is_supported(ufunc):
            raise UnsupportedError
        operands = [*map(self._operand, inputs)]
        typed = [
            constant(0, each._array.dtype) if isinstance(each, Habits) else each
            for each in operands
        ]
        dtype = _ufuncs.result_dtype(ufunc, typed, **options)
        stored = dtype if target is None else checked_dtype(target._array.dtype)
        _check_cast(ufunc.__name__, dtype, stored, options.get("casting", "same_kind"))
        bits = _exponent_bits(operands[1]) if ufunc is np.power and dtype.kind != "f" else 0

        def build(*values: _ufuncs.Value) -> Node:
            return _ufuncs.cast(_ufuncs.apply(ufunc, values, dtype, bits), stored)

        return self._array._derive(build, operands, out=target)

    def _operand(self, value: Any) -> Any:
        """An Array, a constant or a weak number. An ndarray is copied, since it may change before
        the expression runs."""
        if self._array._kept is not None:
            raise UnsupportedError("the context is closed; compute on the Array's numpy()")
        if isinstance(value, Habits):
            if value._array._context is not self._array._context:
                raise ArgumentError("the Arrays belong to two contexts; pass the numpy() of one")
            checked_dtype(value._array.dtype)
            return value
        if isinstance(value, int | float) and not isinstance(value, bool | np.generic):
            return int(value) if isinstance(value, int) else float(value)
        if not isinstance(value, np.ndarray | np.generic | bool | complex | list | tuple | range):
            if hasattr(value, "shape") and not hasattr(value, "__array_ufunc__"):
                kind = f"{type(value).__module__}.{type(value).__name__}"
                raise TypeError(f"a {kind} is no operand; give it to Context.load")
            raise _NotAnOperandError(f"a {type(value).__name__} is no operand for an Array")
        if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            raise UnsupportedError(f"a {type(value).__name__} is no operand; use np.asarray")
        values = np.asarray(value)
        dtype = checked_dtype(values.dtype.newbyteorder("="))
        if values.nbytes > LARGE_BYTES:
            _log.warning(
                "an ndarray of %d MiB is copied, since it could change before the expression runs; "
                "Context.load would read it in place",
                values.nbytes >> 20,
            )
        return self._array._context.array(values) if values.shape else constant(values, dtype)

    # ---- An Array as a Python object, and as a number

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compare(np.equal, other, self is other)

    def __ne__(self, other: object) -> Any:
        return self._compare(np.not_equal, other, self is not other)

    def _compare(self, ufunc: np.ufunc, other: object, by_identity: bool) -> Any:
        """Lists compare their items and then ask for the truth. So that they can hold the Arrays
        that a context makes, the comparison of two of those has the truth of `is`."""
        are_plain = isinstance(other, Habits) and self._array._is_plain and other._array._is_plain
        try:
            result = self._apply(ufunc, (self, other))
        except _NotAnOperandError:
            return NotImplemented
        except (UnsupportedError, ValueError) as error:
            if are_plain:
                _note_identity()
                return by_identity
            if isinstance(error, ValueError):
                raise
            values = np.asarray(self)
            return on_host(values.__eq__ if ufunc is np.equal else values.__ne__, [other])
        if are_plain:
            result._identity = by_identity
        return result

    def __contains__(self, value: Any) -> bool:
        return bool(np.equal(self._array, value).any())

    def __bool__(self) -> bool:
        if self._array._identity is not None:
            _note_identity()
            return self._array._identity
        # `if array:` may be a test for None.
        if self._array._is_plain:
            if self._array.size == 1:
                _log.warning("an Array counts as true whatever its value; test its item() instead")
            return True
        if self._array.size != 1:
            raise ValueError(
                f"an Array of {self._array.size} elements is neither true nor false; use its any() "
                "or all()"
            )
        return bool(self._array.item())

    def __float__(self) -> float:
        return float(self._array.item())

    def __int__(self) -> int:
        return int(self._array.item())

    def __index__(self) -> int:
        if self.ndim or self._array.dtype.kind not in "iu":
            raise TypeError("only an Array of integers without axes can be an index")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._array.item(), digits)

    def __format__(self, how: str) -> str:
        return format(self._array.item(), how) if how else str(self)


def _in_place(name: str) -> Callable[[Habits, Any], Any]:
    """NumPy's scalars never change, so `total += x` must leave the other names of `total` alone."""

    def method(self: Habits, other: Any) -> Any:
        is_scalar = self._array._is_result and not self.ndim
        return getattr(NDArrayOperatorsMixin, f"__{'' if is_scalar else 'i'}{name}__")(self, other)

    return method


for _name in _IN_PLACE.split():
    setattr(Habits, f"__i{_name}__", _in_place(_name))


def _check_cast(
    name: str, dtype: np.dtype[Any], stored: np.dtype[Any], casting: Any = "same_kind"
) -> None:
    if not np.can_cast(dtype, stored, casting):
        raise TypeError(f"cannot cast the {dtype} of {name} to {stored}; use astype")


def _note_identity() -> None:
    _log.warning(
        "`==` or `!=` between two Arrays tells here whether they are one object; write `is` for "
        "that, or np.equal(a, b).all() to compare their values"
    )


def _exponent_bits(exponent: Any) -> int:
    """An integer power refuses negative exponents at once, so an Array of them is read now."""
    if not isinstance(exponent, Habits):
        least = greatest = int(getattr(exponent, "value", exponent))
    elif exponent._array.size:
        least, greatest = map(int, [exponent.min(), exponent.max()])
    else:
        return 0
    if least < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return greatest.bit_length()


def _reduce(array: "Array", name: str, axis: Axis, keepdims: bool = False, **options: Any) -> Any:
    ddof = options.pop("ddof", 0) if name in ("var", "std") else 0
    ddof = options.pop("correction", ddof) if name in ("var", "std") else 0
    if options.keys() - {"dtype"}:
        raise UnsupportedError
    # NumPy checks the axes, and tells the type, on at most one element.
    sample = np.ones([min(length, 1) for length in array.shape], array.dtype)
    dtype = checked_dtype(getattr(sample, name)(axis=axis, **options).dtype)
    given = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = tuple(operator.index(each) for each in given) if array.ndim else ()
    if name in ("any", "all"):
        misses = array.astype(bool) if name == "any" else ~array.astype(bool)
        count = misses._record_reduction("sum", axes, keepdims, np.dtype(np.int64))
        return count != 0 if name == "any" else count == 0
    if options.get("dtype") is not None:
        if dtype.kind == "b" or (dtype.kind != "f" and name != "sum"):
            raise UnsupportedError
        # The library sums in doubles in any case, so only a conversion that loses is needed.
        is_needless = array.dtype.kind == "f" and np.can_cast(array.dtype, dtype)
        array = array if is_needless else array.astype(dtype, copy=False)
    if not ddof:
        return array._record_reduction(name, axes, keepdims, dtype)
    count = math.prod(array.shape[each] for each in axes)
    factor = count / (count - ddof) if count > ddof else math.inf
    variance = array._record_reduction("var", axes, keepdims, None) * factor
    return (np.sqrt(variance) if name == "std" else variance).astype(dtype)
