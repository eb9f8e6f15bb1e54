"""spw_map and spw_reduce.

counts = Formula(context, "a == b", a=a, b=b).reduce("sum", lanes=4).read()
"""

from ctypes import byref, sizeof
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tests.support import abi
from tests.support.library import Array, Context, _create, _type


class Formula:
    """Operands are Arrays, or NumPy scalars, whose types they keep."""

    def __init__(self, context: Context, expression: str, /, **operands: Any) -> None:
        self._context, self._expression = context, expression.encode()
        # Kept, because the operands point into them.
        self._scalars = {
            name: np.array(value)
            for name, value in operands.items()
            if not isinstance(value, Array)
        }
        listed = [self._operand(name, value) for name, value in operands.items()]
        self._operands = (abi.Operand * len(listed))(*listed)

    def _operand(self, name: str, value: Any) -> abi.Operand:
        if isinstance(value, Array):
            return abi.Operand(name.encode(), value.handle)
        scalar = self._scalars[name]
        return abi.Operand(name.encode(), None, _type(scalar.dtype), scalar.ctypes.data)

    def _struct(self, dtype: DTypeLike | None, **fields: Any) -> Any:
        element = abi.Type.NONE if dtype is None else _type(dtype)
        head = sizeof(abi.Formula), self._expression, self._operands, len(self._operands)
        return byref(abi.Formula(*head, element, **fields))

    def map(
        self, dtype: DTypeLike | None = None, into: Array | None = None, **fields: int
    ) -> Array:
        """`fields` are spw_formula's."""
        formula = self._struct(dtype, into=into.handle if into else None, **fields)
        handle = _create("spw_map", self._context.handle, formula)
        return into or Array(self._context, handle)

    def reduce(self, reduction: str, dtype: DTypeLike | None = None, **fields: int) -> Array:
        arguments = abi.Reduction[reduction.upper()], self._struct(dtype, **fields)
        return Array(self._context, _create("spw_reduce", self._context.handle, *arguments))
