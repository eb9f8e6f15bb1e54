"""Kernels, and binding their arguments by name."""

import dataclasses
import functools
from collections.abc import Sequence
from ctypes import byref, c_uint64, c_void_p, sizeof
from typing import TYPE_CHECKING, Any

import numpy as np

from spillway import _abi
from spillway._abi import ParameterKind, Type
from spillway._array import Array
from spillway._conversions import Shape, dtype_of, natural, naturals
from spillway._errors import ArgumentError
from spillway._library import call, load
from spillway._wrapping import AnyArray, KnownArray, Wrapping, as_array

if TYPE_CHECKING:
    from spillway._context import Context

Argument = AnyArray | float | np.generic | bytes | Sequence[float]

_MOST_DIMENSIONS = 3


@dataclasses.dataclass(frozen=True)
class Grid:
    """The work-items of a launch, for CUDA too. Dimension 0 comes first, as in OpenCL.

    `global_size` is by default inferred, and `local_size` chosen by Spillway. `pad`
    rounds the range up to whole groups. `shared_bytes` is CUDA's dynamic shared memory.
    """

    global_size: Shape = ()
    local_size: Shape = ()
    _: dataclasses.KW_ONLY
    pad: bool = False
    shared_bytes: int = 0
    allow_narrow_indices: bool = False

    @functools.cached_property
    def _options(self) -> _abi.LaunchOptions:
        items = naturals(self.global_size, "global_size")
        group = naturals(self.local_size, "local_size")
        if max(len(items), len(group)) > _MOST_DIMENSIONS:
            raise ArgumentError(f"a grid has at most {_MOST_DIMENSIONS} dimensions")
        rest = natural(self.shared_bytes, "shared_bytes"), self.pad, self.allow_narrow_indices
        return _abi.LaunchOptions(sizeof(_abi.LaunchOptions), len(items), items, group, *rest)


_INFERRED = Grid()


class _Parameter:
    """A kernel's parameter. It turns an argument into a binding, which is the name of an spw_bind_
    function and the values that this function takes after the parameter's name."""

    def __init__(self, info: Any) -> None:
        self.c_name: bytes = info.name
        self.name, self.type_name = self.c_name.decode(), info.type_name.decode()
        self.kind, self.type, self.element_bytes = info.kind, info.type, info.element_bytes
        self.width, self.written, self.optional = info.width, info.written, info.optional

    def binding(self, value: Any) -> tuple[Any, ...]:
        if self.kind == ParameterKind.ARRAY:
            return "spw_bind_array", self._array(value)
        if self.kind == ParameterKind.LOCAL:
            return "spw_bind_local", natural(value, self.name)
        if isinstance(value, float | np.floating):
            return "spw_bind_float", float(value)
        if isinstance(value, int | np.integer | np.bool_):
            if not -(2**63) <= (number := int(value)) < 2**64:
                raise self._misfit(number)
            return "spw_bind_int" if number < 2**63 else "spw_bind_uint", number
        packed = value if isinstance(value, bytes) else self._packed(np.asarray(value))
        return "spw_bind_bytes", packed, len(packed)

    def _array(self, given: object) -> KnownArray:
        if (value := as_array(given, self.name)) is None:
            raise TypeError(
                f"{self.name} needs an ndarray, an Array, or an object with a shape, a dtype and "
                f"slicing, not {type(given).__name__}"
            )
        if value.dtype.kind == "V" and value.dtype.itemsize not in (1, self.element_bytes):
            raise ArgumentError(
                f"{self.name} points to {self.type_name}, of {self.element_bytes} bytes, but its "
                f"records have {value.dtype.itemsize}; lay them out as C does, with align=True"
            )
        return value

    def _misfit(self, value: object) -> ArgumentError:
        return ArgumentError(f"{value} does not fit {self.name}, whose type is {self.type_name}")

    def _packed(self, given: np.ndarray[Any, Any]) -> bytes:
        """The bytes of a struct or a vector, in the device's layout."""
        if given.dtype.hasobject or given.dtype.kind not in (
            "V" if self.type == Type.STRUCT else "biuf"
        ):
            raise TypeError(f"{self.name} is a {self.type_name}, which {given.dtype} cannot fill")
        if self.type == Type.STRUCT:
            return given.astype(given.dtype.newbyteorder("="), copy=False).tobytes()
        with np.errstate(all="ignore"):
            held = given.astype(dtype_of(self.type, 0))
        kept = np.isinf(held) == np.isinf(given) if held.dtype.kind == "f" else held == given
        if not np.all(kept):
            raise self._misfit(given)
        # Three components take the room of four.
        padded = (self.width, held.size) == (4, 3) and not self.type_name.endswith(("4", "]"))
        return held.tobytes().ljust(self.element_bytes if padded else 0, b"\0")


class Kernel:
    """A compiled kernel. Made by `Context.kernel`.

    Every call names all its arguments; `in_` stands for `in`. A local-memory parameter takes its
    number of elements, a vector a sequence, and a struct a NumPy record or bytes.
    """

    def __init__(self, context: "Context", handle: c_void_p) -> None:
        self._context, self._handle = context, handle
        library = load()
        context._worker.when_collected(self, functools.partial(library.spw_kernel_destroy, handle))
        signature = library.spw_kernel_signature(handle).contents
        listed = [_Parameter(p.contents) for p in signature.parameters[: signature.parameter_count]]
        self._name: str = signature.name.decode()
        self._parameters = {parameter.name: parameter for parameter in listed}
        # The library keeps a binding until it is replaced, so an optional parameter that was given
        # once is needed from then on.
        self._needed = {parameter for parameter in listed if not parameter.optional}

    def __call__(self, grid: Grid = _INFERRED, /, **arguments: Argument) -> None:
        """Launches. NumPy arrays hold their results on return; with none, this only records."""
        self._context.run([self.bind(grid, **arguments)])

    def bind(self, grid: Grid = _INFERRED, /, **arguments: Argument) -> "Launch":
        """Describes a launch for `Context.run`. Scalars are copied now; no array is read yet."""
        if not isinstance(grid, Grid):
            raise TypeError(f"{self!r} takes arguments by name; only a Grid may come before them")
        bindings = {}
        for name, value in arguments.items():
            parameter = self._find(name)
            if parameter in bindings:
                raise TypeError(f"{self!r} got {parameter.name} twice")
            bindings[parameter] = parameter.binding(value)
        self._check_complete(bindings)
        return Launch(self, grid._options, bindings)

    def __reduce__(self) -> Any:
        raise TypeError("a Kernel cannot be copied or pickled; load it again instead")

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(self._parameters)})"

    def _find(self, name: str) -> _Parameter:
        parameter = self._parameters.get(name) or self._parameters.get(name.removesuffix("_"))
        if not parameter:
            raise TypeError(f"{self!r} has no parameter '{name}'")
        return parameter

    def _check_complete(self, bindings: dict[_Parameter, Any]) -> None:
        if missing := self._needed - bindings.keys():
            names = ", ".join(sorted(parameter.name for parameter in missing))
            raise TypeError(f"{self!r} needs a value for {names}")


class Launch:
    """A kernel with its arguments, which `Context.run` runs any number of times."""

    def __init__(
        self,
        kernel: Kernel,
        options: _abi.LaunchOptions,
        bindings: dict[_Parameter, tuple[Any, ...]],
    ) -> None:
        self._kernel, self._options, self._bindings = kernel, options, bindings

    def verify(self) -> None:
        """Tests the declaration on a sample, and changes no array. Raises `DeclarationError`."""
        context = self._kernel._context

        def work() -> None:
            with Wrapping(context) as wrapping:
                calls = self._resolve(wrapping)
                wrapping.refuse_overlaps()
                self._submit("spw_verify", calls)

        context._worker.run(work)

    # The methods below run on the context's worker thread.

    def _arrays(self) -> list[tuple[KnownArray, bool]]:
        """The array arguments, and whether each is written."""
        bindings = self._bindings.items()
        return [(b[1], p.written) for p, b in bindings if p.kind == ParameterKind.ARRAY]

    def _resolve(self, wrapping: Wrapping) -> list[tuple[Any, ...]]:
        """The calls that bind the arguments."""
        calls = []
        for parameter, (function, value, *rest) in self._bindings.items():
            is_array = parameter.kind == ParameterKind.ARRAY
            bound = wrapping.handle(value, parameter.name, parameter.written) if is_array else value
            calls.append((function, self._kernel._handle, parameter.c_name, bound, *rest))
        return calls

    def _poison_results(self, where: str) -> None:
        for parameter, (_, value, *_) in self._bindings.items():
            if parameter.written and isinstance(value, Array):
                value._owner._poison = f"the run that was to write it ended {where}"

    def _least_budget(self, calls: list[tuple[Any, ...]]) -> int:
        """The least budget that the launch fits, or 0 if it fits the present one."""
        least = c_uint64()
        self._submit("spw_least_budget", calls, False, byref(least))
        return least.value

    def _submit(self, function: str, calls: list[tuple[Any, ...]], *more: Any) -> None:
        self._kernel._check_complete(self._bindings)
        self._kernel._needed = set(self._bindings)
        for arguments in calls:
            call(*arguments)
        call(function, self._kernel._handle, byref(self._options), *more)
