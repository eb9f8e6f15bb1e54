"""NumPy 2's ufuncs and casts as expressions, whichever NumPy is installed.

Result types come from calling the ufunc on empty arrays, for which all versions agree. They differ
in the types of scalars, so those are decided here.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spillway._expression import C_TYPES, Constant, Node, constant, operation

# Python's numbers are weak: they take the type of the arrays beside them.
Value = Node | int | float


class UnsupportedError(TypeError):
    """Only NumPy, on the host, can do what was asked."""


_OTHER_SIGN = "({0} != 0 && ({0} < 0) != ({{1}} < 0))"
_MODULO, _FMOD = "({0} % {1})", "fmod({0}, {1})"
_QUOTIENT = f"(({{0}} - {_FMOD}) / {{1}} - {_OTHER_SIGN.format(_FMOD)})"

_RENAMED = {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_OF_ONE_REAL = (
    "fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "sinh cosh tanh"
)
_FOR_ALL = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "absolute": "abs({0})",
    "square": "{0} * {0}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "minimum": "min({0}, {1})",
    "maximum": "max({0}, {1})",
}
_FOR_REALS = {
    **_FOR_ALL,
    **{name: f"{_RENAMED.get(name, name)}({{0}})" for name in [*_OF_ONE_REAL.split(), *_RENAMED]},
    **{name: f"{name}({{0}}, {{1}})" for name in ("fmin", "fmax", "fmod", "hypot", "copysign")},
    "arctan2": "atan2({0}, {1})",
    "divide": "{0} / {1}",
    "reciprocal": "1.0f / {0}",
    "power": "pow({0}, {1})",
    "float_power": "pow({0}, {1})",
    "remainder": f"{_OTHER_SIGN.format(_FMOD)} ? {_FMOD} + {{1}} : copysign({_FMOD}, {{1}})",
    # As in NumPy, the quotient is found from the remainder, so that the two always agree.
    "floor_divide": f"{{1}} == 0 ? {{0}} / {{1}} : {_QUOTIENT} == 0 ? copysign({_QUOTIENT}, "
    f"{{0}} / {{1}}) : floor({_QUOTIENT}) + ({_QUOTIENT} - floor({_QUOTIENT}) > 0.5f)",
}
_FOR_INTEGERS = {
    **_FOR_ALL,
    "fmin": "min({0}, {1})",
    "fmax": "max({0}, {1})",
    "fmod": _MODULO,
    "remainder": f"{_OTHER_SIGN.format(_MODULO)} ? {_MODULO} + {{1}} : {_MODULO}",
    "floor_divide": f"{{0}} / {{1}} - {_OTHER_SIGN.format(_MODULO)}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "left_shift": "{0} << {1}",
    "right_shift": "{0} >> {1}",
}
_FOR_BOOLS = {**_FOR_INTEGERS, "invert": "!{0}"}
_COMPARISONS = {
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
}
_LOGIC = {
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_xor": "{0} != {1}",
    "logical_not": "!{0}",
}
_TESTS = ("isnan", "isinf", "isfinite", "signbit")
_FACTORS = {"deg2rad": math.pi / 180, "rad2deg": 180 / math.pi}
_FACTORS |= {"radians": _FACTORS["deg2rad"], "degrees": _FACTORS["rad2deg"]}
# NumPy computes these powers of reals without pow, and so rounds them exactly.
_EXACT_POWERS = {2: "square", 1: "positive", 0.5: "sqrt", -1: "reciprocal"}
_KNOWN = {*_FOR_REALS, *_FOR_INTEGERS, *_COMPARISONS, *_LOGIC, *_TESTS, *_FACTORS}


def is_supported(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in _KNOWN and getattr(np, ufunc.__name__) is ufunc


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    known: np.dtype[Any] = np.dtype(dtype)
    if known not in C_TYPES:
        raise UnsupportedError(
            f"expressions take bool, integers and reals of up to 64 bits, not {known}; write a "
            "kernel, or compute on the array's numpy()"
        )
    return known


def cast(value: Value, dtype: np.dtype[Any]) -> Node:
    if not isinstance(value, Node):
        if dtype.kind in "iu" and not _fits(int(value), dtype):
            raise OverflowError(f"Python integer {int(value)} out of bounds for {dtype}")
        return constant(float(value) if dtype.kind == "f" else value, dtype)
    if value.dtype == dtype:
        return value
    if isinstance(value, Constant):
        return constant(value.value.astype(dtype), dtype)
    # The library's casts saturate, where NumPy's go through a signed type and wrap.
    template = "{0}"
    if value.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        template = "(int){0}"
    elif value.dtype.kind == "f" and dtype.kind == "u":
        template = "{0} < 0 ? (uint64_t)(int64_t){0} : (uint64_t){0}"
    return operation(template, dtype, value)


def _fits(number: int, dtype: np.dtype[Any]) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def _dtypes(values: Sequence[Value]) -> list[np.dtype[Any]]:
    """The type that each value counts as."""
    strong = np.result_type(np.bool_, *(v.dtype for v in values if isinstance(v, Node)))
    for_int = np.dtype(np.int64) if strong.kind == "b" else strong
    for_float = strong if strong.kind == "f" else np.dtype(np.float64)
    return [
        v.dtype if isinstance(v, Node) else for_int if isinstance(v, int) else for_float
        for v in values
    ]


def where(condition: Value, if_true: Value, if_false: Value) -> Node:
    dtype = np.result_type(*_dtypes([if_true, if_false]))
    operands = cast(condition, np.dtype(np.bool_)), cast(if_true, dtype), cast(if_false, dtype)
    return operation("{0} ? {1} : {2}", dtype, *operands)


def _compare(ufunc: np.ufunc, values: Sequence[Value]) -> Node:
    """Integers are compared exactly, even where no type holds both."""
    template, dtypes = _COMPARISONS[ufunc.__name__], _dtypes(values)
    common = np.result_type(*dtypes)
    if common.kind in "iu" and any(isinstance(v, int) and not _fits(v, common) for v in values):
        common = np.dtype(np.float32)
        values = [(math.inf if v > 0 else -math.inf) if isinstance(v, int) else v for v in values]
    elif common.kind == "f" and all(dtype.kind in "iu" for dtype in dtypes):
        signed = [dtype.kind for dtype in dtypes].index("i")
        if_negative = int(ufunc(signed, 1 - signed))
        as_unsigned = template.format("(uint64_t){0}", "(uint64_t){1}")
        template = f"{{{signed}}} < 0 ? {if_negative} : {as_unsigned}"
        return operation(template, np.bool_, *map(cast, values, dtypes))
    return operation(template, np.bool_, *(cast(value, common) for value in values))


def _integer_power(base: Node, exponent: Node, bits: int) -> Node:
    """Squares and multiplies, for an exponent that is not negative and has at most these bits."""
    dtype = base.dtype
    if not isinstance(exponent, Constant):
        result = operation("{1} & 1 ? {0} : 1", dtype, base, exponent)
        for bit in range(1, bits):
            base = operation("{0} * {0}", dtype, base)
            template = f"{{2}} >> {bit} & 1 ? {{0}} * {{1}} : {{0}}"
            result = operation(template, dtype, result, base, exponent)
        return result
    result = operation("{0} * 0 + 1", dtype, base)
    for digit in f"{int(exponent.value.item()):b}":
        result = operation("{0} * {0}" + " * {1}" * int(digit), dtype, result, base)
    return result


def result_dtype(ufunc: np.ufunc, values: Sequence[Value], **options: Any) -> np.dtype[Any]:
    """Raises what NumPy raises for types that the ufunc does not take."""
    dtypes = _dtypes(values)
    if ufunc in (np.floor, np.ceil, np.trunc) and options.get("dtype") is None:
        return dtypes[0]
    if options.get("dtype") is not None:
        wanted = np.dtype(options["dtype"])
        takes_weak = wanted.kind == "f" or (wanted.kind != "b" and dtypes[0].kind != "f")
        dtypes = [
            wanted if isinstance(value, int) and takes_weak else dtype
            for value, dtype in zip(values, dtypes, strict=True)
        ]
    return checked_dtype(ufunc(*(np.empty(0, dtype) for dtype in dtypes), **options).dtype)


def apply(ufunc: np.ufunc, values: Sequence[Value], dtype: np.dtype[Any], bits: int) -> Node:
    """`dtype` is the result's. For a power of integers, `bits` bounds the exponents."""
    name = ufunc.__name__
    if name in _COMPARISONS:
        return _compare(ufunc, values)
    if name in _LOGIC:
        return operation(_LOGIC[name], dtype, *(cast(value, dtype) for value in values))
    if name in _TESTS:
        return operation(f"{name}({{0}})", dtype, *map(cast, values, _dtypes(values)))
    operands = [cast(value, dtype) for value in values]
    if name in _FACTORS:
        factor = constant(_FACTORS[name], np.promote_types(dtype, np.float32))
        return operation("{0} * {1}", dtype, operands[0], factor)
    if name == "power" and dtype.kind != "f":
        return _integer_power(operands[0], operands[1], bits)
    if name == "power" and isinstance(exponent := operands[1], Constant):
        name = _EXACT_POWERS.get(float(exponent.value.item()), name)
        operands = operands if name == "power" else operands[:1]
    if name in ("floor", "ceil", "trunc") and dtype.kind != "f":
        name = "positive"
    templates = {"f": _FOR_REALS, "b": _FOR_BOOLS}.get(dtype.kind, _FOR_INTEGERS)
    if name not in templates:
        raise UnsupportedError(f"{name} of {dtype} is not supported; convert it with astype")
    return operation(templates[name], dtype, *operands)
