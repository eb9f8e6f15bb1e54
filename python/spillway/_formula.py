"""The expressions of map and reduce, with their operands."""

import math
import operator
import re
from collections.abc import Mapping
from ctypes import byref, c_int64, c_uint64, c_void_p, sizeof
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway import _abi
from spillway._array import Array
from spillway._conversions import c_string, natural, type_of
from spillway._errors import ArgumentError
from spillway._expression import Part
from spillway._library import call, create
from spillway._wrapping import AnyArray, KnownArray, Wrapping, as_array

if TYPE_CHECKING:
    from spillway._context import Context

Scalar = float | np.generic
Operand = AnyArray | Scalar


def _typed(value: object, name: str) -> NDArray[Any]:
    """Python's numbers get the type that C gives a literal."""
    if isinstance(value, np.generic | float | bool):
        return np.array(value)
    if not isinstance(value, int):
        raise TypeError(
            f"{name} needs a number, an ndarray or an Array, not {type(value).__name__}"
        )
    for dtype in (np.int32, np.int64, np.uint64):
        if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            return np.array(value, dtype)
    raise ArgumentError(f"{name} does not fit 64 bits; pass a float")


_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
# What to do instead of a keyword that NumPy has and Spillway lacks.
_MAP_ADVICE = {"where": "; choose in the expression, as in 'mask ? x : y'"}
_REDUCE_ADVICE = {
    "initial": "; combine that value with the result",
    "where": "; choose in the expression, as in 'mask ? x : 0'",
    "out": "; it returns its result",
    "lane": "; write lanes",
}


def _changes_nothing(keyword: str, value: Any, reduction: str | None) -> bool:
    """Whether NumPy would give the same result without this keyword."""
    if isinstance(value, np.ndarray) and keyword == "where":
        return bool(value.all())
    if not isinstance(value, int | float | np.generic):
        return False
    harmless = {
        "initial": {"sum": (0,), "min": (np.inf,), "max": (-np.inf,)}.get(reduction or "", ()),
        "where": (True,),
        "lane": (1,),
    }
    return value in harmless.get(keyword, ())


def refuse_numpy_keywords(
    reduction: str | None, expression: str, operands: Mapping[str, Any]
) -> None:
    """Every unknown keyword counts as an operand, and an unused operand only gets a note. A NumPy
    keyword such as `where` asks for a different result, so that one raises an error instead."""
    advice = _MAP_ADVICE if reduction is None else _REDUCE_ADVICE
    for keyword in operands.keys() & advice.keys():
        is_operand = keyword in _NAME.findall(expression)
        if not is_operand and not _changes_nothing(keyword, operands[keyword], reduction):
            method = "map" if reduction is None else "reduce"
            raise TypeError(f"{method} has no keyword '{keyword}'{advice[keyword]}")


def take_axes(expression: str, operands: dict[str, Any]) -> tuple[tuple[int, ...], bool]:
    """Takes `axis` and `keepdims` out of the operands, unless the expression names them."""
    names = _NAME.findall(expression)
    axis = None if "axis" in names else operands.pop("axis", None)
    keepdims = "keepdims" not in names and bool(operands.pop("keepdims", False))
    if axis is None:
        return (), keepdims
    axes = tuple(map(operator.index, axis if isinstance(axis, tuple | list) else (axis,)))
    if not axes or max(map(abs, axes)) >= 2**63:
        raise ArgumentError(f"axis={axis} names no axis; leave it out to reduce along all")
    arrays = (as_array(value, name) for name, value in operands.items())
    is_flat = all(array is None or len(array.shape) <= 1 for array in arrays)
    return () if is_flat and axes in ((0,), (-1,)) else axes, keepdims


def _broadcast_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape that the library will find. Shapes that disagree are left for it to refuse."""
    try:
        others = np.broadcast_shapes(*(shape for shape in shapes if len(shape) > 1))
        flat = [
            s for s in shapes if len(s) <= 1 and not (others and math.prod(s) == math.prod(others))
        ]
        return np.broadcast_shapes(others, *flat)
    except ValueError:
        return max(shapes, key=len)


def _whole(array: KnownArray | Part) -> KnownArray:
    return array.array if isinstance(array, Part) else array


def _view(operand: object) -> _abi.View:
    if not isinstance(operand, Part):
        return _abi.View()
    rank = len(operand.shape)
    return _abi.View(operand.first, rank, (c_uint64 * (rank + 1))(*operand.shape))


class Formula:
    """One call of map or reduce. Its methods run on the context's worker thread."""

    def __init__(
        self,
        context: "Context",
        expression: str,
        operands: Mapping[str, Operand | Part],
        dtype: DTypeLike | None,
        count: int | None,
    ) -> None:
        self._context, self._expression = context, expression
        self._dtype, self._count = dtype, None if count is None else natural(count, "count")
        self._arrays = {k: a for k, v in operands.items() if (a := self._take(v, k)) is not None}
        self._scalars = {k: _typed(v, k) for k, v in operands.items() if k not in self._arrays}

    def map(self, given: Any) -> AnyArray:
        out = self._take(given, "out", written=True)
        if out is None and given is not None:
            raise TypeError(f"out needs an array, not {type(given).__name__}")
        if out is None and any(isinstance(a, np.ndarray) for a in self._arrays.values()):
            shape = _broadcast_shape([array.shape for array in self._arrays.values()])
            given = out = np.empty(shape, self._result_dtype())
        if out is None:
            with Wrapping(self._context) as wrapping:
                struct = self._struct(wrapping, self._arrays, self._known_count(None))
                result = self._record("spw_map", byref(struct))
                self._context._name(result, "out")
                return result
        with Wrapping(self._context, [*self._inputs(), (_whole(out), True)]) as wrapping:
            struct = self._struct(wrapping, self._arrays, self._known_count(out), out)
            wrapping.refuse_overlaps()
            call("spw_map", self._context._worker.handle, byref(struct), None)
        return cast(AnyArray, given)

    def record_map(self) -> c_void_p:
        """The handle of a new array. All array operands must be parts."""
        with Wrapping(self._context) as wrapping:
            struct = self._struct(wrapping, self._arrays, 0)
            return create("spw_map", self._context._worker.handle, byref(struct))

    def reduce(
        self, reduction: str, lanes: int | None, axes: tuple[int, ...], keepdims: bool
    ) -> Any:
        values = self.record_reduce(reduction, lanes, axes, keepdims)._copy()
        return values[0] if lanes is None and not axes and not keepdims else values[()]

    def record_reduce(
        self,
        reduction: str,
        lanes: int | None,
        axes: tuple[int, ...],
        keepdims: bool = False,
        dtype: np.dtype[Any] | None = None,
    ) -> Array:
        if reduction.upper() not in _abi.Reduction.__members__:
            known = ", ".join(known.name.lower() for known in _abi.Reduction)
            raise ArgumentError(f"there is no reduction {reduction!r}; choose among {known}")
        if lanes == 0:
            raise ArgumentError("lanes is 0; leave it out to get one result")
        with Wrapping(self._context, self._inputs()) as wrapping:
            struct = self._struct(wrapping, self._arrays, self._known_count(None))
            struct.lanes = 1 if lanes is None else natural(lanes, "lanes")
            struct.axes, struct.axis_count = (c_int64 * len(axes))(*axes), len(axes)
            struct.keepdims = keepdims
            struct.result_type = _abi.Type.NONE if dtype is None else type_of(dtype)
            result = self._record("spw_reduce", _abi.Reduction[reduction.upper()], byref(struct))
            # The ndarrays make the first level run now, and the others should share its pass.
            if wrapping.will_wait:
                result._acquire(_abi.Access.READ)
                result._release()
        return result

    def _take(self, value: Any, name: str, written: bool = False) -> KnownArray | Part | None:
        """A lazy Array or a slice becomes a part of an Array with values of its own."""
        if isinstance(value, Part):
            return value
        is_own = isinstance(value, Array) and value._context is self._context
        if is_own and (value._base is not None or value._expression is not None):
            part: Part = value._part_to_write() if written else value._part()
            return part
        return as_array(value, name)

    def _inputs(self) -> list[tuple[KnownArray, bool]]:
        return [(_whole(array), False) for array in self._arrays.values()]

    def _known_count(self, out: KnownArray | Part | None) -> int:
        """The count to pass. To the library, 0 means the arrays' size if there are arrays and no
        elements otherwise, so the two cases that it would misread are refused here."""
        if self._count is None and out is None and not self._arrays:
            raise ArgumentError("no array tells how many elements there are; give count")
        sizes = [array.size for array in (*self._arrays.values(), out) if array is not None]
        if self._count == 0 and any(sizes):
            raise ArgumentError(
                f"the count is 0, but the arrays have {max(sizes)} elements; leave it out"
            )
        return self._count or 0

    def _result_dtype(self) -> np.dtype[Any]:
        """Only the library knows C's rules for types. A map of no elements runs nothing, and its
        result has the type."""
        empty = {name: np.empty(0, array.dtype) for name, array in self._arrays.items()}
        with Wrapping(self._context) as wrapping:
            return self._record("spw_map", byref(self._struct(wrapping, empty, 0))).dtype

    def _record(self, function: str, *arguments: Any) -> Array:
        return Array(self._context, create(function, self._context._worker.handle, *arguments))

    def _struct(
        self,
        wrapping: Wrapping,
        arrays: Mapping[str, KnownArray | Part],
        count: int,
        out: KnownArray | Part | None = None,
    ) -> _abi.Formula:
        listed = [
            _abi.Operand(c_string(name), wrapping.handle(_whole(array), name, written=False))
            for name, array in arrays.items()
        ] + [
            _abi.Operand(c_string(name), None, type_of(scalar.dtype), scalar.ctypes.data)
            for name, scalar in self._scalars.items()
        ]
        views = [*map(_view, [*arrays.values(), *self._scalars.values(), out])]
        return _abi.Formula(
            size=sizeof(_abi.Formula),
            expression=c_string(self._expression),
            operands=(_abi.Operand * len(listed))(*listed),
            operand_count=len(listed),
            type=_abi.Type.NONE if self._dtype is None else type_of(np.dtype(self._dtype)),
            count=count,
            into=None if out is None else wrapping.handle(_whole(out), "out", written=True),
            views=(_abi.View * len(views))(*views),
        )
