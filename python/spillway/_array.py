"""Arrays that the library owns, and NumPy's views of them.

An Array is in one of three states. It has values of its own in the library, or it is a lazy
expression of such Arrays, or it is a selection from a base that is in one of those two states.
Before an Array's values change, the lazy Arrays that read them are evaluated.
"""

import functools
import logging
import math
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spillway._abi import Access, Output, Type
from spillway._conversions import FileName, dtype_of
from spillway._copying import copy_values
from spillway._errors import ArgumentError, Error, StoppedError
from spillway._expression import C_TYPES, Node, Operation, Part, narrowed, nodes_of, parts_of
from spillway._habits import Habits
from spillway._indexing import Selection
from spillway._library import call, create, load
from spillway._on_host import LARGE_BYTES, note_copy

if TYPE_CHECKING:
    from spillway._context import Context
    from spillway._stores import Foreign, Sliceable, Tensor

# An expression beyond these sizes has its operands evaluated first. The library takes 48 operands,
# and their arguments must fit 1024 bytes.
_MOST_OPERATIONS, _MOST_LEAVES = 64, 28
# A longer expression is not computed again and again, as it would be in a loop that reduces it.
_MOST_REPEATED_NODES = 12

_log = logging.getLogger("spillway")


class Memory:
    """An acquired array's bytes. Every NumPy view of them keeps this object alive as its base, so
    the array can be released when this object is collected."""

    def __init__(self, address: int | None, nbytes: int, writable: bool) -> None:
        data = address, not writable
        self.__array_interface__ = {"version": 3, "typestr": "u1", "shape": (nbytes,), "data": data}


class Array(Habits):
    """Lives on the device, in host memory or in a file. Made by a `Context`, or from other Arrays
    by NumPy's operators, ufuncs, reductions and slices.

    Launches on it are recorded, and run when its values are asked for.
    """

    def __init__(
        self,
        context: "Context",
        handle: c_void_p | None,
        layout: tuple[np.dtype[Any], tuple[int, ...]] | None = None,
    ) -> None:
        self._context, self._worker = context, context._worker
        self._name = ""
        # Why the contents are invalid, after a run that was refused half way.
        self._poison = ""
        self._expression: Node | None = None
        self._was_computed = False
        self._base: Array | None = None
        # The lazy Arrays that read this one, by their ids.
        self._readers: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        if handle:
            self._adopt(handle)
        if layout is None:
            info = load().spw_array_description(handle).contents
            layout = dtype_of(info.type, info.item_bytes), tuple(info.shape[: info.rank])
        self._dtype, self._shape = layout
        self._selection = Selection(0, self._shape)
        self._is_result = False  # as _habits.py defines it
        # It has axes and came from its context. A single number that operators change is not plain.
        self._is_plain = bool(handle and self._shape)
        # What bool() gives for a comparison of two plain Arrays.
        self._identity: bool | None = None
        # The values of a result, once its context is closed.
        self._kept: NDArray[Any] | None = None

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
        if self._kept is not None:
            return self._kept.copy()
        self._settle()
        return self._worker.run(self._copy)

    def item(self) -> Any:
        """The value of an array of one element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"an Array of {self.size} elements is not one number; use its numpy()")
        return self.numpy().item()

    def view(self, *, writable: bool = False) -> NDArray[Any]:
        """The values without a copy. Until the view and every view of it are gone, any other use
        of this array is an error."""
        self._owner._settle()
        return self._worker.run(lambda: self._view(Access.WRITE if writable else Access.READ))

    def save(self, path: "FileName | Sliceable | Tensor", *, keep: bool = True) -> None:
        """Writes a file in the format that its name implies, or fills an object with a shape, a
        dtype and slicing. A failure leaves an old file as it was. Without `keep` the array is given
        up, so that its values go from the device to the target and nowhere else."""
        target = self._context._save_target(path)
        saved = False
        if not keep:
            self._settle()

        def work() -> None:
            nonlocal saved
            self._save(target, keep)
            saved = True

        try:
            self._worker.run(work)
        except BaseException:
            # Ctrl-C still has to stop the program when it comes too late to stop the saving.
            if saved:
                _log.warning("%s was saved before the interrupt", path)
            raise

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._kept is not None:
            return np.asarray(self._kept if copy is False else self.numpy(), dtype)
        if copy is not False:
            note_copy(self.nbytes)
            self._context._unnoted_bytes += self.nbytes * (self.nbytes <= LARGE_BYTES)
        return np.asarray(self.view() if copy is False else self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise TypeError("an Array cannot be copied or pickled; use its numpy() instead")

    def __repr__(self) -> str:
        values = self._value_text() or f"shape={self._shape}"
        return f"spillway.Array({values}, dtype={self._dtype})"

    def __str__(self) -> str:
        return self._value_text() or repr(self)

    @property
    def _owner(self) -> "Array":
        return self if self._base is None else self._base

    def _value_text(self) -> str:
        """Only a single number is worth running launches for."""
        try:
            return "" if self._shape else str(self.numpy())
        except ArgumentError:
            return ""

    def _settle(self) -> None:
        """Evaluates in a job of its own. The operands that nothing else holds are then destroyed
        before the next job runs any launch, and so are never downloaded."""
        if self._expression is not None:
            self._worker.run(self._evaluate)

    def _select(self, selection: Selection) -> "Array":
        view = Array(self._context, None, (self._dtype, selection.shape))
        view._base, view._selection = self._owner, selection
        return view

    def _snapshot(self) -> "Array":
        """A copy that is recorded now, since a lazy one would keep all of its base alive."""
        if self._dtype in C_TYPES:
            return self._worker.run(lambda: self._temporary()._as_result())
        return self._context.array(self.numpy())

    def _derive(
        self, build: Callable[..., Node], operands: Sequence[Any], out: "Array | None" = None
    ) -> "Array":
        """A lazy Array, or else `out` with new values. `build` gets a node for each Array."""

        def work() -> Array:
            node = build(*_nodes_for(operands))
            if out is not None:
                out._assign(node)
                out._owner._identity = None
                out._owner._is_plain &= out._owner.size != 1
                return out
            result = Array(self._context, None, (node.dtype, node.shape))
            result._defer(node)
            return result._as_result()

        if out is not None and out._context is not self._context:
            raise ArgumentError("out belongs to another context; make it in that of the operands")
        return self._worker.run(work)

    def _record_reduction(
        self, name: str, axes: tuple[int, ...], keepdims: bool, dtype: np.dtype[Any] | None
    ) -> "Array":
        def work() -> Array:
            # No axes at all are to the library a new one of length 1.
            formula = self._context._formula_of(self._node(), self.ndim + (not axes))
            result = formula.record_reduce(name, None, axes or (0,), keepdims and bool(axes), dtype)
            self._was_computed = True
            return result._as_result()

        return self._worker.run(work)

    # The methods below run on the context's worker thread.

    def _adopt(self, handle: c_void_p) -> None:
        self._handle = handle
        self._worker.when_collected(self, functools.partial(call, "spw_array_destroy", handle))

    def _as_result(self) -> "Array":
        self._is_result, self._is_plain = True, False
        if self.nbytes <= LARGE_BYTES:
            self._context._small_results[id(self)] = self
        return self

    def _defer(self, node: Node) -> None:
        self._expression = node
        for part in parts_of(node):
            part.array._readers[id(self)] = self

    def _node(self) -> Node:
        """An expression for the present values."""
        base, selection = self._base, self._selection
        if base is None:
            if self._expression is not None:
                return self._expression
            self._unviewed_handle("an operand")
            return Part(self._dtype, self._shape, self, 0)
        if selection.pitch:
            return self._gathered()._node()
        if (node := narrowed(base._node(), selection.first, self._shape)) is None:
            base._evaluate()
        return node or self._node()

    def _gathered(self) -> "Array":
        """Copies the rows of a slice with a step. Each is the maximum of the rows up to the next,
        after the others have been masked, so this streams however long the step is."""
        assert self._base is not None
        first, pitch, rows = self._selection.first, self._selection.pitch, self._shape[0] - 1
        length = math.prod(self._shape[1:])
        steps = self._base._select(Selection(first, (rows, pitch // length, length)))
        last = self._base._select(Selection(first + rows * pitch, (length,)))
        kind = self._dtype.kind
        least = -np.inf if kind == "f" else np.iinfo(self._dtype).min if kind == "i" else 0
        operands = {"x": steps, "pitch": pitch, "row": length, "least": self._dtype.type(least)}
        formula = self._context._formula("i % pitch < row ? x : least", operands, self._dtype)
        result = self._context._zeros(self._shape, self._dtype)
        taken = formula.record_reduce("max", None, (1,))
        result._select(Selection(0, (rows, length)))._assign(taken._node())
        result._select(Selection(rows * length, (length,)))._assign(last._node())
        return result

    def _temporary(self) -> "Array":
        """Records the values into a new Array of their own, and leaves this one as it is."""
        result = self._context._formula_of(self._node(), self.ndim).map(None)
        assert isinstance(result, Array)
        self._was_computed = True
        return result

    def _part(self) -> Part:
        """Where a formula finds the values. A lazy Array stays lazy."""
        node = self._node()
        return node if isinstance(node, Part) else self._temporary()._part()

    def _evaluate(self) -> None:
        """Records a lazy Array into values of its own, and lets go of its operands."""
        if self._expression is None:
            return
        formula = self._context._formula_of(self._expression, self.ndim)
        self._adopt(formula.record_map())
        self._expression = None

    def _part_to_write(self) -> Part:
        """Whoever writes the part must call `_before_write` of its array first."""
        if self._selection.pitch:
            raise ArgumentError(
                "a slice with a step cannot be written; assign to all rows with np.where"
            )
        self._owner._evaluate()
        return Part(self._dtype, self._shape, self._owner, self._selection.first)

    def _before_write(self) -> None:
        for reader in list(self._readers.values()):
            try:
                reader._evaluate()
            except Error as error:
                # A view that is in the way can be deleted, but other failures would recur.
                if not isinstance(error, ArgumentError):
                    reader._expression, reader._poison = None, str(error)
                raise
        self._readers.clear()

    def _assign(self, node: Node) -> None:
        spare = len(node.shape) - self.ndim
        if spare > 0 and node.shape[:spare] == (1,) * spare:
            node = narrowed(node, 0, node.shape[spare:]) or node
        if np.broadcast_shapes(node.shape, self._shape) != self._shape:
            raise ValueError(f"could not broadcast shape {node.shape} into shape {self._shape}")
        if self._expression is not None and node.shape == self._shape and parts_of(node):
            self._defer(node)
        # `x[1:] += y` ends by assigning the slice to itself.
        elif (part := self._part_to_write()).key != node.key:
            self._context._formula_of(node, self.ndim).map(part)

    def _unviewed_handle(self, name: str = "this array") -> c_void_p:
        self._evaluate()
        if self._poison:
            raise StoppedError(f"{name} has no valid contents: {self._poison}")
        if self._handle.value in self._worker.viewed:
            raise ArgumentError(
                f"a NumPy view of {name} is still alive; delete it and any view of it, or take a "
                "copy with numpy() instead"
            )
        return self._handle

    def _save(self, target: "bytes | Foreign", keep: bool) -> None:
        if self._base is not None or self._expression is not None:
            self._temporary()._save(target, keep=False)
            return
        if not keep:
            self._before_write()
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
        if self._base is not None:
            return self._selection.of(self._base._view(mode))
        if mode != Access.READ:
            self._before_write()
        memory = self._acquire(mode)
        self._worker.when_collected(memory, self._release)
        return self._values_in(memory)

    def _copy(self) -> NDArray[Any]:
        values = np.empty(self._shape, self._dtype)
        if self._base is not None:
            part = self._part()
            arguments = part.first * values.itemsize, values.nbytes, values.ctypes.data
            call("spw_array_read", part.array._unviewed_handle(), *arguments)
            return values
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


def _nodes_for(operands: Sequence[Any]) -> list[Any]:
    """Replaces each Array by its node. The longest expressions are evaluated first, if the new one
    would otherwise be too long for one kernel."""
    nodes = {id(each): each._node() for each in operands if isinstance(each, Array)}
    lazy = [each for each in operands if isinstance(each, Array)]
    sizes = {key: len(nodes_of(node)) for key, node in nodes.items()}
    for array in sorted(lazy, key=lambda each: -sizes[id(each)]):
        together = nodes_of(*nodes.values())
        operations = sum(isinstance(node, Operation) for node in together)
        is_long = operations > _MOST_OPERATIONS or len(together) - operations > _MOST_LEAVES
        if is_long or (array._was_computed and sizes[id(array)] > _MOST_REPEATED_NODES):
            array._evaluate()
            nodes[id(array)] = array._part()
    return [nodes.get(id(each), each) for each in operands]
